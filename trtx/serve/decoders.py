"""Where a run's sources are decoded: on the CPU, or by the GPU's own decoders."""

from __future__ import annotations

import os
from collections import deque
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from trtx.errors import TrtxError
from trtx.nvidia.cuda import Driver, Memory
from trtx.runtime.predictor import Predictor

Decoder: TypeAlias = Literal["auto", "cpu", "gpu"]
DECODERS = get_args(Decoder)

# 1080p H.264 frames a second: from one NVDEC engine of an H200, from one core, and the most that a run
# takes in, since Python handles each frame. Only their ratios matter.
_ENGINE_RATE, _CORE_RATE, _RUN_RATE = 680, 60, 4000


def cores() -> int:
    """Returns how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def videos_on_gpu(videos: int, cores: int, engines: int) -> int:
    """Returns how many of the videos to give to NVDEC, so that the slowest of them all is fastest.

    The CPU's threads can share one video, and NVDEC's engines cannot. A tie leaves the CPU free.
    """

    def slowest(on_gpu: int) -> float:
        rates = [_RUN_RATE / videos]
        if on_gpu:
            rates.append(_ENGINE_RATE * min(1, engines / on_gpu))
        if on_gpu < videos:
            rates.append(_CORE_RATE * cores / (videos - on_gpu))
        return min(rates)

    return max(range(videos, -1, -1), key=slowest)


@dataclass(eq=False)
class Surface:
    """Room for decoded pixels, which goes back to `free` when no frame refers to it any more."""

    memory: Memory
    pointer: int
    free: deque[tuple[Memory, int]]

    def __del__(self) -> None:
        self.free.append((self.memory, self.pointer))


@dataclass(frozen=True)
class Decoding:
    """What the user asked for, and what `auto` needs to know of the run in order to choose."""

    decoder: Decoder = "auto"
    driver: Driver | None = None  # of the engine's GPU, if it has one
    keep_frames: bool = False  # whether the frames are needed on the host too, to be drawn on
    at_once: int = 1  # how many videos are read at the same time

    @classmethod
    def of(cls, predictor: Predictor, decoder: Decoder = "auto", *, keep_frames: bool = False) -> Decoding:
        """Checks the user's choice against the engine."""
        if decoder not in DECODERS:
            raise TrtxError(f"decoder is {decoder!r}", "choose auto, cpu or gpu")
        driver = predictor._backend.driver
        if decoder == "gpu" and driver is None:
            raise TrtxError(
                "a CPU engine cannot read frames that are decoded on the GPU",
                "use the cpu decoder, or build for TensorRT",
            )
        return cls(decoder, driver, keep_frames)
