"""TensorRT's Python package, and everything that differs among 8.6, 10, 11 and TensorRT-RTX.

Importing this package needs no TensorRT: `trt` loads it on first use.
"""

from trtx.nvidia.nvinfer.calls import (
    add_plugin,
    configure,
    create_context,
    create_network,
    pin,
    pin_output,
    plugin_creator,
    scratch_size,
    set_targets,
    set_type,
)
from trtx.nvidia.nvinfer.installing import install_remedy, installed, replace_remedy, rtx_remedy
from trtx.nvidia.nvinfer.loading import trt, version
from trtx.nvidia.nvinfer.starting import (
    check_driver,
    create_builder,
    create_runtime,
    failure,
    forget_errors,
    logger,
)
from trtx.nvidia.nvinfer.versions import Version

__all__ = [
    "Version",
    "add_plugin",
    "check_driver",
    "configure",
    "create_builder",
    "create_context",
    "create_network",
    "create_runtime",
    "failure",
    "forget_errors",
    "install_remedy",
    "installed",
    "logger",
    "pin",
    "pin_output",
    "plugin_creator",
    "replace_remedy",
    "rtx_remedy",
    "scratch_size",
    "set_targets",
    "set_type",
    "trt",
    "version",
]
