"""Reads the file layouts that checkpoints come in: torch.save's three, and safetensors."""

import json
import os
import struct
import tarfile
import zipfile
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors

from trtx.errors import TrtxError
from trtx.formats.files import reading
from trtx.weights.reader import LFS_POINTER
from trtx.weights.unpickle import BFLOAT16, Storage, StoredTensor, storage_dtype, unpickle

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_SAFETENSORS_TYPES = {
    "BF16": BFLOAT16,
    "BOOL": np.dtype("?"),
    "U8": np.dtype("u1"),
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
}
SAVE_STATE_DICT = "save the float model with torch.save(model.state_dict(), FILE)"


def read_container(path: Path) -> Any:
    """Return the saved object as plain values, Records and Tensors. The file's contents tell its layout."""
    with reading(path) as file:
        head = file.read(512)
        file.seek(0)
        if head.startswith(b"PK\x03\x04"):
            return _read_zip(path)
        if head[8:9] == b"{" and head[5:8] == bytes(3):
            return _read_safetensors(path, file)
        if head.startswith(b"\x80"):
            return _read_legacy(path, file)
        if head[257:262] == b"ustar":
            return _read_tar(path, file)
    if head.startswith(LFS_POINTER):
        raise TrtxError("is a Git LFS pointer, not the weights", "fetch them with `git lfs pull`", place=path)
    if head.partition(b"\n")[0].strip().isdigit():
        raise TrtxError("is a .wts file already", "give it to `trtx build CONFIG --weights FILE`", place=path)
    raise TrtxError(
        "is not a PyTorch or safetensors checkpoint" if head else "is empty",
        "give the .pt, .pth or .safetensors file that training saved",
        place=path,
    )


def _read_span(path: Path, start: int, size: int) -> bytes:
    with reading(path) as file:
        file.seek(start)
        return file.read(size)


def _read_zip(path: Path) -> Any:
    archive = zipfile.ZipFile(path)  # stays open for as long as a Storage refers to it
    names = archive.namelist()
    folder = next((name.removesuffix("data.pkl") for name in names if name.endswith("/data.pkl")), None)
    if folder is None:
        raise TrtxError("is a zip archive, but not a checkpoint", "unpack it first", place=path)
    if f"{folder}constants.pkl" in names:
        raise TrtxError("is a TorchScript program, not a checkpoint", SAVE_STATE_DICT, place=path)
    if f"{folder}byteorder" in names and archive.read(f"{folder}byteorder") != b"little":
        raise TrtxError("is big-endian", "load and save it with PyTorch on this machine", place=path)
    storages: dict[str, Storage] = {}

    def resolve(identity: tuple[Any, ...]) -> Storage:
        _, storage_class, key, *_ = identity
        read = partial(archive.read, f"{folder}data/{key}")
        return storages.setdefault(key, Storage(storage_dtype(storage_class), read))

    with archive.open(f"{folder}data.pkl") as file:
        return unpickle(file, resolve)


def _next_storage(path: Path, file: BinaryIO, dtype: np.dtype | None) -> Storage:
    """Step over an element count and that many elements, as both layouts before PyTorch 1.6 store them."""
    if dtype is None:
        raise TrtxError("holds quantised or complex tensors", SAVE_STATE_DICT, place=path)
    size = struct.unpack("<Q", file.read(8))[0] * dtype.itemsize
    start = file.tell()
    if start + size > os.fstat(file.fileno()).st_size:
        raise EOFError("it ends in the middle of a tensor")
    file.seek(start + size)
    return Storage(dtype, partial(_read_span, path, start, size))


def _read_legacy(path: Path, file: BinaryIO) -> Any:
    """Read five pickles (magic number, protocol, system, object, storage keys), and then the storages."""
    if unpickle(file) != _LEGACY_MAGIC:
        raise TrtxError("is a pickle, but not one that torch.save wrote", SAVE_STATE_DICT, place=path)
    unpickle(file)
    unpickle(file)
    storages: dict[str, Storage] = {}

    def resolve(identity: tuple[Any, ...]) -> Any:
        if identity[0] == "module":  # a class, with its source text
            return identity[1]
        _, storage_class, key, _, _, view = identity
        if view is not None:
            raise TrtxError("holds storage views, from before PyTorch 0.4", SAVE_STATE_DICT, place=path)
        return storages.setdefault(key, Storage(storage_dtype(storage_class), bytes))

    saved = unpickle(file, resolve)
    for key in unpickle(file):
        storages[key].read = _next_storage(path, file, storages[key].dtype).read
    return saved


def _read_tar(path: Path, file: BinaryIO) -> Any:
    """Read PyTorch 0.1's layout, which torchvision's first ResNets have, without extracting anything."""
    with tarfile.open(path, "r:") as archive:
        starts = {member.name: member.offset_data for member in archive}
    if not starts.keys() >= {"storages", "tensors", "pickle"}:
        raise TrtxError("is a tar archive, but not a checkpoint", "unpack it first", place=path)
    file.seek(starts["storages"])
    storages: dict[int, tuple[Storage, int]] = {}  # with the offset of a view
    for _ in range(unpickle(file)):
        key, _, storage_class = unpickle(file)
        storages[key] = _next_storage(path, file, storage_dtype(storage_class)), 0
    for key, whole, offset, _ in unpickle(file):
        storages[key] = storages[whole][0], offset
    file.seek(starts["tensors"])
    tensors: dict[int, StoredTensor] = {}
    for _ in range(unpickle(file)):
        key, storage_key, _ = unpickle(file)
        (rank,) = struct.unpack("<i4x", file.read(8))
        *numbers, offset = struct.unpack(f"<{2 * rank + 1}q", file.read(16 * rank + 8))
        storage, start = storages[storage_key]
        tensors[key] = StoredTensor(storage, start + offset, tuple(numbers[:rank]), tuple(numbers[rank:]))
    file.seek(starts["pickle"])
    return unpickle(file, lambda key: key[0] if isinstance(key, tuple) else tensors[int(key)])


def _read_safetensors(path: Path, file: BinaryIO) -> dict[str, StoredTensor]:
    # The library validates the file, but cannot give bfloat16 without torch, so the spans are read here.
    with safetensors.safe_open(path, "numpy") as validated:
        names = validated.keys()
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    tensors = {}
    for name in names:
        start, end = header[name]["data_offsets"]
        read = partial(_read_span, path, file.tell() + start, end - start)
        storage = Storage(_SAFETENSORS_TYPES.get(header[name]["dtype"]), read)
        tensors[name] = StoredTensor(storage, 0, tuple(header[name]["shape"]))
    return tensors
