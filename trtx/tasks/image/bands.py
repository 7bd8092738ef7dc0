"""Decodes an image for a model of two, or of four or more, channels: its bands, as Ultralytics reads them."""

import io
from typing import Any

import cv2
import numpy as np

from trtx.errors import TrtxError, lack_of_memory
from trtx.tasks.image import bit_depth, decoding, orientation

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAX_SAMPLES = 4 * decoding.MAX_PIXELS
_RGB = 2  # a TIFF's photometric interpretation


def decode(data: bytes, channels: int, place: object) -> np.ndarray:
    """Gives the file's pixels as [height, width, channels]. RGB and a fourth band come as BGRA."""
    samples = _from_tiff(data, channels, place) if data.startswith(_TIFF) else _other(data, channels, place)
    # Ultralytics trains on the high byte, whatever range the samples use.
    return (
        (samples >> 8).astype(np.uint8) if samples.dtype == np.uint16 else bit_depth.to_uint8(samples, place)
    )


def check_count(found: int, channels: int, place: object = None) -> None:
    """Refuses an image whose channels are not as many as the model's."""
    if found != channels:
        raise TrtxError(
            f"the image has {found} channel{'s' * (found != 1)}, and the model takes {channels}",
            f"give a TIFF of {channels} pages or bands; in Python, also uint8 [height, width, {channels}]",
            "or give a tensor: an .npy file, or `infer` in Python",
            place=place,
        )


def _other(data: bytes, channels: int, place: object) -> np.ndarray:
    with decoding.open_header(io.BytesIO(data), place) as header:
        decoding.check_size(header.width * header.height, place)
        decoding.check_single(header, place)
        check_count(3 if header.mode in ("P", "CMYK") else len(header.getbands()), channels, place)
    samples = _from_opencv(data, [0], 4, place)[0]
    return samples if channels == 4 else samples[..., [0, 3]]  # OpenCV spreads grey over three channels


def _from_tiff(data: bytes, channels: int, place: object) -> np.ndarray:
    import tifffile  # only these models need it

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as tiff:
            # Bits 0 and 2 mark a smaller copy and a mask, which belong to another page.
            pages: list[Any] = [page for page in tiff.pages if not page.aspage().subfiletype & 0b101]
            first = pages[0]
            if len(pages) > 1 and (first.samplesperpixel > 1 or any(x.shape != first.shape for x in pages)):
                raise TrtxError(
                    "is a TIFF of several pages, which are not all grey and of one size",
                    "save one page of all the bands, or one grey page for each",
                    place=place,
                )
            check_count(len(pages) * first.samplesperpixel, channels, place)
            if first.imagelength * first.imagewidth * max(channels, 4) > _MAX_SAMPLES:
                raise TrtxError(
                    f"the image is too large: {channels} bands of {first.imagewidth}x{first.imagelength}",
                    "scale it down, or tile it",
                    place=place,
                )
            if any(
                sum(x) > len(data) for p in pages for x in zip(p.dataoffsets, p.databytecounts, strict=True)
            ):
                raise decoding.damaged(place)
            if len(pages) > 1:
                return np.dstack(_from_opencv(data, [page.index for page in pages], 1, place))
            if first.photometric == _RGB and channels == 4 and first.axes == "YXS":
                return _from_opencv(data, [first.index], 4, place)[0]
            return _from_tifffile(first, place)
    except TrtxError:
        raise
    except Exception as error:  # tifffile and its codecs raise many kinds
        raise lack_of_memory(error, place) or decoding.damaged(place) from error


def _from_tifffile(page: Any, place: object) -> np.ndarray:
    """Reads the layouts that OpenCV refuses or scrambles."""
    try:
        samples = np.moveaxis(page.asarray(), page.axes.index("S"), -1)
    except (ValueError, ImportError) as error:
        if "imagecodecs" not in str(error):
            raise
        raise TrtxError(
            f"its compression, {page.compression.name}, needs the imagecodecs package",
            "pip install imagecodecs; or save it uncompressed, or with Deflate",
            place=place,
        ) from error
    if page.photometric == _RGB and samples.shape[2] == 4:
        samples = samples[..., [2, 1, 0, 3]]
    return orientation.upright(samples, page.tags.valueof("Orientation", 1))


def _from_opencv(data: bytes, pages: list[int], samples: int, place: object) -> list[np.ndarray]:
    """Returns these pages, each of which must have that many samples to a pixel."""
    try:
        _, decoded = cv2.imdecodemulti(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error as error:
        raise lack_of_memory(error, place) or decoding.damaged(place) from error
    if len(decoded) <= pages[-1] or any(np.atleast_3d(decoded[page]).shape[2] != samples for page in pages):
        raise TrtxError(
            "cannot be decoded: it is damaged or cut short, or OpenCV lacks its compression",
            "copy it again, or save it as an uncompressed TIFF",
            place=place,
        )
    return [decoded[page] for page in pages]
