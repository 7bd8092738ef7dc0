"""A frame to the network's input, on the CPU, with the libraries that the models were trained with."""

import cv2
import numpy as np
from PIL import Image

from trtx.errors import TrtxError
from trtx.formats.manifest import Preprocess
from trtx.tasks.image.placement import Placement
from trtx.tasks.image.yuv import YuvFrame

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}  # as keys of `preprocess`
PILLOW_FILTERS = {"pil-bilinear": Image.Resampling.BILINEAR, "pil-bicubic": Image.Resampling.BICUBIC}


def to_tensor(
    frame: np.ndarray | YuvFrame, placement: Placement, preprocess: Preprocess, channels: int = 3
) -> np.ndarray:
    """Returns [channels, height, width] in float32. Only three channels are colours, which have an order."""
    if isinstance(frame, YuvFrame):
        frame = frame.to_bgr()
    canvas: np.ndarray = np.full((*placement.network, frame.shape[2]), preprocess.pad, np.uint8)
    (top, left), (height, width) = placement.corner, placement.size
    canvas[top : top + height, left : left + width] = _resized(frame, placement, preprocess)
    if channels == 1:
        canvas = cv2.cvtColor(canvas, cv2.COLOR_BGR2GRAY)[..., None]
    elif channels == 3 and preprocess.order == "rgb":
        canvas = canvas[..., ::-1]
    mean, deviation = statistics(preprocess, channels)
    return (
        canvas.transpose(2, 0, 1).astype(np.float32, order="C") / np.float32(preprocess.divide) - mean
    ) / deviation


def statistics(preprocess: Preprocess, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and the standard deviation, each [channels, 1, 1]."""
    for name, values in (("mean", preprocess.mean), ("std", preprocess.std)):
        if len(values) not in (1, channels):
            raise TrtxError(
                f"preprocess.{name} has {len(values)} values, and the model takes {channels} channels",
                "build it with one value, or one for each channel",
            )
    shape = (channels, 1, 1)
    return np.resize(np.array(preprocess.mean, np.float32), shape), np.resize(
        np.array(preprocess.std, np.float32), shape
    )


def _resized(frame: np.ndarray, placement: Placement, preprocess: Preprocess) -> np.ndarray:
    (top, left), (height, width) = placement.origin, placement.window
    if preprocess.interpolation == "linear":
        window = np.ascontiguousarray(frame[int(top) : int(top + height), int(left) : int(left + width)])
        if preprocess.resize == "pad":
            beyond = [(0, side - has) for side, has in zip(placement.size, window.shape, strict=False)]
            return np.pad(window, [*beyond, (0, 0)], "edge")
        return cv2.resize(window, placement.size[::-1], interpolation=cv2.INTER_LINEAR)
    if frame.ndim == 3 and frame.shape[2] != 3:  # Pillow would take a band for alpha
        return np.dstack([_resized(band, placement, preprocess) for band in np.moveaxis(frame, 2, 0)])
    rows, columns = placement.size
    kind, picture = PILLOW_FILTERS[preprocess.interpolation], Image.fromarray(np.ascontiguousarray(frame))
    right, bottom = min(left + width, picture.width), min(top + height, picture.height)
    # Across, then down. Each pass clips to bytes, and given both at once Pillow may swap them.
    picture = picture.resize((columns, picture.height), kind, (left, 0, right, picture.height))
    return np.asarray(picture.resize((columns, rows), kind, (0, top, columns, bottom)))
