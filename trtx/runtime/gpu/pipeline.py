"""Everything that the GPU does for a batch of one shape: one CUDA graph, from letterbox to results."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Sequence

import numpy as np

from trtx import tasks
from trtx.errors import TrtxError
from trtx.formats.manifest import Postprocess
from trtx.nvidia.cuda import Graph, Memory, Stream
from trtx.nvidia.engines.plan import Context, Plan
from trtx.runtime.gpu.kernels import Feeding, InputKernel, Letterbox
from trtx.tasks import end2end
from trtx.tasks.base import DeviceOutput
from trtx.tasks.image.placement import Placement
from trtx.tasks.postprocess import extra_outputs, interpret, with_extra_outputs
from trtx.tasks.results import Result

log = logging.getLogger(__name__)

Slot = tuple[Placement, Postprocess]

# TensorRT does not promise that one thread may make a context while another makes one or captures a graph.
_SETTING_UP = threading.Lock()


class Pipeline:
    def __init__(
        self, plan: Plan, shape: tuple[int, ...], scratch: Memory, stream: Stream, gpu_nms: bool
    ) -> None:
        manifest, image, driver = plan.manifest, plan.manifest.inputs[0], plan.driver
        self._manifest, self._driver, self._stream = manifest, driver, stream
        shapes = (
            end2end.input_shapes(manifest, shape[0], shape[2:]) if manifest.end2end else {image.name: shape}
        )
        with _SETTING_UP:
            self.context = Context(plan, shapes, scratch, stream)
        inputs = {name: self.context.buffers[name] for name in shapes}
        self.input_kernel: InputKernel = (
            Feeding(driver, shape, inputs, manifest.classes or 0)
            if manifest.end2end
            else Letterbox(driver, image, shape, inputs[image.name].pointer, manifest.preprocess)
        )
        task = tasks.named(manifest.task)
        outputs = [
            DeviceOutput(self.context.shapes[x.name], self.context.buffers[x.name].pointer)
            for x in manifest.outputs[: task.outputs]
        ]
        # The kernels read float32, and an ONNX model's outputs may be float16.
        readable = all(x.dtype == "float32" for x in manifest.outputs[: task.outputs])
        on_gpu = gpu_nms and readable and not (manifest.tensorrtx or manifest.end2end)
        self._stage = task.gpu_stage(driver, manifest, outputs, shape[2:]) if on_gpu else None
        self._outputs: dict[str, np.ndarray] = {}  # those that are downloaded
        for tensor in extra_outputs(manifest) if self._stage else manifest.outputs:
            size = self.context.shapes[tensor.name]
            pinned = driver.pin(math.prod(size) * np.dtype(tensor.dtype).itemsize)
            self._outputs[tensor.name] = pinned.array.view(tensor.dtype).reshape(size)
        self._captured: tuple[int, Graph] | None = None
        self._has_extra_outputs = bool(extra_outputs(manifest))
        self.ended = 0.0  # when the latest batch left the GPU, by `time.perf_counter`

    def finish(self, frames: int, stream: Stream) -> None:
        if self._stage:
            self._stage.enqueue(frames, stream)
        for name, array in self._outputs.items():
            self._driver.download(array, self.context.buffers[name].pointer, stream)

    def run(self, frames: int, slots: Sequence[Slot]) -> list[Result]:
        """Runs one batch. `frames` is where its Frame structs are, on the device."""
        self._launch(frames)
        manifest = self._manifest
        if self._stage is None:
            return [interpret(self._outputs, index, manifest, *slot) for index, slot in enumerate(slots)]
        while (results := self._stage.results([placement for placement, _ in slots])) is None:
            self._captured = None  # the graph holds the address of a buffer that was too small
            self._launch(frames)
        if not self._has_extra_outputs:
            return list(results)
        return [with_extra_outputs(x, self._outputs, index, manifest) for index, x in enumerate(results)]

    def _launch(self, frames: int) -> None:
        def enqueue(stream: Stream) -> None:
            self.input_kernel.enqueue(frames, stream)
            self.context.enqueue(stream)
            self.finish(frames, stream)

        if self._captured is None or self._captured[0] != frames:
            with _SETTING_UP:
                enqueue(self._stream)  # TensorRT sets things up in its first run, which cannot be captured
                self._driver.synchronize(self._stream)
                try:
                    self._captured = frames, self._driver.capture(enqueue, self._stream)
                except TrtxError as error:
                    # A thread that waits for the whole GPU, as a starting decoder does, spoils any capture.
                    # This batch has run all the same, and the next one tries again.
                    log.debug("a batch ran with no CUDA graph: %s", error)
                    self._captured = None
        if self._captured:
            self._captured[1](self._stream)
        self._driver.synchronize(self._stream)
        self.ended = time.perf_counter()
