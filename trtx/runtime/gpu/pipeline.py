"""Everything that the GPU does for a batch of one shape: one CUDA graph, from letterbox to results."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from trtx.formats.manifest import Postprocess
from trtx.nvidia.cuda import Graph, Memory, Stream
from trtx.runtime.gpu.kernels import Letterbox, Masking, Suppression
from trtx.runtime.gpu.plan import Context, Plan
from trtx.tasks.image.placement import Placement
from trtx.tasks.masks import Masks, word_counts
from trtx.tasks.postprocess import interpret, marked
from trtx.tasks.results import Detections, Result

Slot = tuple[Placement, Postprocess]


class Pipeline:
    def __init__(
        self, plan: Plan, shape: tuple[int, ...], scratch: Memory, stream: Stream, gpu_nms: bool
    ) -> None:
        manifest, (image,), driver = plan.manifest, plan.manifest.inputs, plan.driver
        self._manifest, self._driver, self._stream = manifest, driver, stream
        self.context = Context(plan, {image.name: shape}, scratch, stream)
        self.letterbox = Letterbox(
            driver, image, shape, self.context.buffers[image.name].pointer, manifest.preprocess
        )
        self._suppression: Suppression | None = None
        self._masking: Masking | None = None
        self._outputs: dict[str, np.ndarray] = {}
        outputs = [
            (self.context.shapes[x.name], self.context.buffers[x.name].pointer) for x in manifest.outputs
        ]
        if gpu_nms and manifest.task not in (None, "classify") and not manifest.tensorrtx:
            limit, turned = manifest.postprocess.max_objects, manifest.task == "obb"
            self._suppression = Suppression(driver, *outputs[0], limit, manifest.point_size, turned)
            if manifest.task == "segment":
                self._masking = Masking(driver, *outputs[1], self._suppression, shape[2:])
        for tensor in manifest.marked if self._suppression else manifest.outputs:
            size = self.context.shapes[tensor.name]
            pinned = driver.pin(math.prod(size) * np.dtype(tensor.dtype).itemsize)
            self._outputs[tensor.name] = pinned.array.view(tensor.dtype).reshape(size)
        self._captured: tuple[int, Graph] | None = None

    def finish(self, frames: int, stream: Stream) -> None:
        for stage in (self._suppression, self._masking):
            if stage:
                stage.enqueue(frames, stream)
        for name, array in self._outputs.items():
            self._driver.download(array, self.context.buffers[name].pointer, stream)

    def run(self, frames: int, slots: Sequence[Slot]) -> list[Result]:
        """`frames` is where the Frame structs are, on the device."""
        self._launch(frames)
        manifest = self._manifest
        if self._suppression is None:
            return [interpret(self._outputs, index, manifest, *slot) for index, slot in enumerate(slots)]
        kept = list(map(self._suppression.rows, range(len(slots))))
        masks = self._masks(self._masking, frames, slots, kept) if self._masking else [None] * len(kept)
        return [
            Detections(rows, manifest, masks[index], marked(self._outputs, index, manifest))
            for index, rows in enumerate(kept)
        ]

    def _masks(
        self, masking: Masking, frames: int, slots: Sequence[Slot], kept: list[np.ndarray]
    ) -> Sequence[Masks | None]:
        counts = [int(word_counts(rows).sum()) for rows in kept]
        if max(counts, default=0) > masking.capacity:
            masking.grow(max(counts))
            self._captured = None
            self._launch(frames)
        return [
            Masks(placement.frame, words[:count].copy())
            for count, words, (placement, _) in zip(counts, masking.words, slots, strict=False)
        ]

    def _launch(self, frames: int) -> None:
        def enqueue(stream: Stream) -> None:
            self.letterbox.enqueue(frames, stream)
            self.context.enqueue(stream)
            self.finish(frames, stream)

        if self._captured is None or self._captured[0] != frames:
            enqueue(self._stream)  # TensorRT sets things up in its first run, which cannot be captured
            self._driver.synchronize(self._stream)
            self._captured = frames, self._driver.capture(enqueue, self._stream)
        self._captured[1](self._stream)
        self._driver.synchronize(self._stream)
