"""Reads which CUDA built TensorRT's library, which neither its API nor a deb or tar install tells."""

import mmap
import os
import re
from functools import cache
from pathlib import Path

_MAPPED = re.compile(rb" (/.*/lib(?:nvinfer|nvinfer_lean|tensorrt_rtx)\.so[.\d]*)$", re.MULTILINE)
_STAMP = b"Cuda compilation tools, release "  # nvcc leaves it, and its version, in each kernel


def loaded() -> Path | None:
    """Finds the library that this process has loaded. Only Linux tells."""
    try:
        found = _MAPPED.search(Path("/proc/self/maps").read_bytes())
    except OSError:
        return None
    return Path(os.fsdecode(found[1])) if found else None


@cache
def cuda_beyond(path: Path, driver: int) -> int | None:
    """Returns the oldest major CUDA that built a library's kernels, if even that is newer than the driver's.

    The kernels lie near the end of the file, so it is searched backwards, as far as the first that suits.
    """
    majors = set()
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            at = len(data)
            while (at := data.rfind(_STAMP, 0, at)) >= 0:
                if number := re.match(rb"(\d+)\.", data[at + len(_STAMP) : at + len(_STAMP) + 4]):
                    if int(number[1]) <= driver:
                        return None
                    majors.add(int(number[1]))
    except OSError:
        return None
    return min(majors, default=None)
