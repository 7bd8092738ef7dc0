"""Finds the model in a checkpoint, with neither torch nor the code that trained it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtx.errors import TrtxError, lack_of_memory
from trtx.weights.containers import SAVE_STATE_DICT, read_container
from trtx.weights.unpickle import Record, StoredTensor

__all__ = ["Checkpoint", "Record", "StoredTensor", "damage_reported", "entries", "load"]

# Where trainers keep the weights, best first: the moving average is what they validate and publish.
_KEYS = ("ema", "state_dict_ema", "model_ema", "state_dict", "model", "model_state_dict", "module", "net")
# The child under which DataParallel and torch.compile keep the model that they wrap.
_WRAPPERS = ("module", "_orig_mod")
_MODULE_LIMIT = 100_000
_TENSOR_BUILDERS = ("torch._utils._rebuild", "torch._tensor._rebuild")


@dataclass(frozen=True, eq=False)
class Checkpoint:
    path: Path
    saved: Any  # everything in the file, as plain values, Records and Tensors
    key: str  # where in `saved` the weights are, such as "ema"; empty for the top
    model: Record | None  # the module tree; None for a state dict
    arrays: dict[str, np.ndarray]  # the state dict, in its shapes and stored types


def load(path: Path) -> Checkpoint:
    with damage_reported(path):
        saved = read_container(path)
        keys, found = _find_weights(saved, path)
        model = _unwrap(found) if _is_module(found) else None
        state = entries(found) if model is None else _state_dict(model)
        arrays = {}
        for name, value in _without_wrappers(state).items():
            if isinstance(value, Record):
                raise TrtxError(f"{name} is not a plain dense tensor", SAVE_STATE_DICT, place=path)
            try:
                arrays[name] = value.numpy()
            except ValueError as error:
                raise TrtxError(f"{name} cannot be read: {error}", SAVE_STATE_DICT, place=path) from error
    if not arrays:
        raise TrtxError("holds no tensors", SAVE_STATE_DICT, place=path)
    return Checkpoint(path, saved, ".".join(keys), model, arrays)


@contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    """Report any exception as damage to the file, since a broken pickle can put any value anywhere."""
    try:
        yield
    except TrtxError:
        raise
    except Exception as error:
        raise lack_of_memory(error, path) or TrtxError(
            f"is damaged or truncated: {str(error)[:200] or type(error).__name__}",
            "download or copy the checkpoint again",
            place=path,
        ) from error


def entries(value: Any) -> dict[Any, Any]:
    """Return the contents of a dictionary or of an object, such as a Namespace, and otherwise nothing."""
    if isinstance(value, Record):
        return value.items or value.attributes
    return value if isinstance(value, dict) else {}


def _is_module(value: Any) -> bool:
    return isinstance(value, Record) and "_modules" in value.attributes


def _is_tensor(value: Any) -> bool:
    """Say whether a value is a tensor. Sparse and quantised ones count, so that none is dropped unseen."""
    if isinstance(value, Record):
        return value.class_name.startswith(_TENSOR_BUILDERS)
    return isinstance(value, StoredTensor)


def _tensor_count(value: Any) -> int:
    return sum(map(_is_tensor, entries(value).values()))


def _find_weights(value: Any, path: Path, keys: tuple[str, ...] = ()) -> tuple[tuple[str, ...], Any]:
    """Return the keys that lead to the module or state dict to export, and that object or None."""
    if _is_module(value):
        return keys, value
    contents = entries(value)
    for key in _KEYS:
        if key in contents and len(keys) < 4:
            inner_keys, inner = _find_weights(contents[key], path, (*keys, key))
            if inner is not None:
                return inner_keys, inner
    own = _tensor_count(value)
    others = [key for key, inner in contents.items() if _is_module(inner) or _tensor_count(inner) > own]
    if len(others) > 1:
        raise TrtxError(
            f"holds several models: {', '.join(map(str, others[:8]))}",
            f"save the one you want: torch.save(checkpoint[{others[0]!r}], FILE)",
            place=path,
        )
    if others:
        return (*keys, str(others[0])), contents[others[0]]
    return keys, value if own else None


def _unwrap(module: Record) -> Record:
    for name in _WRAPPERS:
        if list(module.children) == [name] and not module.attributes.get("_parameters"):
            return _unwrap(module.children[name])
    return module


def _state_dict(model: Record) -> dict[str, Any]:
    """Return what Module.state_dict would: shared modules under each name, and only persistent buffers."""
    state = {}
    pending = [("", model)]
    for _ in range(_MODULE_LIMIT):
        prefix, module = pending.pop()
        transient = module.attributes.get("_non_persistent_buffers_set", ())
        for group in ("_parameters", "_buffers"):
            for name, value in entries(module.attributes.get(group)).items():
                if name not in transient:
                    state[prefix + name] = value
        pending += [(f"{prefix}{name}.", child) for name, child in reversed(module.children.items())]
        if not pending:
            return state
        if len(prefix) > 4096:
            raise ValueError("a module contains itself")
    raise ValueError(f"it has more than the limit of {_MODULE_LIMIT:,} modules")


def _without_wrappers(state: dict[Any, Any]) -> dict[str, Any]:
    # n_averaged is the counter that torch's AveragedModel keeps beside `module`.
    tensors = {str(key): value for key, value in state.items() if _is_tensor(value) and key != "n_averaged"}
    # A part of a model can be compiled alone, so _orig_mod turns up at any depth.
    names = [".".join(part for part in name.split(".") if part != "_orig_mod") for name in tensors]
    while names and all(name.startswith("module.") for name in names):
        names = [name.removeprefix("module.") for name in names]
    # Where the wrappers are all that tells two tensors apart, they stay.
    return dict(zip(names, tensors.values(), strict=True)) if len(set(names)) == len(names) else tensors
