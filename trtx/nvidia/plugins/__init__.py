"""TensorRT plugins: made from one CUDA kernel, as a C++ library or in Python, or in an existing library."""

from trtx.nvidia.plugins.authoring import Plugin
from trtx.nvidia.plugins.built_in import BUILT_IN, find_built_in, flag_to_avoid
from trtx.nvidia.plugins.definition import Definition, Format, Library, Use
from trtx.nvidia.plugins.ops import BuiltInCall, LibraryCall, PluginCall
from trtx.nvidia.plugins.records import libraries, record
from trtx.nvidia.plugins.registry import offered, recall, register, registered_version
from trtx.nvidia.plugins.scripts import Script, load, script, shipped
from trtx.nvidia.plugins.shipping import write_libraries
from trtx.nvidia.plugins.sizes import Size
from trtx.nvidia.plugins.spec import Launch, LayerSpec, Output
from trtx.nvidia.plugins.yolo_layer import YOLO_LAYER

__all__ = [
    "BUILT_IN",
    "YOLO_LAYER",
    "BuiltInCall",
    "Definition",
    "Format",
    "Launch",
    "LayerSpec",
    "Library",
    "LibraryCall",
    "Output",
    "Plugin",
    "PluginCall",
    "Script",
    "Size",
    "Use",
    "find_built_in",
    "flag_to_avoid",
    "libraries",
    "load",
    "offered",
    "recall",
    "record",
    "register",
    "registered_version",
    "script",
    "shipped",
    "write_libraries",
]
