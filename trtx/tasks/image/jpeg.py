"""Decodes a JPEG to OpenCV's pixels, and notices the damage that OpenCV would decode as noise."""

import re

import cv2
import numpy as np
import simplejpeg
from PIL import Image

from trtx.formats import exif
from trtx.tasks.image.orientation import made_upright

# libjpeg's complaints that mean lost pixels. Its others are of quirks, which many sound cameras have.
_DAMAGE = re.compile("premature end|bad Huffman code|bad arithmetic code|instead of RST", re.IGNORECASE)
_HOLE = bytes(512)  # a disk's sector that was never written
_END_OF_IMAGE = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # any but a restart, which belongs in a scan


def decode(data: bytes, header: Image.Image, scan_start: int) -> np.ndarray | None:
    """Gives upright BGR pixels, or None if the file is damaged."""
    try:
        frame = simplejpeg.decode_jpeg(data, "BGR", fastdct=False, fastupsample=False, strict=True)
    except ValueError as complaint:
        if _DAMAGE.search(str(complaint)) or ("extraneous" in str(complaint) and _has_hole(data, scan_start)):
            return None
        if _stops_at_marker(data, scan_start):
            return None
    else:
        if header.mode != "CMYK" and (orientation := exif.orientation(header)) is not None:
            return made_upright(frame, orientation)
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


def _stops_at_marker(data: bytes, scan_start: int) -> bool:
    """Tells whether stray bytes end the scan early, which libjpeg's complaint of a bad marker would hide."""
    marker = _MARKER.search(data, scan_start)
    if not marker or marker[0] == _END_OF_IMAGE:
        return False
    try:
        simplejpeg.decode_jpeg(data[: marker.start()] + _END_OF_IMAGE, strict=True)
    except ValueError as complaint:
        return bool(_DAMAGE.search(str(complaint)))
    return False


def _has_hole(data: bytes, scan_start: int) -> bool:
    """Tells bytes that are left over after a hole from the padding that webcams put at the end."""
    return _HOLE in data[scan_start : data.find(_END_OF_IMAGE, scan_start)].rstrip(b"\0\xff")
