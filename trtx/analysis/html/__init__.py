"""One self-contained HTML page: a network drawn as a graph, with what is known of each layer."""

from trtx.page.facts import LayerFacts
from trtx.page.render import write

__all__ = ["LayerFacts", "write"]
