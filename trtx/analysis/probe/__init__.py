"""Reads any layer of a network, and names the first one that is wrong."""

from trtx.analysis.probe.probing import compare
from trtx.analysis.probe.report import Report
from trtx.analysis.probe.upstream import Deferred

__all__ = ["Deferred", "Report", "compare"]
