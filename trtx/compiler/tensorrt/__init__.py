"""From a graph to a TensorRT plan, layer by layer, through the network API."""

from trtx.compiler.tensorrt.lowering import lower
from trtx.compiler.tensorrt.plan import Settings, build_plan
from trtx.compiler.tensorrt.recipe import Recipe

__all__ = ["Recipe", "Settings", "build_plan", "lower"]
