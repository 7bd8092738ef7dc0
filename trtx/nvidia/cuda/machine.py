"""What NVIDIA's driver says of this machine. It needs neither cuda-bindings nor pycuda."""

import ctypes
import platform
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

# The first release of the Linux and Windows drivers that runs each major version of CUDA.
_FIRST_DRIVERS = {12: 525, 13: 580}


@cache
def libcuda() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


@cache
def device_count() -> int:
    """How many GPUs the driver offers."""
    library, count = libcuda(), ctypes.c_int()
    failed = library is None or library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver runs, as (12, 6), or None with no driver or a stub of one."""
    library, number = libcuda(), ctypes.c_int()
    if library is None or library.cuDriverGetVersion(ctypes.byref(number)):
        return None
    return number.value // 1000, number.value % 1000 // 10


def driver_major() -> int | None:
    """The driver runs code from any CUDA of this major version, or of an earlier one."""
    found = driver_version()
    return found[0] if found else None


class Capacity(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # the most that one block can have
    hertz: float
    bytes_a_second: float  # of its memory, at best


def capacity(device: int) -> Capacity:
    """Describes a GPU that `device_count` has counted."""

    def attribute(number: int) -> int:
        library, value = libcuda(), ctypes.c_int()
        assert library is not None
        library.cuDeviceGetAttribute(ctypes.byref(value), number, device)
        return max(value.value, 1)

    # These are the numbers of cuda.h's CUdevice_attribute.
    count, shared, kilohertz, memory_kilohertz, bus_bits = map(attribute, (16, 97, 13, 36, 37))
    return Capacity(count, shared, 1e3 * kilohertz, 2e3 * memory_kilohertz * bus_bits / 8)


def is_jetson() -> bool:
    """A container lacks the release file, but shares the kernel."""
    return Path("/etc/nv_tegra_release").exists() or "tegra" in platform.release()


def driver_upgrade(major: int) -> str:
    """How to get a driver for this major version of CUDA."""
    if is_jetson():
        return f"upgrade to a JetPack that has CUDA {major}"
    release = f"{_FIRST_DRIVERS[major]} or later" if major in _FIRST_DRIVERS else f"one for CUDA {major}"
    return f"upgrade NVIDIA's driver to {release}"


def current_context() -> tuple[int, int]:
    """Returns the handle of the calling thread's CUDA context and its GPU's number, for other libraries."""
    library, context, device = libcuda(), ctypes.c_void_p(), ctypes.c_int()
    assert library is not None
    library.cuCtxGetCurrent(ctypes.byref(context))
    library.cuCtxGetDevice(ctypes.byref(device))
    return context.value or 0, device.value


def share_context() -> Callable[[], object]:
    """Returns a function that gives another thread the calling thread's CUDA context, if it has one."""
    library, context = libcuda(), ctypes.c_void_p()
    if library is None or library.cuCtxGetCurrent(ctypes.byref(context)) or not context:
        return lambda: None
    return lambda: library.cuCtxSetCurrent(context)
