"""Writing files so that a kill, a full disk or a mistyped name loses nothing, and where caches live."""

import codecs
import hashlib
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import platformdirs

from trtx.errors import TrtxError


@contextmanager
def replacing(*paths: Path) -> Iterator[list[BinaryIO]]:
    """Open a draft of each path. Once every draft is whole on disk, they replace the paths in order."""
    drafts = [path.parent / f".{path.name[:48]}.{secrets.token_hex(4)}.partial" for path in paths]
    with refusing(paths[0]), ExitStack() as cleanup:
        with ExitStack() as opened:
            files: list[BinaryIO] = []
            for path, draft in zip(paths, drafts, strict=True):
                check_writable(path)
                path.parent.mkdir(parents=True, exist_ok=True)
                files.append(opened.enter_context(draft.open("wb")))
                cleanup.callback(draft.unlink, missing_ok=True)
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        for path, draft in zip(paths, drafts, strict=True):
            draft.replace(path)


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write into a message."""
    try:
        yield
    except OSError as error:
        raise TrtxError(
            f"cannot be written: {error.strerror or error}",
            "choose a writable folder with enough free space",
            place=path,
        ) from error


def check_writable(path: Path) -> None:
    """Refuses at once what `replacing` would refuse after long work."""
    try:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "a device or a pipe"
            raise TrtxError(f"is {kind}", "give the name of a file", place=path)
        folder = existing_parent(path)
    except OSError as error:
        raise TrtxError(f"cannot be written: {error.strerror}", "choose another path", place=path) from error
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise TrtxError(f"cannot be written in {folder}", "choose a writable folder", place=path)


def existing_parent(path: Path) -> Path:
    return next(parent for parent in path.absolute().parents if parent.exists())


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as (file,):
        file.write(data)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Writes all the files or none, and leaves no new folder behind if it fails."""
    new: set[Path] = set()
    try:
        for path in contents:
            check_writable(path)
            new |= {parent for parent in path.parents if not parent.exists()}
        with replacing(*contents) as drafts:
            for draft, data in zip(drafts, contents.values(), strict=True):
                draft.write(data)
    except BaseException:
        for folder in sorted(new, reverse=True):  # Triton refuses to start on a model's empty folder
            with suppress(OSError):
                folder.rmdir()
        raise


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """Open a user's file, turning the system's refusal into a message."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise TrtxError(f"cannot be read: {error.strerror}", "check the path", place=path) from error
    with file:
        yield file


def read_text(path: Path, limit: int) -> str:
    """Reads a user's UTF-8 text file of at most `limit` bytes."""
    with reading(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise TrtxError(f"is larger than the limit of {limit:,} bytes", "is it the right file?", place=path)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TrtxError("is not UTF-8 text", "check the path, or save it as UTF-8", place=path) from error


@dataclass(frozen=True)
class _Kind:
    """A kind of file that trtx writes, and how to know an earlier one."""

    name: str
    start: bytes  # a regular expression
    suffixes: tuple[str, ...] = ()  # that no other kind has, so that even a damaged file is known
    description: "_Kind | None" = None  # FILE.json, which is written with it

    def includes(self, path: Path) -> bool:
        if path.suffix.lower() in self.suffixes or self.describes(path):
            return True
        with reading(path) as file:
            start = file.read(_KNOWN_WITHIN).removeprefix(codecs.BOM_UTF8)
        return re.match(self.start, start, re.DOTALL) is not None

    def describes(self, path: Path) -> bool:
        """Whether this kind's description lies beside the file."""
        described = beside(path)
        return self.description is not None and is_file(described) and self.description.includes(described)


_KNOWN_WITHIN = 16 << 20  # bytes
_KINDS = {
    "engine": _Kind(
        "an engine",
        rb'[a-z]trt|.{8}\{"__metadata__".*"trtx_cpu_engine"',
        (".engine", ".plan", ".trt"),
        _Kind("an engine's manifest", rb'\s*\{.*"plan_sha256"'),
    ),
    "weight file": _Kind(
        "a .wts file",
        rb"\s*\d+\s*\n\S+ +\d+ +[0-9a-fA-F]{1,8}\s",
        (".wts",),
        _Kind("a .wts file's sidecar", rb'\s*\{.*"digest"'),
    ),
    "calibration": _Kind("a calibration file", rb'\s*\{.*"trtx_calibration"'),
    # Only in our own layout, since any other COCO file is likely to be someone's ground truth.
    "COCO file": _Kind(
        "a COCO file that trtx wrote",
        rb'\{"info": \{\}, "categories": [^\n]*\n"images": |\[\n(\{"id": 1, "image_id": |\])',
    ),
    "page": _Kind("a web page", rb"(?i)\s*<!doctype html", (".html", ".htm")),
    "library": _Kind("a shared library", rb"\x7fELF"),
    "source": _Kind("a source file that trtx wrote", rb"(//|#!/bin/sh\n#) Written by trtx\."),
    "tensor": _Kind("a tensor", rb"\x93NUMPY|\xe2\xe2\xcf\xfc"),
    "archive": _Kind("an archive of tensors", rb"PK\x03\x04.{26}[^\0]*\.npy"),
    "picture": _Kind("a picture", rb"\x89PNG|P5\s"),
}


def check_output(path: Path, sources: Iterable[Path], what: str, flag: str = "path") -> None:
    """Refuse an output that cannot be written, or would replace a source or another kind of file.

    `what` is a key of `_KINDS`. An earlier output of that kind may be replaced, and so may an empty file.
    """
    kind, sources = _KINDS[what], list(sources)
    written = {path: kind}
    check_writable(path)
    if kind.description:
        written[beside(path)] = kind.description
        check_writable(beside(path))
    for target, expected in written.items():
        if not is_file(target):
            continue
        if any(is_file(source) and target.samefile(source) for source in sources):
            cause = f"the {what} would overwrite its own source"
            raise TrtxError(cause, f"choose another {flag}", place=target)
        if target.stat().st_size and not expected.includes(target):
            cause = f"is in the way, and is not {expected.name}"
            raise TrtxError(cause, f"choose another {flag}, or move this file away", place=target)


def has_manifest(path: Path) -> bool:
    """Whether the file is an engine that trtx built."""
    return _KINDS["engine"].describes(path)


def locate(name: str | Path, folder: Path = Path()) -> Path:
    """Resolves a path as a user typed it. Unlike pathlib, it leaves an unknown `~name` as it is."""
    return folder / os.path.expanduser(name)  # noqa: PTH111


def is_file(path: Path) -> bool:
    """Tells whether this is a file. A name that is too long, or in a closed folder, is not one."""
    return os.path.isfile(path)  # noqa: PTH113


def beside(path: Path) -> Path:
    """Returns `FILE.json`, which describes `FILE`: a manifest, or a weight file's sidecar."""
    return path.with_name(path.name + ".json")


def cache_path(kind: str, *key: object, suffix: str) -> Path:
    """Names the cached file of this kind that depends on exactly the values in `key`."""
    root = Path(os.environ.get("TRTX_CACHE") or platformdirs.user_cache_dir("trtx"))
    return root / kind / (hashlib.sha256(repr(key).encode()).hexdigest()[:24] + suffix)
