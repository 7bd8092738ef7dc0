"""Turns timm's, torchvision's or Hugging Face's description of a model's input into a config's `preprocess`.

timm and torchvision are not imported here: an object of theirs shows that they already are.
"""

import logging
import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, EnumMeta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from trtx.errors import TrtxError
from trtx.formats.manifest import Preprocess
from trtx.tasks.image.placement import place
from trtx.tasks.image.preprocess import to_tensor

log = logging.getLogger(__name__)

_GREY_LEVELS = 1.0  # the mean difference from an image processor's result that counts as rounding


@dataclass(frozen=True)
class Description:
    source: str
    preprocess: dict[str, Any]
    differences: tuple[str, ...] = ()  # what the source does and a config cannot


def choose(module: torch.nn.Module, given: Any, channels: int, required: bool) -> dict[str, Any] | None:
    """Return the `preprocess` that `given`, or else the module, describes, and log where it came from.

    If it is `required` and there is none, that is a warning.
    """
    found = describe(module if given is None else given)
    if found and {len(found.preprocess.get(key, [0])) for key in ("mean", "std")} - {1, channels}:
        log.warning("%s has a mean and std for other channels than the input's %d", found.source, channels)
        found = None
    if found:
        log.info("preprocessing is taken from %s", found.source)
        for difference in found.differences:
            log.warning("%s %s, which a config cannot do, so results may differ", found.source, difference)
        return found.preprocess
    if given is not None:
        raise TrtxError(
            f"preprocess is a {type(given).__name__}, which describes none for this input",
            "give a dict of the config's keys, a timm model, torchvision's weights or an image processor",
        )
    if required:
        log.warning(
            "no preprocessing is known for this %s, so frames get the task's default resize, and RGB from 0 "
            "to 1 with no mean or std. If it was trained otherwise, its results will be wrong: give "
            "preprocess= a dict, the timm model inside it, torchvision's weights or a Hugging Face image "
            "processor",
            type(module).__name__,
        )
    return None


def describe(source: Any) -> Description | None:
    """Read a model of one of the three libraries, torchvision's weights or preset, or an image processor."""
    if isinstance(source, Enum) and hasattr(source, "transforms"):
        return from_torchvision(source.transforms(), f"torchvision's {source}")
    if type(source).__module__ == "torchvision.transforms._presets":
        return from_torchvision(source, "torchvision's preset")
    if not isinstance(source, torch.nn.Module):
        processor = getattr(source, "image_processor", source)
        return from_hugging_face(processor) if hasattr(processor, "do_normalize") else None
    if "mean" in (getattr(source, "pretrained_cfg", None) or ()):
        return from_timm(getattr(source, "pretrained_cfg", {}))
    if name := getattr(source, "name_or_path", ""):
        from transformers import AutoImageProcessor

        with suppress(OSError, ValueError, ImportError):  # it was saved without one
            return describe(AutoImageProcessor.from_pretrained(name, trust_remote_code=False))
    weights = _torchvision_weights(source)
    return describe(weights) if weights else None


def from_timm(cfg: Mapping[str, Any]) -> Description:
    """Read a `pretrained_cfg`, as a model holds it and as its config.json on the Hub does."""
    share, mode = cfg.get("crop_pct") or 0.875, cfg.get("crop_mode") or "center"
    resize: dict[str, Any] = {"resize": "crop", "crop": min(share, 1)}
    if mode == "squash":
        resize = {"resize": "stretch"}
    elif mode == "border":
        resize = {"resize": "letterbox", "pad": round(255 * float(np.mean(cfg["mean"])))}
    exact = share <= 1 if mode == "center" else share == 1 and mode == "squash"
    return _described(
        "timm's pretrained_cfg",
        resize | _normalisation(cfg["mean"], cfg["std"]),
        cfg.get("interpolation") or "bicubic",
        [] if exact else [f"has crop_mode={mode} with crop_pct={share:g}"],
    )


def from_torchvision(preset: Any, source: str) -> Description | None:
    """Read what `weights.transforms()` returns, if that is a classifier's or a semantic segmenter's."""
    kind = type(preset).__name__
    if kind not in ("ImageClassification", "SemanticSegmentation"):
        return None
    crops = kind == "ImageClassification"
    resize = _crop(preset.crop_size[0], preset.resize_size[0]) if crops else {"resize": "stretch"}
    return _described(
        source,
        resize | _normalisation(preset.mean, preset.std),
        preset.interpolation.value,
        [] if crops else ["gives each picture a size of its own"],
    )


def from_hugging_face(processor: Any) -> Description:
    """Read an image processor's settings, and run it on a picture to see that they say all that it does."""
    cfg = processor.to_dict()
    size, kept = (_sides(cfg.get(key)) for key in ("size", "crop_size"))
    shortest, differences = size.get("shortest_edge"), []
    resize: dict[str, Any] = {"resize": "stretch"}
    if kept and shortest and cfg.get("do_center_crop"):
        resize = _crop(min(kept.values()), int(shortest / (cfg.get("crop_pct") or 1)))
    elif shortest and cfg.get("crop_pct"):
        if shortest < 384:  # from there on, ConvNeXt's processor stretches
            resize = {"resize": "crop", "crop": cfg["crop_pct"]}
    elif "height" not in size or cfg.get("keep_aspect_ratio"):
        differences.append("gives each picture a size of its own")
    if cfg.get("do_flip_channel_order"):
        resize["order"] = "bgr"
    if (divide := round(1 / cfg["rescale_factor"], 6) if cfg.get("do_rescale") else 1) != 255:
        resize["divide"] = divide
    if cfg.get("do_normalize"):
        resize |= _normalisation(cfg["image_mean"], cfg["image_std"])
    resample = cfg.get("resample", Image.Resampling.BILINEAR)
    name = getattr(resample, "name", None) or Image.Resampling(resample or 0).name
    found = _described(f"Hugging Face's {type(processor).__name__}", resize, name.lower(), differences)
    if found.differences or _agrees(processor, Preprocess.model_validate(found.preprocess)):
        return found
    return replace(found, differences=("resizes or normalises in a way of its own",))


def _described(source: str, settings: dict[str, Any], filter_: str, differences: list[str]) -> Description:
    if filter_ not in ("bilinear", "bicubic"):
        differences, filter_ = [*differences, f"resizes with the {filter_} filter"], "bicubic"
    return Description(source, settings | {"interpolation": f"pil-{filter_}"}, tuple(differences))


def _crop(kept: int, resized: int) -> dict[str, Any]:
    # Rounded down, so that int(kept / crop) is `resized` again.
    return {"resize": "crop", "crop": min(math.floor(kept * 10**6 / resized) / 10**6, 1)}


def _normalisation(mean: float | Sequence[float], std: float | Sequence[float]) -> dict[str, list[float]]:
    lists = {"mean": np.ravel(mean).tolist(), "std": np.ravel(std).tolist()}
    return {key: values[:1] if len(set(values)) == 1 else values for key, values in lists.items()}


def _sides(size: Any) -> dict[str, int]:
    return {key: side for key, side in dict(size or {}).items() if side}


def _agrees(processor: Any, preprocess: Preprocess) -> bool:
    colours = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)
    picture = Image.fromarray(colours).resize((640, 480), Image.Resampling.BILINEAR)
    theirs = processor(picture, return_tensors="pt")["pixel_values"][0].numpy()
    frame = np.asarray(picture)[..., ::-1]
    ours = to_tensor(frame, place((480, 640), theirs.shape[-2:], preprocess), preprocess)
    step = 1 / preprocess.divide / min(preprocess.std)
    return ours.shape == theirs.shape and bool(np.abs(ours - theirs).mean() < _GREY_LEVELS * step)


def _torchvision_weights(module: torch.nn.Module) -> Enum | None:
    """Return the downloaded weights whose first layer the module has. It keeps no other record of them."""
    family, first = type(module).__module__, next(module.named_parameters(), None)
    if not first or not family.startswith("torchvision.models."):
        return None
    enums: list[Any] = [each for each in vars(sys.modules[family]).values() if isinstance(each, EnumMeta)]
    for weights in (member for each in enums if each.__module__ == family for member in each):
        path = Path(torch.hub.get_dir(), "checkpoints", weights.url.rpartition("/")[2])
        with suppress(Exception):  # it was never downloaded, or is damaged
            if torch.equal(torch.load(path, "cpu", weights_only=True)[first[0]], first[1]):
                return weights
    return None
