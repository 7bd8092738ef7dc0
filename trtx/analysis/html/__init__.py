"""One self-contained HTML page: a network drawn as a graph, with what is known of each layer."""

from trtx.analysis.html.facts import LayerFacts
from trtx.analysis.html.render import write

__all__ = ["LayerFacts", "write"]
