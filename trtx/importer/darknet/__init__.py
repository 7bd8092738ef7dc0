"""Imports Darknet's YOLO models from a .cfg and its weights."""
