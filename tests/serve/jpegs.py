"""JPEG files of each kind that the GPU's decoder must take, or leave to the CPU."""

import io

import cv2
import numpy as np
from PIL import ExifTags, Image


def encoded(mode="RGB", size=(203, 301), orientation=None, kind="JPEG", **options):
    """A smooth picture with no symmetry, which every way of upsampling chroma decodes alike."""
    coarse = np.random.default_rng(0).integers(0, 256, (7, 9, 3), np.uint8)
    picture = Image.fromarray(cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)).convert(mode)
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = orientation
    picture.save(file := io.BytesIO(), kind, quality=95, **options)
    return file.getvalue()


def flat(height, width):
    return cv2.imencode(".jpg", np.full((height, width, 3), (40, 120, 200), np.uint8))[1].tobytes()


def sampled(chroma):
    """With a subsampling that Pillow cannot write."""
    pixels = cv2.imdecode(np.frombuffer(encoded(), np.uint8), cv2.IMREAD_COLOR)
    factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{chroma}")
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor])[1].tobytes()


def sound():
    return {
        "444": encoded(subsampling=0),
        "422": encoded(subsampling=1),
        "420": encoded(subsampling=2),
        "grey": encoded("L"),
        "trailer": encoded() + b"a phone's video follows the picture",
        **{f"orientation{number}": encoded(orientation=number) for number in range(1, 9)},
    }


def for_the_cpu():
    return {
        "progressive": encoded(progressive=True),
        "cmyk": encoded("CMYK"),
        "png": encoded(kind="PNG"),
        "orientation0": encoded(orientation=0),
    }


def broken():
    whole, progressive = encoded(), encoded(progressive=True)
    middle = len(whole) // 2
    return {
        "cut": whole[:middle],
        "cut_progressive": progressive[: len(progressive) // 2],
        "piece_missing": whole[:middle] + whole[middle + 2000 :],
        "overwritten": whole[:middle] + np.random.default_rng(0).bytes(2000) + whole[middle + 2000 :],
        "hole": whole[:middle] + bytes(4096) + whole[middle + 4096 :],
        "empty": b"",
        "text": b"404 Not Found",
    }


def write(folder, contents):
    for name, data in contents.items():
        (folder / f"{name}.jpg").write_bytes(data)
    return [folder / f"{name}.jpg" for name in contents]
