"""Frames as video decoders give them, in 8-bit NV12 or planar YUV, which the letterbox reads as they are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import cv2
import numpy as np

from trtx.errors import TrtxError
from trtx.tasks.image.decoding import check_size
from trtx.tasks.image.device import DeviceFrame
from trtx.tasks.image.orientation import steps, upright

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver, Stream

Plane: TypeAlias = np.ndarray | DeviceFrame

_LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}  # red, blue
_ONE = 1 << 10  # the fixed point of letterbox.cu's conversion, which is that of `cv2.transform`
_EXPECTED = "give uint8 planes: Y, U and V, or for NV12, Y and then UV as [height / 2, width / 2, 2]"


@dataclass(frozen=True, eq=False)
class YuvFrame:
    """Planes in 4:2:0, 4:2:2, 4:4:0 or 4:4:4, which their sizes tell apart. Rows may have any pitch.

    Each pixel takes the nearest chroma sample, as FFmpeg's and OpenCV's own conversions do.
    """

    planes: tuple[Plane, ...]  # Y, U and V; or Y and interleaved UV. All on the host, or all on the device
    matrix: str = "bt601"
    full_range: bool = False  # whether black is 0, as in JPEG, or 16, as in most video
    orientation: int = 1  # EXIF's number for how the planes are stored

    @classmethod
    def of(
        cls, *planes: Any, matrix: str = "bt601", full_range: bool = False, orientation: int = 1
    ) -> YuvFrame:
        """Makes a frame of NumPy or CUDA arrays, without copying them, and checks that they fit together."""
        frame = cls(tuple(map(_plane, planes)), matrix, full_range, orientation)
        if matrix not in _LUMA_WEIGHTS:
            raise TrtxError(f"{matrix!r} is not a colour matrix", f"choose from {', '.join(_LUMA_WEIGHTS)}")
        shapes = [(*x.shape, x.channels) if isinstance(x, DeviceFrame) else x.shape for x in frame.planes]
        if (
            [shape[2] for shape in shapes] not in ([1, 2], [1, 1, 1])
            or shapes[1] != shapes[-1]
            or any(shapes[1][axis] not in (shapes[0][axis], -(-shapes[0][axis] // 2)) for axis in (0, 1))
        ):
            raise TrtxError(f"planes of {[list(shape) for shape in shapes]} are not a YUV frame", _EXPECTED)
        if len({isinstance(plane, DeviceFrame) for plane in frame.planes}) > 1:
            raise TrtxError("some planes are on the host, and some on the GPU", "give them all in one place")
        check_size(frame.shape[0] * frame.shape[1], None)
        return frame

    @property
    def shape(self) -> tuple[int, int]:
        """The upright height and width."""
        height, width = self.planes[0].shape[:2]
        return (width, height) if steps(self.orientation)[0] else (height, width)

    @property
    def on_device(self) -> bool:
        return isinstance(self.planes[0], DeviceFrame)

    @property
    def subsampled(self) -> tuple[bool, bool]:
        """Whether the stored chroma has half the rows, and half the columns."""
        luma, chroma = self.planes[0].shape, self.planes[1].shape
        return chroma[0] < luma[0], chroma[1] < luma[1]

    def download(self, driver: Driver, stream: Stream) -> YuvFrame:
        """Returns the frame with its planes on the host."""
        planes = (x.download(driver, stream) if isinstance(x, DeviceFrame) else x for x in self.planes)
        return replace(self, planes=tuple(planes))

    def to_bgr(self) -> np.ndarray:
        """Converts a frame on the host to upright [height, width, BGR], exactly as the letterbox does."""
        luma, *chroma = (plane for plane in self.planes if isinstance(plane, np.ndarray))
        (height, width, _), (down, across) = luma.shape, self.subsampled
        size = chroma[0].shape[1] << across, chroma[0].shape[0] << down
        enlarged = [cv2.resize(x, size, interpolation=cv2.INTER_NEAREST)[:height, :width] for x in chroma]
        yuv = np.empty((height, width, 3), np.uint8)
        cv2.mixChannels([luma, *enlarged], [yuv], [0, 0, 1, 1, 2, 2])
        affine = _to_bgr(self.matrix, self.full_range)
        return np.ascontiguousarray(upright(cv2.transform(yuv, affine), self.orientation))


def from_bgr(picture: np.ndarray, matrix: str, full_range: bool) -> np.ndarray:
    """Converts [height, width, BGR] to [height, width, YUV]."""
    inverse = np.linalg.inv(np.vstack([_to_bgr(matrix, full_range), [0, 0, 0, 1]]))
    return cv2.transform(np.ascontiguousarray(picture), inverse[:3])


def _to_bgr(matrix: str, full_range: bool) -> np.ndarray:
    """Returns the affine map from YUV to BGR, as [3, 4]."""
    black, gain, blue_u, green_u, green_v, red_v = coefficients(matrix, full_range)
    weights = np.array([[gain, blue_u, 0], [gain, green_u, green_v], [gain, 0, red_v]])
    # The quarter makes halves round up, whether OpenCV computes this in integers or in floats.
    return np.column_stack([weights, 0.25 - weights @ [black, 128, 128]]) / _ONE


@cache
def coefficients(matrix: str, full_range: bool) -> tuple[int, ...]:
    """Returns black's Y, then in fixed point the weights of Y, U in blue, U and V in green, and V in red."""
    red, blue = _LUMA_WEIGHTS[matrix]
    black, luma, chroma = (0, 1.0, 1.0) if full_range else (16, 255 / 219, 255 / 224)
    blue_u, red_v, green = 2 * (1 - blue) * chroma, 2 * (1 - red) * chroma, 1 - red - blue
    weights = luma, blue_u, -blue_u * blue / green, -red_v * red / green, red_v
    return black, *(round(weight * _ONE) for weight in weights)


def _plane(array: Any) -> Plane:
    """Returns a plane as [rows, columns, samples]."""
    if isinstance(array, DeviceFrame):
        return array
    interface = getattr(array, "__cuda_array_interface__", None) or np.asarray(array).__array_interface__
    shape, dtype = interface["shape"], np.dtype(interface["typestr"])
    if dtype != np.uint8 or len(shape) not in (2, 3) or 0 in shape:
        raise TrtxError(f"a {dtype} array of {list(shape)} is not a plane of 8-bit YUV", _EXPECTED)
    return DeviceFrame.of(array) if hasattr(array, "__cuda_array_interface__") else np.atleast_3d(array)
