"""Reads tensors by name from an `.npz`, or a folder of `.npy` and `.tensor` files."""

from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from trtx.errors import TrtxError
from trtx.formats import tensorfile


def file_name(layer: str, suffix: str) -> str:
    """Names a layer's file. Characters that mean something in a path are escaped as in a URL: / is %2F."""
    return quote(layer, safe="") + suffix


def read(path: Path) -> dict[str, np.ndarray]:
    if path.is_dir():
        return _read_folder(path)
    if path.suffix.lower() in tensorfile.SUFFIXES:
        return {unquote(path.stem): tensorfile.read(path)}
    return tensorfile.read_archive(path)


def _read_folder(folder: Path) -> dict[str, np.ndarray]:
    found = {}
    for path in sorted(folder.glob("*")):
        # macOS leaves a `._NAME` beside each file that it copies to another file system.
        if path.suffix.lower() in tensorfile.SUFFIXES and not path.name.startswith("._"):
            if (name := unquote(path.stem)) in found:
                raise TrtxError(f"holds two files for {name}", "remove one of them", place=folder)
            found[name] = tensorfile.read(path)
    return found


def as_float32(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "fiub":
        raise TrtxError(f"{name} holds {array.dtype}, not real numbers", "save it as float32")
    with np.errstate(over="ignore"):
        return array.astype(np.float32, copy=False)
