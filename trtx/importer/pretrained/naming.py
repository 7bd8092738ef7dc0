"""Reads `hf:OWNER/NAME`, `timm:NAME` and a saved model's folder. It imports neither library."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trtx.errors import TrtxError
from trtx.formats import files, finding

_PART = r"\w[\w.-]*"
_FORMS = {
    "hf": (rf"(?:https://huggingface\.co/)?({_PART}(?:/{_PART})?)/?", "hf:facebook/dinov2-small"),
    "timm": (rf"(?:timm/)?({_PART})", "timm:resnet18.a1_in1k"),
}
_UNPREFIXED = re.compile(rf"(?:https://huggingface\.co/|hf[-_]hub:)?({_PART})/({_PART})/?", re.ASCII)


@dataclass(frozen=True)
class Name:
    kind: Literal["hf", "timm", "folder"]
    location: str  # as the library takes it

    def __str__(self) -> str:
        return self.location if self.kind == "folder" else f"{self.kind}:{self.location}"

    @property
    def path(self) -> Path:
        """The folder, or where the model would be if it were saved in the working folder."""
        return Path(self.location if self.kind == "folder" else self.location.rpartition("/")[2])

    @property
    def weight_file(self) -> Path:
        """A folder's largest file of weights. A published model has only its name."""
        found = [x for x in self.path.glob("*") if x.suffix in (".safetensors", ".bin") and files.is_file(x)]
        return max(found, key=os.path.getsize) if found and self.kind == "folder" else Path(str(self))


def parse(given: object) -> Name | None:
    """Return the pretrained model that `given` names, or None if it is another kind of model."""
    if not isinstance(given, str | Path):
        return None
    prefix, colon, rest = str(given).partition(":")
    if colon and (kind := prefix.strip().lower()) in _FORMS:
        pattern, example = _FORMS[kind]
        if not (match := re.fullmatch(pattern, rest.strip(), re.ASCII)):
            raise TrtxError("is not a model's name", f"write it as in {example}", place=given)
        return Name("hf" if kind == "hf" else "timm", match[1])
    path = files.locate(given)
    folder = path.parent if path.name == "config.json" else path
    if not str(given) or not files.is_file(folder / "config.json"):
        return None
    return Name("folder", str(folder.resolve() if folder.name in ("", "..") else folder))


def without_prefix(given: str | Path) -> Name | None:
    """Return the model that a Hub address or `OWNER/NAME` would be, unless it looks like a mistyped path."""
    if not (match := _UNPREFIXED.fullmatch(str(given))):
        return None
    owner, name = match.groups()
    in_folder = owner in ("configs", "netdefs") or os.path.isdir(owner)  # noqa: PTH112
    is_path = in_folder or Path(name).suffix.lower() in finding.MODEL_SUFFIXES
    return None if is_path else Name("hf", f"{owner}/{name}")
