"""Engines, packaged for other programs to serve."""
