"""Reads any layer of a network, and names the first one that is wrong."""

from trtx.analysis.probe.probing import compare
from trtx.analysis.probe.report import Report

__all__ = ["Report", "compare"]
