"""Turns a probe's source into input tensors, and sizes the model to take them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trtx.analysis.probe import archive
from trtx.compiler import config, model
from trtx.compiler.model import Model
from trtx.errors import TrtxError
from trtx.formats import files, tensorfile
from trtx.graph import dims
from trtx.tasks.image.frames import as_frame
from trtx.tasks.image.placement import Placement, place
from trtx.tasks.image.preprocess import to_tensor


@dataclass(frozen=True)
class Feed:
    model: Model
    inputs: dict[str, np.ndarray]
    placement: Placement | None = None  # of an image


def feed(config_name: config.Source, source: Any, settings: Mapping[str, Any]) -> Feed:
    """Loads the model and its inputs. Tensors set the size and the batch, unless `settings` does."""
    given = {key: value for key, value in settings.items() if value is not None}
    bound = model.bound(config.load(config_name, given))
    if (
        isinstance(source, str)
        and source.partition(":")[0] in ("noise", "fill")
        and not files.is_file(Path(source))
    ):
        return Feed(bound, _generated(source, _shapes(bound)))
    where = source if isinstance(source, str | os.PathLike) else None
    tensors = _tensors(source)
    if tensors is None:
        return _preprocessed(bound, source)
    inputs = _by_input(tensors, list(_shapes(bound)), where)
    name, first = next(iter(inputs.items()))
    declared, implied = _shapes(bound)[name], dict[str, Any]()
    if first.size and first.ndim == len(declared):
        if first.ndim == 4 and first.shape[1] == declared[1] and first.shape[2:] != declared[2:]:
            implied["size"] = first.shape[2:]
        if first.shape not in bound.ranges[0][name] and len(first) != declared[0]:
            implied["batch"] = len(first)
    if implied.keys() - given.keys():
        bound = model.bound(config.load(config_name, implied | given))
    for name, allowed in bound.ranges[0].items():
        if inputs[name].shape not in allowed or len(inputs[name]) != len(first):
            raise TrtxError(
                f"{name} must be {allowed}, and this tensor is {list(inputs[name].shape)}",
                "a tensor is fed as it is: the batch comes first, then an image's channels",
                place=where,
            )
        if not np.isfinite(inputs[name]).all():
            raise TrtxError(f"{name} holds NaN or infinity", "check what made the tensor", place=where)
    return Feed(bound, inputs)


def _shapes(bound: Model) -> dict[str, tuple[int, ...]]:
    return {name: (allowed.min[0], *allowed.opt[1:]) for name, allowed in bound.ranges[0].items()}


def _generated(source: str, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    kind, _, number = source.partition(":")
    try:
        if kind == "noise":
            random = np.random.default_rng(int(number or 0))
            return {name: random.random(shape, np.float32) for name, shape in shapes.items()}
        if abs(float(number)) <= float(np.finfo(np.float32).max):
            return {name: np.full(shape, float(number), np.float32) for name, shape in shapes.items()}
    except ValueError:
        pass
    raise TrtxError(f"{source} is not a source", "write fill:VALUE or noise:SEED, as in fill:0.5 or noise:7")


def _tensors(source: Any) -> dict[str, np.ndarray] | None:
    """Returns a source's tensors, or None for an image. As for a predictor, a uint8 array is an image."""
    if isinstance(source, str | os.PathLike):
        path = files.locate(os.fspath(source))
        return archive.read(path) if path.suffix.lower() in (*tensorfile.SUFFIXES, ".npz") else None
    if isinstance(source, Mapping):
        return {name: as_array(value) for name, value in source.items()}
    if isinstance(source, torch.Tensor) or (isinstance(source, np.ndarray) and source.dtype != np.uint8):
        return {"input": as_array(source)}
    return None


def as_array(value: Any) -> np.ndarray:
    """Copies a tensor, against later in-place operations. FP16 stays FP16, since it sets the tolerance."""
    if not isinstance(value, torch.Tensor):
        return np.array(value)
    dtype = torch.float16 if value.dtype == torch.float16 else torch.float32
    return value.detach().to("cpu", dtype, copy=True).numpy()


def _by_input(tensors: Mapping[str, np.ndarray], names: list[str], where: object) -> dict[str, np.ndarray]:
    if len(names) == 1 and names[0] not in tensors and (len(tensors) == 1 or "input" in tensors):
        tensors = {names[0]: tensors.get("input", next(iter(tensors.values())))}
    if missing := [name for name in names if name not in tensors]:
        raise TrtxError(
            f"there is no tensor for {', '.join(missing)}",
            "give an .npz with an entry named after each input",
            place=where,
        )
    return {name: archive.as_float32(name, tensors[name]) for name in names}


def _preprocessed(bound: Model, image: Any) -> Feed:
    (name, shape), *others = _shapes(bound).items()
    if others or not dims.is_image(shape):
        raise TrtxError(
            f"{bound.config.name} takes no image: {name} is {dims.show(shape)}",
            "give a tensor, fill:VALUE or noise:SEED",
        )
    frame = as_frame(image, shape[1])
    if not isinstance(frame, np.ndarray):
        raise TrtxError("a probe cannot read a CUDA array", "copy it to the host")
    preprocess = bound.config.settings.preprocess
    placement = place((frame.shape[0], frame.shape[1]), (shape[2], shape[3]), preprocess)
    tensor = to_tensor(frame, placement, preprocess, shape[1])
    return Feed(bound, {name: np.repeat(tensor[None], shape[0], 0)}, placement)
