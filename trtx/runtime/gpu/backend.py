"""The TensorRT backend."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from trtx.formats.manifest import Engine
from trtx.nvidia import nvinfer
from trtx.nvidia.cuda import Driver, Stream
from trtx.nvidia.engines import layout
from trtx.nvidia.engines.plan import Context, Plan
from trtx.runtime.gpu.lane import GpuLane
from trtx.runtime.gpu.uploading import Uploader
from trtx.runtime.sizing import Sizing
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.frames import Frame, frame_channels


class GpuBackend:
    def __init__(self, engine: Engine, driver: Driver, gpu_nms: bool = True) -> None:
        self.plan = Plan(engine, driver)
        self.device = f"{driver.gpu}, in {nvinfer.version()}"
        self.driver: Driver | None = driver
        self._gpu_nms = gpu_nms
        self._pinned = PinnedFrames(driver)
        self._uploader = Uploader(driver)
        self._latest: tuple[dict[str, tuple[int, ...]], Context, Stream] | None = None

    def lane(self) -> GpuLane:
        return GpuLane(self.plan, self._sizing, self._gpu_nms, self._pinned.locate, self._pinned.ids)

    @cached_property
    def _sizing(self) -> Sizing:
        """The lanes share it, and so what it remembers. An engine that takes no images has none."""
        return Sizing(self.plan.manifest)

    def upload(self, frame: Frame) -> DeviceFrame:
        return self._uploader.upload(frame)

    def empty_frame(self, height: int, width: int) -> np.ndarray:
        return self._pinned.allocate(height, width, frame_channels(self.plan.manifest))

    def context(self, shapes: dict[str, tuple[int, ...]]) -> tuple[Context, Stream]:
        if self._latest is None or self._latest[0] != shapes:
            stream = self.plan.driver.stream()
            self._latest = shapes, Context(self.plan, shapes, self.plan.scratch(), stream), stream
        return self._latest[1:]

    def infer(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        driver, manifest = self.plan.driver, self.plan.manifest
        packed = {tensor.name: layout.pack(tensor, inputs[tensor.name]) for tensor in manifest.inputs}
        with driver.current():
            context, stream = self.context({name: array.shape for name, array in inputs.items()})
            for name, array in packed.items():
                driver.upload(context.buffers[name].pointer, array, stream)
            context.enqueue(stream)
            outputs = {
                tensor.name: np.empty(context.shapes[tensor.name], tensor.dtype)
                for tensor in manifest.outputs
            }
            for name, array in outputs.items():
                driver.download(array, context.buffers[name].pointer, stream)
            driver.synchronize(stream)
        return {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in outputs.items()}


class PinnedFrames:
    """Frames that callers fill themselves. The letterbox reads them where they lie."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._pointers: dict[int, int] = {}  # by the frame's id
        self.ids = self._pointers.keys()

    def allocate(self, height: int, width: int, channels: int) -> np.ndarray:
        with self._driver.current():
            pinned = self._driver.pin(height * width * channels)
        frame = pinned.array.reshape(height, width, channels)
        self._pointers[id(frame)] = pinned.pointer
        weakref.finalize(frame, self._pointers.pop, id(frame))
        return frame

    def locate(self, frame: Frame) -> Frame:
        pointer = self._pointers.get(id(frame))
        if pointer is None or not isinstance(frame, np.ndarray):
            return frame
        return DeviceFrame(
            pointer, (frame.shape[0], frame.shape[1]), frame.strides, None, frame, frame.shape[2]
        )
