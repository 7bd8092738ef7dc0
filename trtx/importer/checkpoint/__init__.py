"""Imports a pickled YOLO model without running any of its code."""
