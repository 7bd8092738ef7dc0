"""Makes the throughput benchmark's inputs from a few photographs. One that is already there is kept."""

import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np

from benchmarks import harness
from trtx.serve.avcodec import as_packet

WIDTH, HEIGHT, RATE, BITS = 1920, 1080, 30, 6_000_000
_CLIP_FRAMES, _SCENE_FRAMES, _PAN = 90, 30, 4  # the pan is in pixels a frame


def jpegs(pictures: Sequence[Path], folder: Path, count: int) -> Path:
    """Returns a folder of this many JPEG files, which are hard links to copies of the pictures."""
    target = folder / f"jpegs-{count}"
    if not target.exists():
        unfinished = folder / "unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        paths = [unfinished / f"{index:06}.jpg" for index in range(count)]
        for picture, path in zip(pictures, paths, strict=False):
            shutil.copyfile(picture, path)
        for original, path in zip(itertools.cycle(paths[: len(pictures)]), paths[len(pictures) :]):
            path.hardlink_to(original)
        unfinished.rename(target)
    return target


def video(pictures: Sequence[Path], folder: Path, frames: int) -> Path:
    """Returns a 1080p H.264 file of this many frames, which repeats the packets of one short clip."""
    target, unfinished = folder / f"video-{frames}.mp4", folder / "unfinished.mp4"
    if not target.exists():
        with av.open(_clip(pictures, folder)) as clip, av.open(unfinished, "w") as looped:
            source = clip.streams.video[0]
            stream = looped.add_stream_from_template(source)
            packets = [packet for packet in clip.demux(source) if packet.size]
            for index, old in zip(range(frames), itertools.cycle(packets)):
                shift = round(index // len(packets) * len(packets) / RATE / old.time_base)
                packet = as_packet(bytes(old))
                packet.pts, packet.dts, packet.duration = old.pts + shift, old.dts + shift, old.duration
                packet.stream, packet.time_base, packet.is_keyframe = stream, old.time_base, old.is_keyframe
                looped.mux(packet)
        unfinished.rename(target)
    return target


def _clip(pictures: Sequence[Path], folder: Path) -> Path:
    """Encodes the clip until it has the bit rate, which x264 misses in one pass over so few frames."""
    target, unfinished, asked = folder / "clip.mp4", folder / "unfinished.mp4", BITS
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        for _ in range(3):
            _encode(pictures, unfinished, asked)
            ratio = 8 * unfinished.stat().st_size * RATE / _CLIP_FRAMES / BITS
            if abs(ratio - 1) < 0.05:
                break
            asked = round(asked / ratio)
        unfinished.rename(target)
    return target


def _encode(pictures: Sequence[Path], path: Path, bits: int) -> None:
    """Encodes slow pans across the pictures, with a camera's noise."""
    grain = np.random.default_rng(0).integers(0, 4, (HEIGHT + _CLIP_FRAMES, WIDTH, 1), np.uint8).repeat(3, 2)
    with av.open(path, "w") as file:
        options = {"preset": "veryfast", "b": str(bits)}
        stream = file.add_stream("libx264", RATE, options, width=WIDTH, height=HEIGHT)
        # Threads take whole frames, not slices. With many of them, x264's bit rate is erratic.
        stream.codec_context.thread_type, stream.codec_context.thread_count = "FRAME", 3
        for start, picture in zip(range(0, _CLIP_FRAMES, _SCENE_FRAMES), itertools.cycle(pictures)):
            scene = harness.frame(picture, WIDTH + _PAN * _SCENE_FRAMES, HEIGHT).clip(0, 252)
            for step in range(_SCENE_FRAMES):
                pixels = scene[:, _PAN * step :][:, :WIDTH] + grain[start + step :][:HEIGHT]
                file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        file.mux(stream.encode(None))
