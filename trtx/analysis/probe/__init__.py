"""Reads any layer of a network, and names the first one that is wrong."""

from trtx.probe.probing import compare
from trtx.probe.report import Report

__all__ = ["Report", "compare"]
