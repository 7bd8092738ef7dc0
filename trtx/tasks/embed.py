"""Embedding: a vector that stands for the image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from trtx.formats.manifest import Manifest, Postprocess
from trtx.graph import dims
from trtx.tasks.base import DeviceOutput, GpuStage, Head, MisfitError, Task
from trtx.tasks.image.placement import Placement
from trtx.tasks.results import Result, finite, npy
from trtx.tasks.rows import RowStage

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver


@dataclass(frozen=True, eq=False)
class Embedding(Result):
    """`vector` is in float32."""

    vector: np.ndarray
    outputs: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    _picture_format = None

    def _json(self) -> dict[str, Any]:
        return {"embedding": finite(self.vector)}

    def _lines(self) -> list[str]:
        return [f"{len(self.vector)} values: {np.array2string(self.vector, precision=4, threshold=6)}"]

    def _data(self) -> tuple[str, bytes]:
        return ".npy", npy(self.vector)


class Embed(Task):
    outputs = 1
    output_name = "embedding"
    default_size = 224

    def check(self, head: Head) -> None:
        if len(head.shapes[0]) < 2 or dims.volume(head.shapes[0][2:]) != 1:
            raise MisfitError("a first output of [batch,size], pooled over any tokens or cells")

    def postprocess(
        self, outputs: Sequence[np.ndarray], manifest: Manifest, placement: Placement, settings: Postprocess
    ) -> Embedding:
        vector = outputs[0].astype(np.float32).ravel()
        if settings.normalize:
            vector /= max(float(np.linalg.norm(vector)), 1e-12)
        return Embedding(vector)

    def gpu_stage(
        self, driver: Driver, manifest: Manifest, outputs: Sequence[DeviceOutput], network: tuple[int, ...]
    ) -> GpuStage:
        size, normalize = outputs[0].shape[1], manifest.postprocess.normalize
        return RowStage(
            driver, "embed", outputs[0], lambda x: Embedding(x[0]), width=size, kept=size, option=normalize
        )
