"""What users name as input: files, folders, globs, cameras, streams and named tensors."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from trtx.errors import TrtxError
from trtx.formats import files, finding

_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+]+://)(?:[^/]*@)?(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_CAMERA = re.compile(r"/dev/(video\d+|v4l/.+)")


@dataclass(frozen=True, repr=False)
class Stream:
    """A URL, or a camera's device. As text it has no user name or password."""

    address: str

    @property
    def is_camera(self) -> bool:
        return not _URL.match(self.address)

    @property
    def stem(self) -> str:
        """For the names of files."""
        return re.sub(r"\W+", "-", str(self).split("://")[-1].removeprefix("/dev/")).strip("-") or "stream"

    def __repr__(self) -> str:
        return _URL.sub(r"\g<scheme>\g<rest>", self.address)


@dataclass(frozen=True)
class Named:
    """A file for each of a network's inputs."""

    paths: dict[str, Path]

    def __str__(self) -> str:
        return " ".join(f"{name}={path}" for name, path in self.paths.items())


Source: TypeAlias = Path | Stream | Named


def is_video(source: Source) -> bool:
    return isinstance(source, Stream) or (isinstance(source, Path) and finding.is_video(source))


def is_raw(source: Source) -> bool:
    """Whether it is fed to the network as it is."""
    if isinstance(source, Path):
        return finding.is_array(source)
    return isinstance(source, Named)


def gather(words: Iterable[str], outside: Path | None = None) -> tuple[list[Source], list[TrtxError]]:
    """The sources that a command line names, and an error for each word that names none.

    NAME=FILE words that follow one another are one source, until a name comes again.
    """
    found: list[Source] = []
    errors = []
    for word in words:
        name, _, file = word.partition("=")
        if stream := _stream(word):
            found.append(stream)
        elif not finding.is_tensor(Path(file)) or os.path.lexists(word) or any(finding.matches(Path(word))):
            try:
                found += finding.find(word, outside, anything=True)
            except TrtxError as error:
                errors.append(error)
        elif found and isinstance(found[-1], Named) and name not in found[-1].paths:
            found[-1].paths[name] = files.locate(file)
        else:
            found.append(Named({name: files.locate(file)}))
    return found, errors


def _stream(word: str) -> Stream | None:
    if url := _URL.match(word):
        return Stream(url["scheme"].lower() + word[url.end("scheme") :])
    device = f"/dev/video{word}" if word.isdigit() and not os.path.lexists(word) else word
    return Stream(device) if _CAMERA.fullmatch(device) else None
