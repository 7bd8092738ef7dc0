"""Build TensorRT engines layer by layer, and run them.

    engine = trtx.build("best.pt", "best.engine")
    detections = trtx.load(engine)("bus.jpg")

These names are the public API. Each is imported on first use, so that running an engine loads neither
the netdef language nor torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from trtx.errors import TrtxError

if TYPE_CHECKING:
    from trtx.frontend.building import build
    from trtx.frontend.comparing import compare
    from trtx.importer.traced import from_module
    from trtx.netdef.compose import Network
    from trtx.nvidia.plugins.authoring import plugin
    from trtx.serve.predictor import load

__all__ = ["Network", "TrtxError", "build", "compare", "from_module", "load", "plugin"]
__version__ = "0.1.0"

_HOMES = {
    "Network": "netdef.compose",
    "build": "frontend.building",
    "compare": "frontend.comparing",
    "from_module": "importer.traced",
    "load": "serve.predictor",
    "plugin": "nvidia.plugins.authoring",
}


def __getattr__(name: str) -> Any:
    if name == "weights":
        return importlib.import_module("trtx.weights")
    if name not in _HOMES:
        raise AttributeError(f"module 'trtx' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trtx.{_HOMES[name]}"), name)
