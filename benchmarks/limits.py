"""The rates that bound a job, in frames a second: each decoder, the encoder and the host's copying, alone."""

import importlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import simplejpeg

from benchmarks import inputs
from trtx.nvidia.cuda import Driver, machine
from trtx.serve import avcodec, nvdec
from trtx.serve.decoders import cores

SECONDS = 1.0  # that each is timed for


def rate(work: Callable[[], Iterable[int]], threads: int = 1) -> int:
    """Sums the rates of threads that each run `work`, which yields the frames that each step has finished.

    A thread's first quarter of a second, from its first frame, is not counted.
    """

    def timed(_: int) -> float:
        steps = filter(None, work())
        next(steps)
        warm = time.perf_counter() + SECONDS / 4
        while (started := time.perf_counter()) < warm:
            next(steps)
        frames = 0
        while (seconds := time.perf_counter() - started) < SECONDS:
            frames += next(steps)
        return frames / seconds

    with ThreadPoolExecutor(threads) as pool:
        return round(sum(pool.map(timed, range(threads))))


def nvimagecodec(pictures: Sequence[Path], driver: Driver) -> int:
    """Decodes JPEG files from memory, 128 at a time. It needs `pip install nvidia-nvimgcodec-cu13`."""
    files = [path.read_bytes() for path in itertools.islice(itertools.cycle(pictures), 128)]

    def work() -> Iterator[int]:
        decoder = importlib.import_module("nvidia.nvimgcodec").Decoder()
        while True:
            images = decoder.decode(files)
            with driver.current():
                driver.wait_for_producer(1)
            yield sum(image is not None for image in images)

    return rate(work)


def libjpeg(pictures: Sequence[Path]) -> int:
    """Decodes JPEG files from memory on every core."""
    files = [path.read_bytes() for path in pictures]

    def work() -> Iterator[int]:
        for data in itertools.cycle(files):
            simplejpeg.decode_jpeg(data)
            yield 1

    return rate(work, cores())


def ffmpeg(video: Path, streams: int = 1) -> int:
    """Decodes a video on as many threads as trtx would take, with no colour conversion."""

    def work() -> Iterator[int]:
        while True:
            with av.open(video) as file:
                stream = file.streams.video[0]
                stream.thread_type = "FRAME"
                stream.thread_count = avcodec.threads(cores() / streams, stream.width * stream.height)
                yield from (1 for _ in file.decode(stream))

    return rate(work, streams)


def pynvvideocodec(video: Path, driver: Driver, streams: int = 1) -> int:
    """Decodes a video with NVDEC into device memory, with a decoder for each stream."""
    library = nvdec.library()

    def work() -> Iterator[int]:
        with driver.current():
            stream, (context, device) = driver.stream(), machine.current_context()
            while True:
                demuxer = library.CreateDemuxer(str(video))
                decoder = library.CreateDecoder(
                    gpuid=device,
                    codec=demuxer.GetNvCodecId(),
                    cudacontext=context,
                    cudastream=stream.handle,
                    usedevicememory=True,
                )
                yield from (len(decoder.Decode(packet)) for packet in demuxer)
                del decoder

    return rate(work, streams)


def x264(video: Path) -> int:
    """Encodes frames that are already in memory as YUV, with the preset of `trtx run --save`."""
    with av.open(video) as file:
        frames = list(itertools.islice(file.decode(video=0), 90))

    def work() -> Iterator[int]:
        encoder = av.CodecContext.create("libx264", "w")
        encoder.width, encoder.height, encoder.pix_fmt = inputs.WIDTH, inputs.HEIGHT, "yuv420p"
        encoder.framerate, encoder.time_base = inputs.RATE, frames[0].time_base
        encoder.options, encoder.thread_type = {"preset": "veryfast", "tune": "zerolatency"}, "FRAME"
        for index, frame in enumerate(itertools.cycle(frames)):
            frame.pts, frame.pict_type = round(index / inputs.RATE / frame.time_base), 0
            yield len(encoder.encode(frame))

    return rate(work)


def copying(frames: Sequence[np.ndarray], threads: int) -> int:
    """Copies whole frames within the host's memory, into as many places as a batch has."""

    def work() -> Iterator[int]:
        places = [frames[0].copy() for _ in range(max(1, 32 // threads))]
        for frame, place in zip(itertools.cycle(frames), itertools.cycle(places)):
            np.copyto(place, frame)
            yield 1

    return rate(work, threads)
