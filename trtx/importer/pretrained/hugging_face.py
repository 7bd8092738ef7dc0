"""Loads a model with the classes of the installed transformers, so that no code from the Hub runs."""

import copy
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from trtx import tasks
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.importer import preprocessing
from trtx.importer.output import printable
from trtx.importer.pretrained.families import FAMILIES, Family, family_of
from trtx.importer.pretrained.loaded import Loaded, explaining, library
from trtx.importer.pretrained.naming import Name
from trtx.tasks.image.preprocess import IMAGENET

log = logging.getLogger(__name__)

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_WEIGHTS_REMEDY = "it needs a whole model.safetensors, or a pytorch_model.bin of tensors alone"


def read_config(name: Name) -> dict[str, Any]:
    """Return the model's config.json, which is all that is fetched of a model that trtx cannot import."""
    path = name.path / "config.json"
    if name.kind == "hf":
        from huggingface_hub import hf_hub_download

        with explaining(
            "cannot be fetched",
            "check the name and the connection; a private model needs HF_TOKEN",
        ):
            path = Path(hf_hub_download(name.location, "config.json"))
    with explaining("its config.json cannot be loaded", "save the model again with save_pretrained"):
        return dict(json.loads(files.read_text(path, 64 << 20)))


def load(name: Name, stated: Mapping[str, Any]) -> Loaded:
    """Load the model whose config.json holds `stated`."""
    transformers = library("transformers")
    model_class, family = _supported(transformers, stated)
    with explaining("the model cannot be loaded", _WEIGHTS_REMEDY):
        # A config.json may name an attention kernel, which transformers would fetch from the Hub and run.
        attention = "sdpa" if model_class._supports_sdpa and family.adapter.sdpa else "eager"
        model, report = model_class.from_pretrained(
            name.location, dtype="float32", attn_implementation=attention, weights_only=True,
            trust_remote_code=False, output_loading_info=True, return_dict=True,
        )  # fmt: skip
    if missing := sorted(x for x in report["missing_keys"] if not x.endswith("num_batches_tracked")):
        raise TrtxError(
            f"lacks {len(missing):,} of the weights of a {model_class.__name__}, which would be left random",
            ", ".join(missing[:8]) + (", ..." if len(missing) > 8 else ""),
            "save the trained model, with its head, again",
        )
    processor = _processor(transformers, name)
    adapter = family.adapter(model.eval())
    settings = {"task": family.task} | adapter.settings()
    with explaining("its image processor cannot be loaded", "check preprocessor_config.json"):
        shape = _shape(model, family, processor)
        settings["preprocess"] = _preprocess(model, processor, adapter.normalised)
    # The copy shares the model's children, so that a trace names them as the model does.
    module = copy.copy(model)
    module.forward = lambda images: adapter.run(images)
    return Loaded(module, shape, settings, adapter.shipped())


def _supported(transformers: Any, stated: Mapping[str, Any]) -> tuple[Any, Family]:
    """Return the model's class and family, or raise one error that lists all that is missing."""
    listed = stated.get("architectures")
    if not (listed and isinstance(listed, list)):
        raise TrtxError("its config.json has no `architectures`", "save it with save_pretrained")
    architecture = printable(str(listed[0]))
    family, model_class = family_of(architecture), getattr(transformers, architecture, None)
    missing = []
    if model_class is None and "auto_map" in stated:
        missing.append("its class is in the repository's own code, which trtx does not run")
    elif model_class is None:
        missing.append(f"transformers {transformers.__version__} has no such class; a later one may")
    if family is None:
        missing.append(f"trtx has no task for it; it has one for {', '.join(FAMILIES)}")
    if stated.get("quantization_config"):
        missing.append("its weights are quantised, and trtx needs the floating-point ones")
    if missing or family is None:
        raise TrtxError(
            f"is a {architecture}, which trtx cannot import",
            *missing,
            "if it takes images, load it in Python and give it to trtx.from_module",
        )
    return model_class, family


def _processor(transformers: Any, name: Name) -> Any:
    if name.kind == "folder" and not any(files.is_file(name.path / file) for file in _PROCESSOR_FILES):
        return None
    with explaining(
        "its image processor cannot be loaded",
        "save the model and its image processor in a folder, and name that",
    ):
        return transformers.AutoImageProcessor.from_pretrained(name.location, trust_remote_code=False)


def _preprocess(model: Any, processor: Any, normalised: bool) -> dict[str, Any] | None:
    if processor is not None:
        return preprocessing.choose(model, processor, _channels(model), True)
    is_colour = _channels(model) == 3
    statistics = IMAGENET if normalised and is_colour else {}
    log.warning(
        "the folder has no image processor, so frames are stretched and get %s. If the model was trained "
        "otherwise, its results will be wrong: save the processor in the folder too",
        "ImageNet's mean and std" if statistics else "values from 0 to 1",
    )
    return {"resize": "stretch", "interpolation": "pil-bilinear" if is_colour else "linear", **statistics}


def _channels(model: Any) -> int:
    return int(getattr(getattr(model.config, "vision_config", model.config), "num_channels", 3))


def _shape(model: Any, family: Family, processor: Any) -> tuple[int, int, int]:
    """Return the shape that the processor gives a square picture, or else the one in the model's config."""
    if processor is None:
        config = getattr(model.config, "vision_config", getattr(model.config, "backbone_config", None))
        size = getattr(config or model.config, "image_size", None) or tasks.named(family.task).default_size
        height, width = (size, size) if isinstance(size, int) else size
    else:
        picture = Image.new("L" if _channels(model) == 1 else "RGB", (640, 640))
        height, width = processor(picture, return_tensors="pt")["pixel_values"].shape[-2:]
    return _channels(model), height, width
