"""Loads a model of timm's, from its registry, the Hub or a folder."""

from collections.abc import Mapping
from typing import Any

from trtx.errors import TrtxError, suggest
from trtx.importer import preprocessing
from trtx.importer.pretrained.families import FAMILIES
from trtx.importer.pretrained.loaded import Loaded, explaining, library
from trtx.importer.pretrained.naming import Name

_PREFIXES = {"timm": "", "hf": "hf-hub:", "folder": "local-dir:"}
# The tasks of a model with a classifier, and of one without.
_CLASSES, _NO_CLASSES = (FAMILIES[name]["task"] for name in ("*ForImageClassification", "Dinov2Model"))


def describes_one(stated: Mapping[str, Any]) -> bool:
    """Say whether timm wrote this config.json."""
    return "architecture" in stated and "architectures" not in stated


def load(name: Name) -> Loaded:
    """Load a classifier or, if the model has no classes, an embedding model."""
    timm = library("timm")
    if name.kind == "timm":
        known = timm.list_pretrained()
        if name.location not in {*known, *(each.partition(".")[0] for each in known)}:
            cause = f"timm {timm.__version__} has no weights of that name"
            raise TrtxError(cause, suggest(name.location, known))
    with explaining("the model cannot be loaded", "check the connection, and that its weights are whole"):
        model = timm.create_model(_PREFIXES[name.kind] + name.location, pretrained=True).eval()
    shape = tuple(model.pretrained_cfg["input_size"])
    task, output = (_CLASSES, "logits") if model.num_classes else (_NO_CLASSES, "embedding")
    preprocess, forward = preprocessing.choose(model, None, shape[0], True), model.forward
    model.forward = lambda images: {output: forward(images)}
    return Loaded(model, shape, {"task": task, "labels": _labels(model), "preprocess": preprocess})


def _labels(model: Any) -> Any:
    """Return the names that were saved with the model, or else those of the ImageNet set of that size."""
    data, cfg = library("timm.data"), model.pretrained_cfg
    if model.num_classes and (names := cfg.get("label_names")):
        if isinstance(names, Mapping):
            return [str(names.get(str(n), names.get(n, n))) for n in range(model.num_classes)]
        return [str(each) for each in names]
    if (subset := data.infer_imagenet_subset(model)) in (None, "imagenet-1k"):
        return subset and "imagenet"
    described = data.ImageNetInfo(subset).index_to_description
    return [described(n).partition(",")[0] for n in range(model.num_classes)]
