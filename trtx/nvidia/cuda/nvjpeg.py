"""nvJPEG's batched decoder, through ctypes.

nvImageCodec wraps the same calls for Python, but holds the GIL for each picture, which slows a run.
"""

import ctypes
import sys
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

from trtx.errors import TrtxError
from trtx.nvidia.cuda import machine
from trtx.nvidia.cuda.interface import Driver, Stream

HARDWARE, GPU_HYBRID = 3, 2  # nvjpegBackend_t: the JPEG engines, and CUDA kernels
_WHEEL_FOLDERS = {13: "nvidia/cu13", 12: "nvidia/nvjpeg"}
_BGR, _CHROMA_444, _INTERPOLATE_CHROMA = 6, 0, 1 << 5
_SEQUENTIAL = (0xC0, 0xC1)  # nvjpegJpegEncoding_t. The readers also let arithmetic and lossless files by


@cache
def find() -> Path | None:
    """Returns pip's newest nvJPEG that suits the driver."""
    majors = (major for major in _WHEEL_FOLDERS if major <= (machine.driver_major() or major))
    paths = (
        Path(x, _WHEEL_FOLDERS[major], f"lib/libnvjpeg.so.{major}") for major in majors for x in sys.path
    )
    return next((path.absolute() for path in paths if path.exists()), None)


class Library:
    """nvJPEG on one GPU, with the first of these backends that the GPU has. It is never freed.

    Threads may share it.
    """

    def __init__(self, driver: Driver, backends: Sequence[int] = (HARDWARE, GPU_HYBRID)) -> None:
        if (path := find()) is None:
            raise TrtxError("nvJPEG is not installed")
        self.driver, self.handle = driver, c_void_p()
        self._native = ctypes.CDLL(str(path))
        self.quick = ctypes.PyDLL(str(path))  # for calls that take less time than a hand-over of the GIL
        with driver.current():
            for self.backend in backends:
                create = self._native.nvjpegCreateEx
                if not (status := create(self.backend, None, None, _INTERPOLATE_CHROMA, byref(self.handle))):
                    break
            else:
                raise TrtxError(f"nvjpegCreateEx failed with status {status}")

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._native, f"nvjpeg{name}")(self.handle, *arguments):
            raise TrtxError(f"nvjpeg{name} failed with status {status}")

    def create(self, kind: str, owner: object) -> c_void_p:
        """Makes one of nvJPEG's objects, which lasts as long as `owner`."""
        self.call(f"{kind}Create", byref(made := c_void_p()))
        self.driver.released_with(owner, getattr(self._native, f"nvjpeg{kind}Destroy"), made)
        return made


class BatchDecoder:
    """Decodes up to `capacity` files at a time, for one thread. The driver's context must be current."""

    def __init__(self, library: Library, capacity: int) -> None:
        self.library = library
        self._state, self._parsed = library.create("JpegState", self), library.create("JpegStream", self)
        if library.backend == HARDWARE:  # this turns on a pool of buffers, which then grows as needed
            library.call("DecodeBatchedPreAllocate", self._state, capacity, 1, 1, _CHROMA_444, _BGR)

    def takes(self, address: int, size: int) -> bool:
        """Returns whether the file at this host address can be decoded. One that cannot fails its batch."""
        quick, handle, parsed = self.library.quick, self.library.handle, self._parsed
        encoding, refused = c_int(), c_int(1)
        failed = (
            quick.nvjpegJpegStreamParseHeader(handle, c_void_p(address), c_size_t(size), parsed)
            or quick.nvjpegJpegStreamGetJpegEncoding(parsed, byref(encoding))
            or quick.nvjpegDecodeBatchedSupported(handle, parsed, byref(refused))
        )
        return not (failed or refused.value) and encoding.value in _SEQUENTIAL

    def decode(self, pictures: Sequence[tuple[int, int, int, int]], stream: Stream) -> None:
        """Starts decoding to BGR. A picture is: host address, file size, device address, row pitch."""
        addresses, sizes, targets, pitches = np.array(pictures, np.uint64).T.copy()
        images = np.zeros((len(pictures), 2, 4), np.uint64)  # nvjpegImage_t: four pointers and four pitches
        images[:, 0, 0], images[:, 1, 0] = targets, pitches
        arrays = (c_void_p(array.ctypes.data) for array in (addresses, sizes, images))
        self.library.call("DecodeBatchedInitialize", self._state, len(pictures), 1, _BGR)
        self.library.call("DecodeBatched", self._state, *arrays, c_void_p(stream.handle))
