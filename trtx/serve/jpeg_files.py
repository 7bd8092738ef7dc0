"""Reads JPEG files into shared memory for the GPU's decoder, and passes over any that is not sound.

The GPU decodes a damaged file without complaint, so each file's Huffman codes are first followed to the end:
a plain baseline file's by jpeg_scans.py, and any other's here, by libjpeg. This is done in other processes:
on threads, each system call would give up the GIL, and wait for it again. Those processes import this module
alone, so keep its imports light.
"""

import ctypes
import io
import itertools
import math
import mmap
import os
import pickle
import re
import stat
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL.JpegImagePlugin import JpegImageFile

from trtx.errors import TrtxError
from trtx.formats import exif

MAX_PIXELS = 64_000_000  # a larger picture is left to the CPU, which has the memory for it
SLOTS = 3  # requests that a reader holds at once, so that it need not wait while one is decoded
SLOT_BYTES = 64 << 20  # of which only the pages that files reach are ever allocated
_EXIF = re.compile(b"Exif\0\0")
_END_OF_IMAGE = re.compile(b"\xff\xd9")
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)  # the markers SOF0 and SOF1
_HUFFMAN = 0xC4  # DHT
_SCAN = 0xDA  # SOS
_QUANTISATION = 0xDB  # DQT
_RESTARTS = 0xDD  # DRI
_COMMENT = 0xFE  # COM
_MAX_SCAN_BYTES = 8 << 20  # which bounds how long the GPU can take over one
SCAN = struct.Struct("<10I12s")  # jpeg_scans.cu's struct, from `start` on
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class Header(NamedTuple):
    start: int  # of the file, in the shared memory
    end: int
    height: int  # as stored
    width: int
    orientation: int  # EXIF's number
    scan: bytes = b""  # a `SCAN` that the GPU has yet to check, unless libjpeg has checked the file
    kind: bytes = b""  # with a scan: its size, sampling and choice of tables, which a decoder may refuse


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
            headers.append(Header(start, start + size, *picture))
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


def _check(data: memoryview) -> tuple[int, int, int, bytes, bytes] | None:
    """Returns the rest of the `Header` of a grey or YCbCr JPEG in which no fault has been found."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours not in ("YCbCr", "Gray") or height * width > MAX_PIXELS:
            return None
        scan, kind = _plain_scan(data) or (b"", b"")
        if not scan:
            if JpegImageFile(io.BytesIO(data)).info.get("progressive"):
                return None  # nvJPEG would decode it on one CPU thread
            # Grey, at an eighth of the size, leaves little to do but the Huffman codes.
            simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
        has_exif = _EXIF.search(data, 0, SCAN.unpack(scan)[0] if scan else len(data))
        orientation = exif.orientation(JpegImageFile(io.BytesIO(data))) if has_exif else 1
    except Exception:  # whatever it is, the CPU's decoder meets it again, and has the words for it
        return None
    if isinstance(orientation, int) and 1 <= orientation <= 8:
        return height, width, orientation, scan, kind
    return None


def _plain_scan(data: memoryview) -> tuple[bytes, bytes] | None:
    """Returns a `Header`'s scan and kind, if the file is one sequential scan with no restart markers.

    libjpeg has read the segments before the scan, so their lengths and tables are in order.
    """
    at, marker, frame, kind = 2, 0, b"", b""
    huffman: dict[int, int] = {}  # where each table is, by its class and number
    quantisers = set()
    while marker != _SCAN:
        prefix, marker, length = struct.unpack_from(">BBH", data, at)
        start, at = at + 4, at + 2 + length
        if prefix != 0xFF:
            return None
        if marker in _SEQUENTIAL_FRAMES:
            frame = bytes(data[start:at])
            kind += bytes([marker]) + frame
        elif marker == _HUFFMAN:
            while start < at:
                huffman[data[start]] = start + 1
                start += 17 + sum(data[start + 1 : start + 17])
        elif marker == _QUANTISATION:
            while start < at:
                quantisers.add(data[start] & 15)
                kind += bytes([data[start]])
                start += 129 if data[start] >> 4 else 65
        elif not (
            marker in (_SCAN, _COMMENT)
            or marker >> 4 == 0xE
            or (marker == _RESTARTS and not any(data[start:at]))
        ):
            return None
    scan, end = bytes(data[start:at]), _END_OF_IMAGE.search(data, at, at + _MAX_SCAN_BYTES)
    is_plain = frame[0] == 8 and scan[1:-3:2] == frame[6::3] and scan[-3:] == b"\0\x3f\0"
    names = [name for pair in scan[2:-3:2] for name in (pair >> 4, 16 + (pair & 15))]
    if not (end and is_plain and quantisers.issuperset(frame[8::3]) and huffman.keys() >= set(names)):
        return None
    height, width = struct.unpack_from(">HH", frame, 1)
    # A unit has so many blocks across and down of each component. A lone component's has one in any case.
    across, down = (
        zip(*(divmod(each, 16) for each in frame[7::3]), strict=True) if frame[5] > 1 else ([1], [1])
    )
    components = [index for index, (x, y) in enumerate(zip(across, down, strict=True)) for _ in range(x * y)]
    blocks = math.ceil(width / (8 * max(across))) * math.ceil(height / (8 * max(down))) * len(components)
    if len(components) > 10:  # which the standard forbids
        return None
    if len(set(scan[2:-3:2])) == 1:  # nothing in the codes then tells one component from another
        components = [0]
    tables = ([huffman[name] for name in names] * 3)[:6]
    return SCAN.pack(at, end.start(), blocks, *tables, len(components), bytes(components)), kind + scan
