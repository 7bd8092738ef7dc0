"""Reads JPEG files into shared memory for the GPU's decoder, and passes over any that is not sound.

The GPU decodes a damaged file without complaint, so libjpeg first follows each file's Huffman codes to the
end. That and the reading are done in other processes: on threads, each system call would give up the GIL,
and wait for it again. Those processes import this module alone, so keep its imports light.
"""

import ctypes
import io
import itertools
import mmap
import os
import pickle
import re
import stat
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import simplejpeg
from PIL.JpegImagePlugin import JpegImageFile

from trtx.errors import TrtxError
from trtx.formats import exif

# Where a file starts and ends in the shared memory, its stored height and width, and its EXIF orientation.
Header: TypeAlias = tuple[int, int, int, int, int]

MAX_PIXELS = 64_000_000  # a larger picture is left to the CPU, which has the memory for it
SLOTS = 3  # requests that a reader holds at once, so that it need not wait while one is decoded
SLOT_BYTES = 64 << 20  # of which only the pages that files reach are ever allocated
_EXIF = re.compile(b"Exif\0\0")
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class Reader:
    """A process that reads lists of files in turn, each over the one that came `SLOTS` before it."""

    def __init__(self) -> None:
        with os.fdopen(_memory_file(), "r+b", buffering=0) as memory:
            memory.truncate(SLOTS * SLOT_BYTES)
            self.shared = np.frombuffer(mmap.mmap(memory.fileno(), 0), np.uint8)
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(memory.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[memory.fileno()],
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the parent, which then closes the reader
            )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def request(self, paths: Sequence[str | None]) -> None:
        """Asks for these files to be read. None holds a place in the list."""
        with suppress(BrokenPipeError):  # `receive` reports it
            pickle.dump(paths, self._requests)
            self._requests.flush()

    def receive(self) -> list[Header | None]:
        """Waits for a header for each file, or None for one that the CPU must decode, or name as broken."""
        try:
            return pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError) as error:
            raise TrtxError(
                f"a process that reads JPEG files ended with status {self._process.wait()}",
                "check that memory has not run out, or use the cpu decoder",
            ) from error

    def stop(self) -> None:
        """Ends the process at once, which also ends any wait in `receive`."""
        self._process.kill()

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self.stop()


def _memory_file() -> int:
    """Opens a file in memory, which a container's small /dev/shm does not limit.

    conda's builds of Python lack `os.memfd_create`.
    """
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"trtx-jpeg", 1)  # MFD_CLOEXEC
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def serve(descriptor: int) -> None:
    """Answers a `Reader`'s requests, until it is closed or its program ends."""
    os.nice(5)  # the readers fill every core, and must not keep the GPU waiting for the parent
    shared = memoryview(mmap.mmap(descriptor, 0))
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError), open(1, "wb") as replies:
        for start in itertools.cycle(range(0, len(shared), SLOT_BYTES)):
            pickle.dump(read(pickle.load(sys.stdin.buffer), shared[: start + SLOT_BYTES], start), replies)
            replies.flush()


def read(paths: Sequence[str | None], shared: memoryview, start: int = 0) -> list[Header | None]:
    """Reads the files one after another into `shared`, and returns the headers of the sound ones."""
    headers: list[Header | None] = []
    for path in paths:
        size = _read_into(path, shared[start:]) if path else 0
        if size and (picture := _check(shared[start : start + size])):
            headers.append((start, start + size, *picture))
            start += size
        else:
            headers.append(None)
    return headers


def _read_into(path: str, room: memoryview) -> int:
    """Returns the file's size, or 0 if it was not read. A pipe is left alone, as it can be read only once."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode) or status.st_size > len(room):
            return 0
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readinto(room[: status.st_size])
    except (OSError, ValueError):
        return 0


def _check(data: memoryview) -> tuple[int, int, int] | None:
    """Returns the height, width and orientation of a grey or YCbCr JPEG in which libjpeg finds no fault."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours not in ("YCbCr", "Gray") or height * width > MAX_PIXELS:
            return None
        # Grey, at an eighth of the size, leaves little to do but the Huffman codes.
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
        orientation = exif.orientation(JpegImageFile(io.BytesIO(data))) if _EXIF.search(data) else 1
    except Exception:  # whatever it is, the CPU's decoder meets it again, and has the words for it
        return None
    return (height, width, orientation) if isinstance(orientation, int) and 1 <= orientation <= 8 else None
