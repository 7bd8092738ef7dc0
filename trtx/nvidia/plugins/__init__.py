"""TensorRT plugins: made from one CUDA kernel, as a C++ library or in Python, or in an existing library."""

from trtx.plugins.authoring import Plugin
from trtx.plugins.definition import Definition, Format, Library, Use
from trtx.plugins.ops import LibraryCall, PluginCall
from trtx.plugins.records import libraries, record, write_libraries
from trtx.plugins.registry import offered, recall, register, registered_version
from trtx.plugins.scripts import Script, load, script, shipped
from trtx.plugins.yolo_layer import YOLO_LAYER

__all__ = [
    "YOLO_LAYER",
    "Definition",
    "Format",
    "Library",
    "LibraryCall",
    "Plugin",
    "PluginCall",
    "Script",
    "Use",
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
