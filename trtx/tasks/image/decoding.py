"""Turns an image file, or a PIL image, into upright 8-bit pixels."""

import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from trtx.errors import TrtxError, lack_of_memory
from trtx.tasks.image import bit_depth, jpeg

MAX_PIXELS = 160_000_000

_PILLOW_ERRORS = (OSError, SyntaxError, ValueError, EOFError, TypeError, RuntimeError, struct.error)
_DECODER_ERRORS = (*_PILLOW_ERRORS, cv2.error, MemoryError)
# For files that Pillow cannot open: an offset, the bytes that may be there, the cause and the remedy.
_UNREADABLE = (
    (
        8,
        (b"avif", b"avis"),
        "is an AVIF image that this Pillow cannot read",
        "install Pillow 11.3 or later, or save it again",
    ),
    (
        4,
        (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1"),
        "is a HEIC image, which trtx does not decode",
        "convert it to JPEG, as with `heif-convert IN.heic OUT.jpg` from libheif",
    ),
    (
        0,
        (b"\xff\x0a", b"\0\0\0\x0cJXL "),
        "is a JPEG XL image, which trtx does not decode",
        "convert it to JPEG, as with `djxl IN.jxl OUT.jpg` from libjxl",
    ),
    (
        0,
        (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
        "is a TIFF of a kind that trtx does not decode, such as float colour or many bands, or is cut short",
        "save it again as 8-bit or 16-bit RGB",
    ),
    (
        0,
        (b"\xff\xd8\xff",),
        "is a JPEG that is damaged or cut short, or has more than 8 bits",
        "copy it again, or save it as an 8-bit JPEG",
    ),
    (0, (b"\x89PNG",), "is a PNG that is damaged or cut short", "copy or save it again"),
)
_filters_lock = threading.RLock()  # the warning filters belong to the whole process


def decode(file: BinaryIO, place: object) -> np.ndarray:
    """Gives the file's pixels as [height, width, BGR]."""
    with open_header(file, place) as header:
        header_end = file.tell()
        check_size(header.width * header.height, place)
        with _decoding(header, place):
            check_single(header, place)
            if header.format in ("JPEG", "MPO"):
                file.seek(0)
                frame = jpeg.decode(file.read(), header, header_end)
            elif _suits_opencv(header):
                file.seek(0)
                frame = _from_opencv(file.read(), header, place)
            else:
                frame = np.ascontiguousarray(from_pillow(header, place))
    if frame is None:
        raise damaged(place)
    return frame


def from_pillow(image: Image.Image, place: object) -> np.ndarray:
    """Gives the image's pixels as [height, width, BGR]. Alpha is dropped."""
    check_size(image.width * image.height, place)
    if not image.width or not image.height:
        raise TrtxError(
            f"an image of {image.width}x{image.height} has no pixels", "check its crop", place=place
        )
    if _closed_unread(image):
        raise TrtxError("was closed before it was read", "load() it while it is open", place=place)
    with _decoding(image, place):
        image.load()
        image = ImageOps.exif_transpose(image) or image
        if image.mode.startswith(("I", "F")):  # `convert` would clip these
            return cv2.cvtColor(bit_depth.to_uint8(np.asarray(image), place), cv2.COLOR_GRAY2BGR)
        if through := {"La": "LA", "RGBa": "RGBA", "P": "RGBA"}.get(image.mode):
            image = image.convert(through)
        return np.asarray(image.convert("RGB"))[..., ::-1]


def check_size(pixels: int, place: object) -> None:
    if pixels > MAX_PIXELS:
        raise _too_large(place)


def _closed_unread(image: Any) -> bool:
    return bool(getattr(image, "tile", None)) and (image.fp is None or getattr(image.fp, "closed", False))


def open_header(file: BinaryIO, place: object) -> Image.Image:
    """Reads only the header, so that a video or an oversized picture is refused unread."""
    try:
        with _without_bomb_warning():
            return Image.open(file)
    except Image.DecompressionBombError as error:
        raise _too_large(place) from error
    except _PILLOW_ERRORS as error:
        file.seek(0)
        start = file.read(16)
        for offset, signatures, cause, remedy in _UNREADABLE:
            if start.startswith(signatures, offset):
                raise TrtxError(cause, remedy, place=place) from error
        raise TrtxError("is not an image", "use JPEG, PNG, BMP, TIFF, WebP or PNM", place=place) from error


@contextmanager
def _without_bomb_warning() -> Iterator[None]:
    """Silences Pillow's warning of a large image, since MAX_PIXELS is the limit here."""
    with _filters_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        yield


@contextmanager
def _decoding(image: Image.Image, place: object) -> Iterator[None]:
    """Turns a decoder's failure into a message."""
    # Pillow checks a TIFF's size again as it loads. Other images need not take turns at the lock.
    warns = image.format == "TIFF" and image.width * image.height > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
    try:
        with _without_bomb_warning() if warns else nullcontext():
            yield
    except _DECODER_ERRORS as error:
        raise lack_of_memory(error, place) or _undecodable(image, error, place) from error


def _undecodable(image: Image.Image, error: BaseException, place: object) -> TrtxError:
    if isinstance(error, cv2.error):
        return TrtxError(
            f"cannot be decoded at {image.width}x{image.height}", "scale it down, or tile it", place=place
        )
    if image.format == "TIFF" and (compression := image.info.get("compression", "raw")) != "raw":
        return TrtxError(
            f"cannot be decoded: it is damaged or cut short, or this Pillow lacks {compression}",
            "copy it again, or save it uncompressed",
            place=place,
        )
    return damaged(place)


def check_single(header: Any, place: object) -> None:
    """Refuses pages and animations, whose later pictures would be passed over."""
    if header.format not in ("TIFF", "GIF", "PNG", "WEBP", "AVIF") or not getattr(
        header, "is_animated", False
    ):
        return
    if header.format != "TIFF":
        raise TrtxError(
            "is an animation",
            "save each frame as an image, or make it a video, as with `ffmpeg -i IN.gif OUT.mkv`",
            place=place,
        )
    for page in ImageSequence.Iterator(header):
        # Bits 0 and 2 mark a smaller copy and a mask, which belong to another page.
        if page.tell() and not page.getexif().get(ExifTags.Base.NewSubfileType, 0) & 0b101:
            raise TrtxError(
                "is a TIFF of several pages",
                "save each as a file, as with `tiffsplit IN.tif` from libtiff",
                place=place,
            )
    header.seek(0)


def _suits_opencv(header: Any) -> bool:
    """OpenCV is faster, and keeps 16-bit colour. Elsewhere it ignores orientation or multiplies alpha in."""
    if header.format == "TIFF":
        tags = header.tag_v2
        return (
            header.mode in ("RGB", "RGBA")
            and tags[ExifTags.Base.BitsPerSample][0] == 16
            and tags.get(ExifTags.Base.PlanarConfiguration, 1) == 1
            and header.info["compression"] in ("raw", "packbits", "tiff_lzw", "tiff_adobe_deflate")
        )
    if header.format == "PPM":
        return header.mode != "F" and header.tile[0][0] != "ppm_plain"
    return header.format in ("PNG", "BMP")


def _from_opencv(data: bytes, header: Any, place: object) -> np.ndarray | None:
    frame = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if frame is None:
        return None
    decoder, _, _, arguments = header.tile[0]
    if decoder == "ppm" and arguments[-1] != 65535:  # the header states which value is white
        return bit_depth.rescale(frame, arguments[-1])
    return bit_depth.to_uint8(frame, place)


def damaged(place: object) -> TrtxError:
    return TrtxError("cannot be decoded: it is damaged or cut short", "copy or save it again", place=place)


def _too_large(place: object) -> TrtxError:
    return TrtxError(
        f"the image has more than {MAX_PIXELS:,} pixels", "scale it down, or tile it", place=place
    )
