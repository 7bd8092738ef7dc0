"""Draws a network as a graph on one self-contained HTML page, with what is known of each layer."""

from trtx.analysis.html.render import write
from trtx.analysis.html.stats import LayerStats

__all__ = ["LayerStats", "write"]
