"""What users hand over as an image, as height x width x BGR bytes on the host or the GPU."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from trtx.errors import TrtxError
from trtx.formats import files
from trtx.tasks.image import decoding

MAX_PIXELS = decoding.MAX_PIXELS
_EXPECTED = "give a path, or uint8 pixels as [height, width, 3] in BGR order"


@dataclass(frozen=True)
class DeviceFrame:
    """Pixels that kernels can read where they are."""

    pointer: int
    shape: tuple[int, int]
    strides: tuple[int, ...]  # bytes between rows, pixels and colours
    stream: int | None  # to wait for, numbered as `__cuda_array_interface__` does
    owner: object


Frame: TypeAlias = np.ndarray | DeviceFrame


@dataclass(frozen=True)
class Moment:
    """Where a frame is in its video."""

    index: int  # from 0, counting those that a live source dropped
    seconds: float  # since the first frame
    rate: Fraction  # the video's nominal frames a second


def read_image(path: Path) -> np.ndarray:
    """The picture as a viewer shows it: rotated as its EXIF says, in 8-bit colour."""
    with files.reading(path) as file:
        return decoding.decode(file if file.seekable() else io.BytesIO(file.read()), path)


def decode_image(data: bytes, place: object = None) -> np.ndarray:
    return decoding.decode(io.BytesIO(data), place)


def as_frame(image: Any) -> Frame:
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    if not isinstance(image, np.ndarray):
        if isinstance(image, DeviceFrame):
            return image
        if isinstance(image, Image.Image):
            return decoding.from_pillow(image, getattr(image, "filename", None) or "the PIL image")
        if hasattr(image, "__cuda_array_interface__"):
            return _on_device(image)
        raise TrtxError(f"a {type(image).__name__} is not an image", _EXPECTED)
    _check(image.shape, image.dtype)
    if image.ndim == 3 and image.shape[2] >= 3:
        return image if image.shape[2] == 3 else image[..., :3]
    return np.broadcast_to(image.reshape(*image.shape[:2], 1), (*image.shape[:2], 3))


def check_several(images: Any, remedy: str) -> None:
    """Refuses one image where several are due, since its rows or its letters would each pass for one."""
    shape = tuple(getattr(images, "shape", ()))
    # Grey images may come stacked as [count, height, width], if they are too wide to be colours.
    is_pixels = len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
    if is_pixels or isinstance(images, str | bytes | os.PathLike | Image.Image):
        raise TrtxError("one image was given where several are expected", f"put it in a list, or {remedy}")
    if not isinstance(images, Iterable) and not hasattr(images, "__getitem__"):
        raise TrtxError(f"a {type(images).__name__} is not a list of images", f"give a list, or {remedy}")


def _on_device(image: Any) -> DeviceFrame:
    interface = image.__cuda_array_interface__
    shape = tuple(interface["shape"])
    _check(shape, np.dtype(interface["typestr"]))
    channels = shape[2] if len(shape) == 3 else 1
    strides = interface.get("strides") or (shape[1] * channels, channels, 1)
    strides = (*strides[:2], strides[2] if channels > 1 else 0)
    # PyTorch names no stream; its work is on the default one unless the caller chose another.
    return DeviceFrame(interface["data"][0], (shape[0], shape[1]), strides, interface.get("stream", 1), image)


def _check(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype != np.uint8 or len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,), (4,)) or 0 in shape:
        raise TrtxError(
            f"a {dtype} array of {list(shape)} is not an image", "`infer` takes tensors", _EXPECTED
        )
    decoding.check_size(shape[0] * shape[1], None)
