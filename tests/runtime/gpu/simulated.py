"""The GPU backend's host side, over host memory. No kernel and no TensorRT runs, and nothing is detected.

A batch instead gives each frame one box that holds its first pixel, as read through its uploaded struct.
"""

import ctypes
import struct
import time
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from trtx.formats.manifest import Engine, Manifest, Range, TensorInfo
from trtx.nvidia.cuda import Memory, Pinned
from trtx.runtime.gpu import backend, pipeline, staging
from trtx.runtime.predictor import Predictor

CANDIDATES = 64


def manifest(batch, side):
    largest = (batch, 3, side, side)
    return Manifest.model_construct(
        model="stand-in",
        task="detect",
        inputs=(TensorInfo(name="x", shape=(-1, *largest[1:]), dtype="float16"),),
        outputs=(TensorInfo(name="y", shape=(-1, CANDIDATES, 6)),),
        profiles=({"x": Range(min=(1, *largest[1:]), opt=largest, max=largest)},),
    )


@dataclass(frozen=True)
class HostMemory(Memory):
    array: np.ndarray


class HostDriver:
    gpu = "host memory"

    def __init__(self):
        self.allocated, self.waits = [], []

    current = dedicated = staticmethod(nullcontext)

    def stream(self):
        return None

    def kernel(self, source, name):
        return name

    def allocate(self, size):
        self.allocated.append(size)
        array = np.zeros(size, np.uint8)
        return HostMemory(array.ctypes.data, size, array)

    def pin(self, size):
        array = np.zeros(size, np.uint8)
        return Pinned(array, array.ctypes.data)

    def upload(self, target, source, stream):
        ctypes.memmove(target, source.ctypes.data, source.nbytes)

    def synchronize(self, stream):
        pass

    def wait_for_producer(self, handle):
        self.waits.append(handle)


class Context:
    def __init__(self, plan, shapes, scratch, stream):
        self.shapes = {"x": shapes["x"], "y": (shapes["x"][0], CANDIDATES, 6)}
        self.buffers = {"x": Memory(0, 0), "y": Memory(0, 0)}


def first_pixels(self, frames):
    """Takes the place of `Pipeline._launch`."""
    results = np.asarray(self._stage._suppression._results).reshape(self.context.shapes["x"][0], -1)
    for index, row in enumerate(results):
        described = ctypes.string_at(frames + index * staging._FRAME.size, 32)
        pointer, _, _, step = struct.unpack("<Q3q", described)
        row[:4] = [1, *(ctypes.string_at(pointer + c * step, 1)[0] for c in range(3))] if pointer else 0
    self.ended = time.perf_counter()


def predictor(patch, driver, batch=4, side=32, context=Context, launch=first_pixels):
    """`patch` is a `pytest.MonkeyPatch`."""
    engine = Engine(b"", manifest(batch, side))
    plan = SimpleNamespace(manifest=engine.manifest, driver=driver, scratch=lambda: None)
    patch.setattr(backend, "Plan", lambda *_: plan)
    patch.setattr(backend, "nvinfer", SimpleNamespace(version=lambda: "a stand-in"))
    patch.setattr(pipeline, "Context", context)
    patch.setattr(pipeline.Pipeline, "_launch", launch)
    return Predictor(engine, backend.GpuBackend(engine, driver))
