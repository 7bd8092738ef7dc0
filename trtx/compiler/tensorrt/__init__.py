"""From a graph to a TensorRT plan, layer by layer, through the network API."""

from trtx.builder import selection  # noqa: F401  (it registers its lowerings)
from trtx.builder.lowering import lower
from trtx.builder.plan import Settings, build_plan
from trtx.builder.recipe import Recipe

__all__ = ["Recipe", "Settings", "build_plan", "lower"]
