"""A depth model's absolute relative error, and the share of pixels within 25%, averaged over images."""

import math
from pathlib import Path

import cv2
import numpy as np

from trtx.errors import TrtxError
from trtx.formats import files, finding, tensorfile
from trtx.formats.manifest import Manifest
from trtx.tasks.depth import DepthMap
from trtx.tasks.image import decoding
from trtx.tasks.metrics.pairing import check_same_size, paired

_SCALES = "give --depth-scale the values in a metre: 1000 for millimetres, 256 for KITTI"


class DepthError:
    """`depth_scale` is how many of the ground truth's units make one of a metric model's."""

    def __init__(
        self, manifest: Manifest, images: Path, annotations: Path | None, depth_scale: float | None = None
    ) -> None:
        if depth_scale is not None and not 0 < depth_scale < math.inf:
            raise TrtxError(f"the depth scale cannot be {depth_scale}", _SCALES)
        self._truths = paired(images, annotations, (".png", ".npy", ".pfm", ".tif", ".tiff"), "depth maps")
        self.paths = list(self._truths)
        self._scale = depth_scale
        self._scores: list[tuple[float, float]] = []

    def add(self, path: Path, size: tuple[int, ...] | None, result: DepthMap) -> None:
        stored = _read(place := self._truths[path])
        check_same_size(stored.shape, result.depth.shape, place)
        if result.kind == "metric" and stored.dtype.kind != "f" and self._scale is None:
            raise TrtxError("holds whole numbers, whose unit is not known", _SCALES, place=place)
        if not np.isfinite(result.depth).all():
            raise TrtxError("its depth is not finite", "find the cause with `trtx probe`", place=path)
        if not (known := np.isfinite(stored) & (stored > 0)).any():
            return
        truth = stored[known].astype(np.float64) / (self._scale or 1)
        found = result.depth[known].astype(np.float64)
        # A fitted line may pass zero, so what it gives is kept within the true range.
        if result.kind == "inverse":
            found = 1 / np.maximum(_aligned(found, 1 / truth), 1 / truth.max())
        elif result.kind == "relative":
            found = np.maximum(_aligned(found, truth), truth.min())
        close = (found < 1.25 * truth) & (truth < 1.25 * found)
        self._scores.append((np.mean(np.abs(found - truth) / truth), close.mean()))

    def summary(self) -> dict[str, float | None]:
        means = np.mean(self._scores, 0).tolist() if self._scores else [None, None]
        return dict(zip(("abs_rel", "delta1"), means, strict=True))


def _aligned(values: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Returns the values with the scale and shift that bring them nearest the target, by least squares."""
    terms = np.column_stack([values, np.ones_like(values)])
    return terms @ np.linalg.lstsq(terms, target, rcond=None)[0]


def _read(path: Path) -> np.ndarray:
    stored: np.ndarray | None
    if finding.is_tensor(path):
        stored = tensorfile.read(path)
    else:
        with files.reading(path) as file:
            data = np.frombuffer(file.read(), np.uint8)
        stored = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if data.size else None
    if stored is None:
        raise decoding.damaged(path)
    if (stored := stored.squeeze()).ndim != 2:
        raise TrtxError(
            f"is {list(stored.shape)}, and not one depth for each pixel",
            "give the measurements, as a 16-bit PNG or as floats, and not a coloured picture of them",
            place=path,
        )
    return stored
