"""Draws a network as a graph on one self-contained HTML page, with what is known of each layer."""

from trtx.analysis.html.facts import LayerFacts
from trtx.analysis.html.render import write

__all__ = ["LayerFacts", "write"]
