"""Reads families.yaml, the table of transformers' classes that trtx imports."""

import pkgutil
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

from trtx.importer.pretrained.adapters import Adapter


@dataclass(frozen=True)
class Family:
    task: str
    adapter: type[Adapter]


FAMILIES = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())


def family_of(architecture: str) -> Family | None:
    for pattern, row in FAMILIES.items():
        if fnmatchcase(architecture, pattern):
            return Family(row["task"], pkgutil.resolve_name(f"{__package__}.{row['adapter']}"))
    return None
