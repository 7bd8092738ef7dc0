"""Decodes many JPEG files on the GPU with nvJPEG, which is in the `decode` extra."""

from __future__ import annotations

import itertools
import logging
import math
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from trtx.errors import TrtxError
from trtx.nvidia.cuda import Driver, Memory, nvjpeg
from trtx.serve.decoders import Decoding, Surface, cores
from trtx.serve.jpeg_files import SLOT_BYTES, SLOTS, Header, Reader
from trtx.serve.jpeg_scans import ScanChecker
from trtx.tasks.image.device import DeviceFrame

log = logging.getLogger(__name__)

Batch: TypeAlias = list[DeviceFrame | np.ndarray | None]  # None for a source that is left to the CPU

_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
_WORTH_STARTING = 500  # files; the CPU decodes fewer in the time that the GPU's decoder takes to start
_SAMPLE_SIZE = 5000  # sources that `starting` looks at, since the engine waits meanwhile
_BATCH_PIXELS = 64_000_000
_MIN_FILES, _MAX_FILES = 16, 64  # in a request to a reader
_MAX_READERS = 16
_MAX_KINDS = 16384  # of file that a decoder remembers; each size of picture is one
_CHECKERS = 3  # threads that copy what was read to pinned memory, and wait for the GPU to check it
_ROW_ALIGNMENT = 16  # bytes
_AHEAD = 4  # batches that are being decoded, or wait to be taken
_WORTH_A_SECOND = 5000  # files, for a second decoder to start
_INSTALL = "pip install 'trtx[decode]', or 'trtx[decode-cu12]' for a driver older than 580"

_early: dict[Decoding, Future[_Decoder | None]] = {}  # what `starting` made, until a run takes it


def is_installed() -> bool:
    return nvjpeg.find() is not None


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
        decoders, checkers = (
            [stack.enter_context(ThreadPoolExecutor(1, name)) for _ in range(count)]
            for name, count in (("trtx-nvjpeg", 2), ("trtx-check", _CHECKERS))
        )
        count = min(_MAX_READERS, cores(), math.ceil(len(sources) / _MIN_FILES))
        readers = [stack.enter_context(closing(Reader())) for _ in range(count)]
        for thread in decoders + checkers:
            stack.callback(thread.shutdown, cancel_futures=True)
        for reader in readers:
            stack.callback(reader.stop)
        paths = [_jpeg_path(source) for source in sources]
        yield _batches(_Reading(paths, readers, checkers, decoding), decoders, decoding)


@contextmanager
def starting(sources: Sequence[object], decoding: Decoding) -> Iterator[None]:
    """Starts the decoder that these sources will need on a thread, while the caller loads the engine."""
    with ThreadPoolExecutor(1, "trtx-nvjpeg") as thread:
        if is_installed() and is_chosen(sources[:_SAMPLE_SIZE], decoding):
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
    """Deals the files to the readers in turn, and checks what they have read on threads of its own."""

    def __init__(
        self,
        paths: Sequence[str | None],
        readers: Sequence[Reader],
        threads: Sequence[ThreadPoolExecutor],
        decoding: Decoding,
    ) -> None:
        self.paths = paths
        self._requests = _requests(paths, len(readers))
        # A reader keeps to one thread, since its replies come in order.
        checkers = [(thread, thread.submit(_checker, decoding)) for thread in threads[: len(readers)]]
        self._checkers = dict(zip(readers, itertools.cycle(checkers)))
        self._dealt: deque[Future[list[_Part]]] = deque()
        self._parts: deque[_Part] = deque()
        for reader in [*readers] * SLOTS:
            self.deal(reader)

    def deal(self, reader: Reader) -> None:
        """Gives the reader another request, which overwrites its oldest."""
        if request := next(self._requests, None):
            reader.request(request)
            self._dealt.append(self._checkers[reader][0].submit(self._check, reader))

    def take(self) -> _Part | None:
        """Waits for the next files, or returns None if all that were dealt have been taken."""
        if self._dealt and not self._parts:
            self._parts.extend(self._dealt.popleft().result())
        return self._parts.popleft() if self._parts else None

    def _check(self, reader: Reader) -> list[_Part]:
        *parts, last = _split(self._checkers[reader][1].result().whole(reader.shared, reader.receive()))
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
    except (OSError, TrtxError) as error:
        cause = f"the GPU's JPEG decoder cannot start: {error}"
        if decoding.decoder == "gpu":
            raise TrtxError(cause, _INSTALL, "or use the cpu decoder") from error
        log.warning("%s; the CPU decodes instead", cause)
        return None


class _Decoder:
    """Decodes a batch of files into one surface."""

    def __init__(self, driver: Driver, to_host: bool) -> None:
        self._driver, self._to_host = driver, to_host
        self._free: deque[tuple[Memory, int]] = deque()
        self._answers: dict[bytes, bool] = {}
        with driver.current():
            self._decoder, self._stream = nvjpeg.BatchDecoder(_library(driver), _MAX_FILES), driver.stream()

    def twin(self) -> _Decoder:
        """Returns another decoder, on another stream."""
        return _Decoder(self._driver, self._to_host)

    def decode(self, shared: np.ndarray, headers: Sequence[Header | None]) -> Batch:
        base = shared.ctypes.data
        frames: Batch = [None] * len(headers)
        with self._driver.current():
            taken = {n: h for n, h in enumerate(headers) if h and self._takes(base, h)}
            if not taken:
                return frames
            surface = self._surface(sum(header.height * _pitch(header) for header in taken.values()))
            pointer, pictures = surface.pointer, []
            for index, header in taken.items():
                pitch = _pitch(header)
                pictures.append((base + header.start, header.end - header.start, pointer, pitch))
                frame = DeviceFrame(pointer, (header.height, header.width), (pitch, 3, 1), None, surface)
                frames[index] = frame if header.orientation == 1 else frame.upright(header.orientation)
                pointer += header.height * pitch
            try:
                self._decoder.decode(pictures, self._stream)
            except TrtxError as error:
                log.warning("the CPU decodes %d files, since %s", len(taken), error.cause)
                frames = [None] * len(headers)
            self._driver.synchronize(self._stream)
        if not self._to_host:
            return frames
        return [x.download(self._driver, self._stream) if isinstance(x, DeviceFrame) else x for x in frames]

    def _takes(self, base: int, header: Header) -> bool:
        """Asks nvJPEG once for each kind of file, since asking holds the GIL."""
        if (answer := self._answers.get(header.kind)) is None:
            answer = self._decoder.takes(base + header.start, header.end - header.start)
            if header.kind and len(self._answers) < _MAX_KINDS:
                self._answers[header.kind] = answer
        return answer

    def _surface(self, size: int) -> Surface:
        """Takes a free one that is large enough, and lets go of those that are not."""
        while self._free:
            memory, pointer = self._free.pop()
            if memory.size >= size:
                return Surface(memory, pointer, self._free)
        memory = self._driver.allocate(1 << (size - 1).bit_length())
        return Surface(memory, memory.pointer, self._free)


def _pitch(header: Header) -> int:
    return -(-3 * header.width // _ROW_ALIGNMENT) * _ROW_ALIGNMENT


_library = cache(nvjpeg.Library)  # it is slow to start and to stop, so a program keeps it
