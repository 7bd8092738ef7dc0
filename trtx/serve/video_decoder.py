"""Turns a video's packets into frames: on NVDEC where that pays and works, and otherwise on the CPU."""

import logging
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

from trtx.errors import TrtxError
from trtx.serve import avcodec, nvdec
from trtx.serve.decoders import Decoding, cores, videos_on_gpu
from trtx.tasks.image.frames import Frame

log = logging.getLogger(__name__)

_SHORT = 100  # frames that the CPU decodes in less time than NVDEC takes to start
_BURST = 16  # packets of a recording that NVDEC is given before their frames are waited for
_MAX_HELD = 1000  # packets that may come before the first frame, for NVDEC to be tried


class VideoDecoder:
    """Decodes one stream of a container, which is `length` frames long if that is not 0."""

    def __init__(
        self, stream: Any, source: object, decoding: Decoding, *, live: bool, length: int, max_pixels: int
    ) -> None:
        self._stream, self._source, self._decoding = stream, source, decoding
        self._live, self._length, self._max_pixels = live, length, max_pixels
        self._is_avi = stream.container.format.name == "avi"  # which stores no times of showing
        self.orientation = 0  # EXIF's number, from the first frame on
        self.damaged = False
        self.suspect = False  # whether NVDEC met damage, in this video or in another that was open

    def frames(self, packets: Iterator[Any]) -> Generator[tuple[int | None, Frame], None, None]:
        """Yields each frame with its timestamp, if it has one."""
        places = self._places_on_gpu()
        share = cores() / max(1, self._decoding.at_once - (places or 0))
        cpu = avcodec.CpuDecoder(self._stream, share, self._live, self._max_pixels)
        with ExitStack() as stack:
            if places != 0:
                if isinstance(self._source, Path) and not self._live:  # any other read may hang
                    packets = stack.enter_context(closing(_read_ahead(packets)))
                packets = yield from self._on_gpu(packets, cpu, places)
            for frame in cpu.decode(packets):
                self.orientation = self.orientation or avcodec.read_orientation(frame)
                yield frame.dts if self._is_avi else frame.pts, avcodec.as_frame(frame, self.orientation)
        self.damaged = cpu.damaged

    def _places_on_gpu(self) -> int | None:
        """Returns how many of the run's videos NVDEC may take, or None for any number."""
        decoding = self._decoding
        if decoding.driver is None or decoding.decoder == "cpu":
            return 0
        if decoding.decoder == "gpu":
            nvdec.library()
            return None
        videos = decoding.at_once
        # Asking the GPU takes time, so it is asked only where the answer matters.
        if decoding.keep_frames or 0 < self._length < _SHORT or not videos_on_gpu(videos, cores(), videos):
            return 0
        return videos_on_gpu(videos, cores(), nvdec.engines(decoding.driver))

    def _on_gpu(
        self, packets: Iterator[Any], cpu: avcodec.CpuDecoder, places: int | None
    ) -> Generator[tuple[int | None, Frame], None, Iterator[Any]]:
        """Yields what NVDEC can decode, and returns the packets that are left for the CPU."""
        held: list[Any] = []
        with ExitStack() as stack:
            try:
                nvdec.check_codec(self._stream.codec_context.name)
                if self._is_avi:
                    raise nvdec.UnsupportedError("an AVI does not say when each picture is shown")
                stack.enter_context(nvdec.sessions.opened(places))
                printed = nvdec.sessions.printed()
                gpu, ready = self._start_gpu(packets, held, cpu, stack)
            except nvdec.UnsupportedError as reason:
                self._left_to_cpu(reason)
                return chain(held, packets)
            held.clear()
            try:
                for stamp, frame in chain(ready, self._run_gpu(gpu, packets, held)):
                    yield stamp, gpu.download(frame) if self._decoding.keep_frames else frame
            except nvdec.UnsupportedError as reason:
                raise TrtxError(
                    f"NVDEC failed: {reason}", "use the cpu decoder", place=self._source
                ) from None
            self.suspect = gpu.has_lost_frames or nvdec.sessions.printed() > printed
        return chain(held, packets)

    def _start_gpu(
        self, packets: Iterator[Any], held: list[Any], cpu: avcodec.CpuDecoder, stack: ExitStack
    ) -> tuple[nvdec.GpuDecoder, list[Any]]:
        """Returns a decoder that agrees with FFmpeg, and its first frames. What it reads is put in `held`."""

        def holding() -> Iterator[Any]:
            for packet in islice(packets, _MAX_HELD - len(held)):
                held.append(packet)
                yield packet

        if (first := cpu.peek(holding())) is None:
            raise nvdec.UnsupportedError("it is very short, or does not start with a whole frame")
        assert self._decoding.driver
        self.orientation = avcodec.read_orientation(first)
        gpu = nvdec.GpuDecoder(self._decoding.driver, self._stream, first, self.orientation, self._live)
        stack.callback(gpu.close)
        ready: list[Any] = []
        start = first.pts
        for packet in dropwhile(lambda p: not p.is_keyframe, chain(list(held), holding())):
            with gpu.working():
                frames = gpu.decode(packet)
            if frames is None:
                break
            # Like FFmpeg, leave out frames that refer to others from before the start.
            ready += [
                item for item in frames if ready or start is None or item[0] is None or item[0] >= start
            ]
            if ready and packet is held[-1]:
                gpu.check(ready[0][1], first)
                return gpu, ready
        raise nvdec.UnsupportedError("NVDEC gives no frame for its first packets")

    def _run_gpu(self, gpu: nvdec.GpuDecoder, packets: Iterator[Any], left: list[Any]) -> Iterator[Any]:
        ended = False
        while not ended:
            ready: list[Any] = []
            with gpu.working():
                for _ in range(1 if self._live else _BURST):
                    packet = next(packets, None)
                    frames = None if packet is None else gpu.decode(packet)
                    ready += gpu.flush() if frames is None else frames
                    if ended := frames is None:
                        break
            yield from ready
        if packet is not None:
            self._left_to_cpu("its format changes on the way")
            left.append(packet)

    def _left_to_cpu(self, reason: object) -> None:
        level = logging.WARNING if self._decoding.decoder == "gpu" else logging.DEBUG
        log.log(level, "%s is decoded on the CPU: %s", self._source, reason)


def _read_ahead(packets: Iterator[Any]) -> Generator[Any, None, None]:
    """Reads a burst ahead on a thread. Reading a packet gives up the GIL, and NVDEC would idle meanwhile."""

    def read() -> list[Any]:
        return list(islice(packets, _BURST))

    with ThreadPoolExecutor(1, "trtx-demux") as thread:
        coming = thread.submit(read)
        while burst := coming.result():
            coming = thread.submit(read)
            yield from burst
