"""Decodes many JPEG files on the GPU with nvImageCodec, which is the `decode` extra."""

from __future__ import annotations

import importlib.util
import logging
import math
import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import simplejpeg

from trtx.errors import TrtxError
from trtx.nvidia.cuda import Driver, Stream
from trtx.serve.decoders import Decoding, cores
from trtx.serve.jpeg_files import SLOT_BYTES, SLOTS, Header, Reader
from trtx.serve.jpeg_scans import ScanChecker
from trtx.tasks.image.device import DeviceFrame

log = logging.getLogger(__name__)

Batch: TypeAlias = list[DeviceFrame | np.ndarray | None]  # None for a source that is left to the CPU

_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
_WORTH_STARTING = 500  # files; the CPU decodes fewer in the time that the GPU's decoder takes to start
_BATCH_PIXELS = 64_000_000
_MIN_FILES, _MAX_FILES = 16, 64  # in a request to a reader
_MAX_READERS = 16
_AHEAD = 4  # batches that are being decoded, or wait to be taken
_WORTH_A_SECOND = 5000  # files, for a second decoder to start
_INSTALL = "pip install 'trtx[decode]', or 'trtx[decode-cu12]' for a driver older than 580"

_early: dict[Decoding, Future[_Decoder | None]] = {}  # what `starting` made, until a run takes it


def is_installed() -> bool:
    return bool(importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.nvimgcodec"))


def is_chosen(sources: Sequence[object], decoding: Decoding) -> bool:
    """Returns whether the GPU is to decode the JPEG files among these sources."""
    if decoding.driver is None or decoding.decoder == "cpu":
        return False
    count = sum(1 for source in sources if _jpeg_path(source))
    if decoding.decoder == "gpu":
        return count > 0
    if decoding.keep_frames or count < _WORTH_STARTING or sys.platform != "linux":
        return False
    if not is_installed():
        log.info("the GPU can decode JPEG files faster: %s", _INSTALL)
    return is_installed()


@contextmanager
def decoded(sources: Sequence[object], decoding: Decoding) -> Iterator[Iterator[Batch]]:
    """Gives an upright BGR frame or None for each source, in order and in batches.

    A frame is ready to read, and keeps its memory for as long as anything refers to it. It is an array
    on the host only with `decoding.keep_frames`.
    """
    with ExitStack() as stack:
        threads = [
            stack.enter_context(ThreadPoolExecutor(1, name)) for name in ("trtx-check", *["trtx-nvjpeg"] * 2)
        ]
        count = min(_MAX_READERS, cores(), math.ceil(len(sources) / _MIN_FILES))
        readers = [stack.enter_context(closing(Reader())) for _ in range(count)]
        for thread in threads:
            stack.callback(thread.shutdown, cancel_futures=True)
        for reader in readers:
            stack.callback(reader.stop)
        paths = [_jpeg_path(source) for source in sources]
        yield _batches(_Reading(paths, readers, threads[0], decoding), threads[1:], decoding)


@contextmanager
def starting(sources: Sequence[object], decoding: Decoding) -> Iterator[None]:
    """Starts the decoder that these sources will need on a thread, since that takes over a second."""
    with ThreadPoolExecutor(1, "trtx-nvjpeg") as thread:
        if is_installed() and is_chosen(sources[:_WORTH_A_SECOND], decoding):
            _early[decoding] = thread.submit(_open, decoding)
        try:
            yield
        finally:
            _early.pop(decoding, None)


def _jpeg_path(source: object) -> str | None:
    return path if isinstance(source, Path) and (path := str(source)).lower().endswith(_SUFFIXES) else None


class _Part(NamedTuple):
    """Files that are decoded together."""

    reader: Reader
    headers: Sequence[Header | None]
    is_last: bool  # of its request


class _Reading:
    """Deals the files to the readers in turn, and checks what they have read on a thread of its own."""

    def __init__(
        self,
        paths: Sequence[str | None],
        readers: Sequence[Reader],
        thread: ThreadPoolExecutor,
        decoding: Decoding,
    ) -> None:
        self.paths, self._thread = paths, thread
        self._requests = _requests(paths, len(readers))
        self._checker = thread.submit(_checker, decoding)
        self._dealt: deque[Future[list[_Part]]] = deque()
        self._parts: deque[_Part] = deque()
        for reader in [*readers] * SLOTS:
            self.deal(reader)

    def deal(self, reader: Reader) -> None:
        """Gives the reader another request, which overwrites its oldest."""
        if request := next(self._requests, None):
            reader.request(request)
            self._dealt.append(self._thread.submit(self._check, reader))

    def take(self) -> _Part | None:
        """Waits for the next files, or returns None if all that were dealt have been taken."""
        if self._dealt and not self._parts:
            self._parts.extend(self._dealt.popleft().result())
        return self._parts.popleft() if self._parts else None

    def _check(self, reader: Reader) -> list[_Part]:
        *parts, last = _split(self._checker.result().whole(reader.shared, reader.receive()))
        return [*(_Part(reader, part, False) for part in parts), _Part(reader, last, True)]


def _batches(reading: _Reading, threads: Sequence[ThreadPoolExecutor], decoding: Decoding) -> Iterator[Batch]:
    """Two decoders take turns, so that one keeps the GPU busy while the other waits for the GIL."""
    opening = _early.pop(decoding, None) or threads[0].submit(_open, decoding)
    if (first := opening.result()) is None:
        for request in _requests(reading.paths, 1):
            yield [None] * len(request)
        return
    turns = deque([(threads[0], first)])
    if len(reading.paths) >= _WORTH_A_SECOND:
        # It joins in once it has started, and is not missed if it cannot.
        threads[1].submit(lambda: turns.append((threads[1], first.twin())))
    running: deque[tuple[_Part, Future[Batch]]] = deque()
    while True:
        while len(running) < _AHEAD and (part := reading.take()):
            turns.rotate()
            thread, decoder = turns[0]
            running.append((part, thread.submit(decoder.decode, part.reader.shared, part.headers)))
        if not running:
            return
        part, future = running.popleft()
        batch = future.result()
        if part.is_last:
            reading.deal(part.reader)
        yield batch


def _checker(decoding: Decoding) -> ScanChecker:
    assert decoding.driver
    return ScanChecker(decoding.driver, _MAX_FILES)


def _requests(paths: Sequence[str | None], readers: int) -> Iterator[Sequence[str | None]]:
    """Cuts the list into requests that fit a reader's slot, judging each by the size of its first file."""
    start = 0
    while start < len(paths):
        # They shrink towards the end, so that all the readers finish together.
        count = min(_MAX_FILES, max(_MIN_FILES, (len(paths) - start) // readers))
        with suppress(OSError, ValueError):  # the CPU's decoder names a file that cannot be read
            size = Path(paths[start] or "").stat().st_size
            count = min(count, 1 + SLOT_BYTES // (3 * size + 1))
        yield paths[start : start + count]
        start += count


def _split(headers: Sequence[Header | None]) -> Iterator[Sequence[Header | None]]:
    """Cuts a list into parts of a bounded number of pixels, which bounds the memory of the GPU."""
    start = pixels = 0
    for index, header in enumerate(headers):
        size = header.height * header.width if header else 0
        if pixels and pixels + size > _BATCH_PIXELS:
            yield headers[start:index]
            start, pixels = index, 0
        pixels += size
    yield headers[start:]


def _open(decoding: Decoding) -> _Decoder | None:
    assert decoding.driver
    try:
        return _Decoder(decoding.driver, decoding.keep_frames)
    except (ImportError, RuntimeError) as error:
        cause = f"the GPU's JPEG decoder cannot start: {error}"
        if decoding.decoder == "gpu":
            raise TrtxError(cause, _INSTALL, "or use the cpu decoder") from error
        log.warning("%s; the CPU decodes instead", cause)
        return None


class _Decoder:
    """nvImageCodec, which uses the GPU's JPEG engines where it has them, and else CUDA."""

    def __init__(self, driver: Driver, to_host: bool, number: int = 0) -> None:
        codec = library()
        self._driver, self._stream, self._to_host = driver, _stream(driver, number), to_host
        self._params = codec.DecodeParams(apply_exif_orientation=False)  # a view turns it for nothing
        with driver.current():
            self._decoder = codec.Decoder()
            # The JPEG engines never take more files than the first batch had. The rest go at half the rate.
            blank = simplejpeg.encode_jpeg(np.zeros((128, 128, 3), np.uint8))
            self._decoder.decode([blank] * _MAX_FILES, params=self._params, cuda_stream=self._stream.handle)

    def twin(self) -> _Decoder:
        """Returns another decoder, on another stream."""
        return _Decoder(self._driver, self._to_host, 1)

    def decode(self, shared: np.ndarray, headers: Sequence[Header | None]) -> Batch:
        files = [shared[header.start : header.end] for header in headers if header]
        if not files:
            return [None] * len(headers)
        with self._driver.current():
            images = iter(self._decoder.decode(files, params=self._params, cuda_stream=self._stream.handle))
            frames = [_frame(next(images), header.orientation) if header else None for header in headers]
            self._driver.synchronize(self._stream)
        if self._to_host:
            return [frame.download(self._driver, self._stream) if frame else None for frame in frames]
        return [*frames]


def _frame(image: Any, orientation: int) -> DeviceFrame | None:
    """Describes nvImageCodec's RGB image as upright BGR, with no stream to wait for."""
    if image is None:
        return None
    interface = image.__cuda_array_interface__
    height, width, _ = interface["shape"]
    pitch = interface["strides"][0] if interface["strides"] else 3 * width
    frame = DeviceFrame(interface["data"][0] + 2, (height, width), (pitch, 3, -1), None, image)
    return frame if orientation == 1 else frame.upright(orientation)


@cache
def _stream(driver: Driver, number: int) -> Stream:
    """Returns a stream that lasts as long as the program, since an image is freed on its decoder's stream."""
    with driver.current():
        return driver.stream()


@cache
def library() -> Any:
    """Imports nvImageCodec, without its advice to install decoders for TIFF and JPEG 2000."""
    with _silenced():
        return importlib.import_module("nvidia.nvimgcodec")


@contextmanager
def _silenced() -> Iterator[None]:
    """Discards what native code writes to standard error."""
    with os.fdopen(os.dup(2), "wb") as kept, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)
