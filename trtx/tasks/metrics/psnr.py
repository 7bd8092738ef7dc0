"""The peak signal-to-noise ratio of restored images, in decibels, averaged over images."""

from pathlib import Path

import numpy as np

from trtx.formats import finding
from trtx.tasks.image.frames import read_image
from trtx.tasks.metrics.pairing import check_same_size, paired
from trtx.tasks.restore import Restored

_LUMA = np.array([24.966, 128.553, 65.481], np.float32) / 255  # of BGR, in BT.601's limited range
_CEILING = 100  # for equal images, whose ratio is infinite


class Psnr:
    """`psnr` is of all the colours. `psnr_y` is of the luma, without a border as wide as the scale."""

    def __init__(self, images: Path, annotations: Path | None) -> None:
        self._truths = paired(images, annotations, finding.IMAGE_SUFFIXES, "clean images")
        self.paths = list(self._truths)
        self._scores: list[tuple[float, float]] = []

    def add(self, path: Path, size: tuple[int, ...] | None, result: Restored) -> None:
        truth = read_image(place := self._truths[path])
        scale = len(result.image) // size[0] if size else 1
        # Shrinking an image drops what is left over of its sides.
        height, width = (side - side % scale for side in truth.shape[:2])
        check_same_size((height, width), result.image.shape, place)
        errors = truth[:height, :width].astype(np.float32) - result.image
        border = scale if 1 < scale < min(height, width) / 2 else 0
        luma = errors[border : height - border, border : width - border] @ _LUMA
        self._scores.append((_decibels(errors), _decibels(luma)))

    def summary(self) -> dict[str, float | None]:
        return dict(zip(("psnr", "psnr_y"), np.mean(self._scores, 0).tolist(), strict=True))


def _decibels(errors: np.ndarray) -> float:
    noise = np.square(errors).mean(dtype=np.float64) / 255**2
    return float(-10 * np.log10(noise)) if noise else _CEILING
