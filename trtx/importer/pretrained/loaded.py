"""What either library's loader hands to the import, and how their failures become messages."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from trtx.errors import TrtxError, lack_of_memory
from trtx.importer.output import printable


@dataclass(frozen=True)
class Shipped:
    """A shipped netdef, with the params and the weights that make it one model."""

    netdef: str
    params: Mapping[str, Any]
    weights: Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class Loaded:
    module: torch.nn.Module  # takes images, and returns the engine's outputs by name
    shape: tuple[int, int, int]  # the channels, height and width that the model is published for
    settings: Mapping[str, Any]  # the config's keys
    shipped: Shipped | None = None  # without one, the module is traced


def library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise TrtxError(f"this needs {name}: {error}", "pip install 'trtx[hub]'") from error


@contextmanager
def explaining(cause: str, remedy: str) -> Iterator[None]:
    """Turn a failure inside either library, which raise errors of many types, into a message."""
    try:
        yield
    except TrtxError:
        raise
    except Exception as error:
        reason = printable(" ".join(str(error).split())[:400]) or type(error).__name__
        raise lack_of_memory(error) or TrtxError(cause, reason, remedy) from error
