"""Monocular depth: a map at the image's size."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from trtx.formats.manifest import Manifest, Postprocess
from trtx.tasks.base import DeviceOutput, GpuStage, Head, Metric, MisfitError, Task
from trtx.tasks.image.placement import Placement
from trtx.tasks.image.yuv import YuvFrame
from trtx.tasks.maps import WHOLE_IMAGE, MapStage, resampled, taps
from trtx.tasks.results import Result, finite, npy

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver


@dataclass(frozen=True, eq=False)
class DepthMap(Result):
    """`depth` is [height, width] in float32. `kind` is inverse (nearer is larger), relative or metric."""

    depth: np.ndarray
    kind: str
    outputs: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    def _json(self) -> dict[str, Any]:
        low, high = finite(np.array([self.depth.min(), self.depth.max()]))
        values = base64.b64encode(self.depth.astype("<f4").tobytes()).decode()
        size = list(self.depth.shape)
        return {"depth": {"kind": self.kind, "size": size, "min": low, "max": high, "float32": values}}

    def _lines(self) -> list[str]:
        return [f"{self.kind} depth from {self.depth.min():.4g} to {self.depth.max():.4g}"]

    def _backdrop(self, frame: np.ndarray | YuvFrame) -> np.ndarray:
        """Colours the map over its own range, with the nearest pixels brightest."""
        nearness = np.nan_to_num(self.depth if self.kind == "inverse" else -self.depth, posinf=0, neginf=0)
        levels = (nearness - nearness.min()) * (255 / (np.ptp(nearness) or 1))
        return cv2.applyColorMap(np.rint(levels).astype(np.uint8), cv2.COLORMAP_INFERNO)

    def _data(self) -> tuple[str, bytes]:
        return ".npy", npy(self.depth)


class Depth(Task):
    outputs = 1
    resizes = WHOLE_IMAGE
    metric_options = ("depth_scale",)
    default_size = 518

    def check(self, head: Head) -> None:
        shape = head.shapes[0]
        if len(shape) != 3 and (len(shape) != 4 or shape[1] != 1):
            raise MisfitError("a first output of [batch,height,width] or [batch,1,height,width]")

    def postprocess(
        self, outputs: Sequence[np.ndarray], manifest: Manifest, placement: Placement, settings: Postprocess
    ) -> DepthMap:
        plane = outputs[0].reshape(outputs[0].shape[-2:])
        down, across = (taps(placement, axis, plane.shape[axis], cubic=True) for axis in (0, 1))
        return DepthMap(resampled(plane, down, across), settings.depth)

    def gpu_stage(
        self, driver: Driver, manifest: Manifest, outputs: Sequence[DeviceOutput], network: tuple[int, ...]
    ) -> GpuStage:
        kind = manifest.postprocess.depth
        return MapStage(driver, "depth", outputs[0], network, lambda x: DepthMap(x, kind), np.dtype("f4"))

    def metric(self, manifest: Manifest, images: Path, annotations: Path | None, **options: Any) -> Metric:
        from trtx.tasks.metrics.depth_error import DepthError

        return DepthError(manifest, images, annotations, **options)
