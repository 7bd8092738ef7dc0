"""Writes a netdef for a YOLOv5 or Ultralytics checkpoint, without running its code."""
