"""CUDA behind one small interface, with two drivers: cuda-bindings and pycuda."""

import os
from functools import cache

from trtx.errors import TrtxError, suggest
from trtx.nvidia.cuda import machine
from trtx.nvidia.cuda.interface import Driver, Graph, Kernel, Memory, Pinned, Stream
from trtx.nvidia.cuda.machine import device_count

__all__ = ["Driver", "Graph", "Kernel", "Memory", "Pinned", "Stream", "device_count", "open_driver"]

DRIVERS = ("cuda-bindings", "pycuda")


def open_driver(device: int = 0, name: str | None = None) -> Driver:
    """The driver of this name for a GPU; by default `$TRTX_CUDA_DRIVER`, else cuda-bindings."""
    name = (name or os.environ.get("TRTX_CUDA_DRIVER") or DRIVERS[0]).lower()
    if name not in DRIVERS:
        raise TrtxError(f"no CUDA driver is named {name}", suggest(name, DRIVERS))
    if not device_count():
        raise TrtxError(
            "this needs an NVIDIA GPU, and none was found",
            "check `nvidia-smi`, or build an engine for the CPU with `trtx build --backend cpu`",
        )
    if not 0 <= device < device_count():
        raise TrtxError(f"there is no GPU {device}", f"choose a device from 0 to {device_count() - 1}")
    if name == "cuda-bindings" and (major := machine.driver_major()) and major < 12:
        raise TrtxError(f"the driver is for CUDA {major}, and trtx needs 12", machine.driver_upgrade(12))
    return _open(device, name)


@cache
def _open(device: int, name: str) -> Driver:
    try:
        if name == "pycuda":
            from trtx.nvidia.cuda.with_pycuda import PycudaDriver

            return PycudaDriver(device)
        from trtx.nvidia.cuda.with_bindings import BindingsDriver

        return BindingsDriver(device)
    except ImportError as error:
        raise TrtxError(f"the {name} driver cannot be imported: {error}", f"pip install {name}") from error
