"""One tensor in a file, NumPy's `.npy` or tensorRT_Pro's `.tensor`, or several in an `.npz`.

A `.tensor` is little-endian: uint32 magic, rank and type, a uint32 for each dimension, then the data.
"""

import math
import os
import struct
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from trtx.errors import TrtxError
from trtx.formats import files

SUFFIXES = (".npy", ".tensor")
MAGIC = 0xFCCFE2E2
MAX_RANK = 32
MAX_ARCHIVE_BYTES = 16 << 30  # once it is unpacked
_TYPES = tuple(np.dtype(code) for code in ("<f4", "<f2", "<i4", "u1"))  # by their number in the file
_BAD_ARRAY = (ValueError, OverflowError, SyntaxError, TokenError)
_BAD_ARCHIVE = (*_BAD_ARRAY, zipfile.BadZipFile, zlib.error, EOFError, MemoryError, OSError, RuntimeError)


def read(path: Path) -> np.ndarray:
    with files.reading(path) as file:
        if path.suffix.lower() != ".tensor":
            return _read_npy(path)
        magic, rank, kind = struct.unpack("<3I", file.read(12).ljust(12, b"\xff"))
        if magic != MAGIC:
            raise TrtxError("is not a .tensor file", f"one starts with the number {MAGIC:#X}", place=path)
        if rank > MAX_RANK or kind >= len(_TYPES):
            raise TrtxError(
                f"has rank {rank} and type {kind}",
                f"the rank may be up to {MAX_RANK}; types are 0 float32, 1 float16, 2 int32 and 3 uint8",
                place=path,
            )
        shape = struct.unpack(f"<{rank}I", file.read(4 * rank).ljust(4 * rank, b"\xff"))
        needed, held = (
            12 + 4 * rank + math.prod(shape) * _TYPES[kind].itemsize,
            os.fstat(file.fileno()).st_size,
        )
        if needed != held or math.prod(size or 1 for size in shape) >= 2**48:
            cause = f"has {held:,} bytes, and {_TYPES[kind].name} {list(shape)} needs {needed:,}"
            raise TrtxError(cause, "it is cut short or damaged; save it again", place=path)
        return np.fromfile(file, _TYPES[kind]).reshape(shape)


def _read_npy(path: Path) -> np.ndarray:
    try:
        # Mapping it checks the declared size against the file's before anything is allocated.
        array = np.lib.format.open_memmap(path, "r")
    except _BAD_ARRAY as error:
        raise TrtxError(
            f"is not a readable .npy file: {error}", "save it with numpy.save", place=path
        ) from error
    check_real(array, path)
    return np.array(array)


def check_real(array: np.ndarray, place: object) -> None:
    if array.dtype.kind not in "fiub":
        raise TrtxError(f"holds {array.dtype}, not real numbers", "save it as float32", place=place)


def read_archive(path: Path) -> dict[str, np.ndarray]:
    remedy = "save the arrays with numpy.savez"
    with files.reading(path) as file:
        try:
            with zipfile.ZipFile(file) as packed, np.lib.npyio.NpzFile(file) as stored:
                if sum(entry.file_size for entry in packed.infolist()) > MAX_ARCHIVE_BYTES:
                    raise TrtxError(
                        f"unpacks to over {MAX_ARCHIVE_BYTES >> 30} GiB", "save fewer arrays", place=path
                    )
                found = {name: stored[name] for name in stored.files}
        except _BAD_ARCHIVE as error:
            raise TrtxError(f"is not a readable .npz file: {error}", remedy, place=path) from error
    if not all(isinstance(array, np.ndarray) for array in found.values()):
        raise TrtxError("is not an .npz file", remedy, place=path)
    return found


def write(path: Path, array: np.ndarray) -> None:
    dtype = array.dtype.newbyteorder("<")
    if path.suffix.lower() == ".tensor" and dtype not in _TYPES:
        raise TrtxError(f"cannot hold {array.dtype}", "use float32, float16, int32 or uint8", place=path)
    with files.replacing(path) as (file,):
        if path.suffix.lower() == ".tensor":
            file.write(
                struct.pack(f"<{3 + array.ndim}I", MAGIC, array.ndim, _TYPES.index(dtype), *array.shape)
            )
            file.write(array.astype(dtype, copy=False).tobytes())
        else:
            np.save(file, array, allow_pickle=False)
