"""Reads and writes tensorrtx's .wts format: a count line, then `name count hex...` for each tensor."""

import hashlib
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from trtx.errors import TrtxError
from trtx.formats.files import beside, locate, replacing
from trtx.weights import hexwords
from trtx.weights.metadata import Metadata, encode_sidecar, read_sidecar
from trtx.weights.reader import EXPORT_COMMAND, read_arrays

_BLOCK = 1 << 14  # values converted at a time


@dataclass(frozen=True, eq=False)
class Weights:
    path: Path
    arrays: dict[str, np.ndarray] = field(repr=False)  # flat, native float32, in the file's order
    facts: Metadata = field(default_factory=Metadata, repr=False)

    @cached_property
    def digest(self) -> str:
        """A hash of the names and values, whatever the text's dialect and the order of its entries."""
        return _digest(self.arrays)


def read(path: str | Path) -> Weights:
    """Read a .wts, with the metadata in its sidecar if it has one."""
    path = locate(path)
    if not os.path.exists(path):  # noqa: PTH110  Path.exists raises on a name that is too long
        raise TrtxError("no such weight file", f"make it with {EXPORT_COMMAND}", place=path)
    bare = Weights(path, read_arrays(path))
    if not beside(path).exists():
        return bare
    weights = Weights(path, bare.arrays, read_sidecar(beside(path), bare.digest))
    vars(weights)["digest"] = bare.digest  # fills the cached property
    _check_shapes(weights.arrays, weights.facts, beside(path))
    return weights


def write(path: str | Path, arrays: Mapping[str, np.ndarray], facts: Metadata | None = None) -> None:
    """Write arrays of any shape and real type. `facts` go in the sidecar, or else an old one is removed."""
    path = locate(path)
    if not arrays:
        raise TrtxError("there are no tensors to write", "a .wts needs at least one", place=path)
    for name in arrays:
        if name.split() != [name] or not name.isprintable():
            raise TrtxError(
                f"a .wts cannot hold the tensor name {name!r}",
                "rename it: names are printable and have no spaces",
                place=path,
            )
    if facts is not None:
        _check_shapes(arrays, facts, path)
    with replacing(*([path] if facts is None else [path, beside(path)])) as files:
        file = files[0]
        file.write(b"%d\n" % len(arrays))
        sent = 0
        for name, array in arrays.items():
            file.write(f"{name} {array.size}".encode())
            for block in _blocks(array):
                file.write(b" ")
                file.write(hexwords.encode(block))
            file.write(b"\n")
            sent = _send_to_disk(file, sent)
        if facts is not None:
            files[1].write(encode_sidecar(facts, _digest(arrays)))
    if facts is None and beside(path).is_file():
        beside(path).unlink()


def _send_to_disk(file: BinaryIO, start: int) -> int:
    """Have the disk work while we encode, rather than during the final sync. Returns the next start."""
    end = file.tell()
    if end - start < 4 << 20 or not hasattr(os, "posix_fadvise"):
        return start
    os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)
    return end


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    flat = array.reshape(-1)
    for start in range(0, flat.size, _BLOCK):
        yield np.ascontiguousarray(flat[start : start + _BLOCK], "<f4")


def _digest(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha1(usedforsecurity=False)  # SHA-256 would take longer than the parsing
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name} {array.size}\n".encode())
        for block in _blocks(array):
            digest.update(block.data)
    return digest.hexdigest()


def _check_shapes(arrays: Mapping[str, np.ndarray], facts: Metadata, place: Path) -> None:
    for name, shape in facts.shapes.items():
        if name in arrays and math.prod(shape) != arrays[name].size:
            raise TrtxError(
                f"{name} is given the shape {list(shape)}, but has {arrays[name].size:,} values",
                "correct the shape, or export the checkpoint again",
                place=place,
            )
