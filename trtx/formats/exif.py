"""What a photograph's EXIF data says of how to show it."""

import struct

from PIL import ExifTags, Image


def orientation(header: Image.Image) -> object:
    """Reads EXIF alone, as browsers do, where `getexif` would also obey XMP. Broken EXIF gives None."""
    exif = Image.Exif()
    try:
        exif.load(header.info.get("exif", b""))
        return exif.get(ExifTags.Base.Orientation, 1)
    except (OSError, SyntaxError, ValueError, struct.error):
        return None
