"""What users hand over as an image, as bytes on the host or the GPU: BGR, YUV, or a model's own bands."""

import io
import operator
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.manifest import Manifest
from trtx.graph import dims
from trtx.tasks.image import bands, decoding
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.yuv import YuvFrame

MAX_PIXELS = decoding.MAX_PIXELS

Frame: TypeAlias = np.ndarray | DeviceFrame | YuvFrame


@dataclass(frozen=True)
class Moment:
    """Where a frame is in its video."""

    index: int  # from 0, counting those that a live source dropped
    seconds: float  # since the first frame
    rate: Fraction  # the video's nominal frames a second


def frame_channels(manifest: Manifest) -> int:
    """Returns how many channels this engine's frames have. A grey model takes colour, and converts it."""
    shape = manifest.image.max if manifest.end2end else manifest.profiles[0][manifest.inputs[0].name].max
    return shape[1] if dims.is_image(shape) and has_bands(shape[1]) else 3


def has_bands(channels: int) -> bool:
    """Returns whether a model of this many channels takes an image's bands as they are, and not colours."""
    return channels not in (1, 3)


def read_image(path: Path, channels: int = 3) -> np.ndarray:
    """Reads a file for a model of this many channels. Colour is made upright, and brought to 8 bits."""
    with files.reading(path) as file:
        if has_bands(channels):
            return bands.decode(file.read(), channels, path)
        return decoding.decode(file if file.seekable() else io.BytesIO(file.read()), path)


def decode_image(data: bytes, place: object = None, channels: int = 3) -> np.ndarray:
    if has_bands(channels):
        return bands.decode(data, channels, place)
    return decoding.decode(io.BytesIO(data), place)


def as_frame(image: Any, channels: int = 3) -> Frame:
    """Returns the image as a frame for a model of this many channels."""
    if isinstance(image, np.ndarray):
        if (
            image.shape[2:] == (3,) == (channels,)
            and image.dtype.char == "B"
            and 0 < image.size <= MAX_PIXELS
        ):
            return image  # the usual case, which a queue meets for every frame
        _check(image.shape, image.dtype, channels)
        if has_bands(channels) or image.shape[2:] == (3,):
            return image
        return image[..., :3] if image.shape[2:] == (4,) else _grey_as_colour(image)
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image), channels)
    if isinstance(image, bytes | bytearray | memoryview):
        return decode_image(bytes(image), "the encoded image", channels)
    if isinstance(image, DeviceFrame | YuvFrame):
        found = image.channels if isinstance(image, DeviceFrame) else 3
        bands.check_count(found, channels if has_bands(channels) else 3)
        return image
    if isinstance(image, Image.Image):
        if has_bands(channels):
            raise TrtxError(
                f"a PIL image does not say how its bands make the model's {channels} channels",
                _expected(channels),
            )
        return decoding.from_pillow(image, getattr(image, "filename", None) or "the PIL image")
    if hasattr(image, "__cuda_array_interface__"):
        return _on_device(image, channels)
    raise TrtxError(f"a {type(image).__name__} is not an image", _expected(channels))


def is_on_device(frame: Frame) -> bool:
    return frame.on_device if isinstance(frame, YuvFrame) else isinstance(frame, DeviceFrame)


def region(
    frame: np.ndarray | DeviceFrame, top: int, left: int, height: int, width: int
) -> np.ndarray | DeviceFrame:
    """Returns a view of a rectangle that lies inside the frame."""
    top, left, height, width = map(operator.index, (top, left, height, width))
    if not (0 <= top < top + height <= frame.shape[0] and 0 <= left < left + width <= frame.shape[1]):
        raise TrtxError(
            f"{width}x{height} pixels at ({left}, {top}) are no region of {frame.shape[1]}x{frame.shape[0]}"
        )
    if isinstance(frame, np.ndarray):
        return frame[top : top + height, left : left + width]
    pointer = frame.pointer + top * frame.strides[0] + left * frame.strides[1]
    return replace(frame, pointer=pointer, shape=(height, width))


def to_bgr(frame: np.ndarray | YuvFrame) -> np.ndarray:
    """Returns a picture to draw on: of many bands the first three, and of two the first, in grey."""
    if isinstance(frame, YuvFrame):
        return frame.to_bgr()
    return frame[..., :3] if frame.shape[2] >= 3 else _grey_as_colour(frame[..., 0])


def with_channels(picture: np.ndarray, channels: int) -> np.ndarray:
    """Returns a stand-in frame for a model of this many channels, by repeating the picture's colours."""
    return picture.take(np.arange(channels) % 3, axis=2) if has_bands(channels) else picture


def check_several(images: Any, remedy: str, channels: int = 3) -> None:
    """Refuses one image where several are due, since its rows or its letters would each pass for one."""
    shape = tuple(getattr(images, "shape", ()))
    # Grey images may come stacked as [count, height, width], if they are too wide to be colours.
    is_pixels = len(shape) == 2 or (len(shape) == 3 and (shape[2] <= 4 or shape[2] == channels))
    if is_pixels or isinstance(images, str | bytes | bytearray | memoryview | os.PathLike | Image.Image):
        raise TrtxError("one image was given where several are expected", f"put it in a list, or {remedy}")
    if not isinstance(images, Iterable) and not hasattr(images, "__getitem__"):
        raise TrtxError(f"a {type(images).__name__} is not a list of images", f"give a list, or {remedy}")


def _grey_as_colour(grey: np.ndarray) -> np.ndarray:
    return np.broadcast_to(grey.reshape(*grey.shape[:2], 1), (*grey.shape[:2], 3))


def _on_device(image: Any, channels: int) -> DeviceFrame:
    interface = image.__cuda_array_interface__
    _check(tuple(interface["shape"]), np.dtype(interface["typestr"]), channels)
    frame = DeviceFrame.of(image)
    if has_bands(channels) or frame.channels == 3:
        return frame
    return replace(frame, strides=(*frame.strides[:2], frame.strides[2] * (frame.channels > 1)), channels=3)


def _check(shape: tuple[int, ...], dtype: np.dtype, channels: int) -> None:
    fits = has_bands(channels) or shape[2:] in ((), (1,), (3,), (4,))
    if dtype != np.uint8 or len(shape) not in (2, 3) or not fits or 0 in shape:
        raise TrtxError(
            f"a {dtype} array of {list(shape)} is not an image", "`infer` takes tensors", _expected(channels)
        )
    if has_bands(channels):
        bands.check_count((*shape, 1)[2], channels)
    decoding.check_size(shape[0] * shape[1], None)


def _expected(channels: int) -> str:
    layout = f"{channels}]" if has_bands(channels) else "3] in BGR order"
    return f"give a path, a file's bytes, or uint8 pixels as [height, width, {layout}"
