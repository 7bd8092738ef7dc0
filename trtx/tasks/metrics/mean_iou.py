"""The mean IoU of semantic segmentation, over all the pixels of a data set."""

import io
import logging
from pathlib import Path

import numpy as np

from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.manifest import Manifest
from trtx.tasks.image import decoding
from trtx.tasks.metrics.pairing import check_same_size, paired
from trtx.tasks.semantic import ClassMap

log = logging.getLogger(__name__)

IGNORED = 255  # unless the model has such a class


class MeanIou:
    """With `reduce_labels`, 0 is unlabelled and the classes count from 1, as in ADE20K."""

    def __init__(
        self, manifest: Manifest, images: Path, annotations: Path | None, reduce_labels: bool = False
    ) -> None:
        self._truths = paired(images, annotations, (".png", ".tif", ".tiff", ".bmp", ".gif"), "class maps")
        self.paths = list(self._truths)
        self._classes, self._reduce = manifest.classes or 0, reduce_labels
        # Pixels of each class that are right, true and predicted.
        self._counts = np.zeros((3, self._classes), np.int64)
        self._ignored = np.zeros(self._classes, np.int64)  # the predictions where the truth is IGNORED
        self._one_less = 0  # predictions that are one below the truth

    def add(self, path: Path, size: tuple[int, ...] | None, result: ClassMap) -> None:
        stored, found = _read(place := self._truths[path]), result.classes
        check_same_size(stored.shape, found.shape, place)
        ignored = (stored == IGNORED) & (self._classes + self._reduce <= IGNORED)
        self._ignored += self._count(found[ignored])
        labelled = ~ignored & (stored != 0) if self._reduce else ~ignored
        truth, found = stored[labelled] - self._reduce, found[labelled]
        if (outside := truth[(truth < 0) | (truth >= self._classes)]).size:
            raise TrtxError(
                f"has class {outside[0] + self._reduce}, but the engine's are 0 to {self._classes - 1}",
                "" if self._reduce else "if 0 means unlabelled, as in ADE20K, add --reduce-labels",
                f"each pixel must hold its class's number, or {IGNORED} to be left out",
                place=place,
            )
        self._counts += [self._count(x) for x in (truth[truth == found], truth, found)]
        self._one_less += int(np.count_nonzero(truth - 1 == found))

    def _count(self, classes: np.ndarray) -> np.ndarray:
        return np.bincount(classes, minlength=self._classes)

    def summary(self) -> dict[str, float | None]:
        right, true, predicted = self._counts.copy()
        if self._classes == 2 and not true[1] and self._ignored.any():
            log.info("the masks are black and white, so %d is taken for class 1", IGNORED)
            right[1], true[1], predicted = self._ignored[1], self._ignored.sum(), predicted + self._ignored
        elif not self._reduce and self._classes > 2 and self._one_less > 2 * right.sum():
            log.warning("the masks seem to count their classes from 1; if so, add --reduce-labels")
        if not true.any():
            return {"miou": None, "pixel_accuracy": None}
        union = true + predicted - right
        iou = right[union > 0] / union[union > 0]
        return {"miou": float(iou.mean()), "pixel_accuracy": float(right.sum() / true.sum())}


def _read(path: Path) -> np.ndarray:
    """Returns the numbers that a picture stores, which in one with a palette are the indices."""
    with files.reading(path) as file, decoding.open_header(io.BytesIO(file.read()), path) as picture:
        decoding.check_size(picture.width * picture.height, path)
        try:
            stored = np.asarray(picture)
        except OSError as error:
            raise decoding.damaged(path) from error
    if stored.ndim == 3 and (stored.shape[2] == 2 or (stored[..., 1:3] == stored[..., :1]).all()):
        stored = stored[..., 0]
    if stored.ndim == 3 or (stored.dtype.kind == "f" and (stored % 1).any()):
        raise TrtxError(
            "holds colours or fractions, and not the classes' numbers",
            "save it in grey or with a palette, with each pixel's class as its value",
            place=path,
        )
    return stored.astype(np.int32)
