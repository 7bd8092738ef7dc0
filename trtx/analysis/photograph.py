"""The photograph that ships with trtx, for the demo, benchmarks and a build's check."""

from pathlib import Path

PHOTOGRAPH = Path(__file__).with_name("cat.jpg")  # CC0, by Stefan van der Walt
