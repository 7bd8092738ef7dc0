"""Looks inside networks and engines, and measures their accuracy and speed."""
