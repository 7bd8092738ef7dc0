"""Makes what a check feeds to an engine: the shipped photograph, or noise for a model that takes no image."""

from dataclasses import dataclass

import cv2
import numpy as np

from trtx.analysis.photograph import PHOTOGRAPH
from trtx.formats.manifest import Manifest
from trtx.graph import dims
from trtx.runtime.sizing import Sizing
from trtx.tasks.end2end import nearest_size
from trtx.tasks.image.frames import has_bands, read_image, with_channels
from trtx.tasks.image.placement import Placement, place
from trtx.tasks.image.preprocess import to_tensor


@dataclass(frozen=True)
class Sample:
    inputs: list[np.ndarray]  # a whole batch for each of the engine's inputs
    frame: np.ndarray | None = None  # the picture, which is last in the batch
    placement: Placement | None = None

    @property
    def source(self) -> str:
        """How `trtx probe` is given the same input, or noise where the photograph has too few channels."""
        return "noise:0" if self.frame is None or has_bands(self.frame.shape[2]) else str(PHOTOGRAPH)


def sample(manifest: Manifest, number: int) -> Sample:
    """Returns the first sample or the second, whose picture is mirrored."""
    ranges = [manifest.profiles[0][tensor.name] for tensor in manifest.inputs]
    if not manifest.end2end and (len(ranges) > 1 or not dims.is_image(ranges[0].max)):
        random = np.random.default_rng(number)
        return Sample([random.random((each.min[0], *each.opt[1:]), np.float32) for each in ranges])
    sizing = Sizing(manifest)
    frame = read_image(PHOTOGRAPH)[:, :: -1 if number else 1]
    if manifest.end2end:  # whose engine is given only the frame
        size = nearest_size(manifest, frame.shape[:2])
        batch_size, channels, height, width = manifest.image.min
        frame, placement = cv2.resize(frame, size[::-1]), place(size, (height, width), manifest.preprocess)
        tensor = to_tensor(frame, placement, manifest.preprocess, channels)
        return Sample([np.stack([tensor] * batch_size)], frame, placement)
    if manifest.preprocess.resize == "pad":  # which never scales
        frame = cv2.resize(frame, sizing.opt[::-1], interpolation=cv2.INTER_AREA)
    frame = np.ascontiguousarray(with_channels(frame, sizing.channels))
    placement = sizing.place((frame.shape[0], frame.shape[1]))
    # Blank images come first, so that a layer which reads the wrong one is caught.
    count = min(2, sizing.capacity(placement.network))
    batch = np.zeros(sizing.shape(count, placement.network), np.float32)
    batch[-1] = to_tensor(frame, placement, manifest.preprocess, sizing.channels)
    return Sample([batch], frame, placement)
