"""Reads a YOLO model's numbered layers and their inputs, and makes a netdef line of each."""

import ast
import logging
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from trtx import tasks
from trtx.errors import Place, TrtxError
from trtx.importer.checkpoint import heads
from trtx.importer.checkpoint.modules import check_unpatched, has_weights, known_name
from trtx.importer.checkpoint.translation import Translator
from trtx.importer.output import block_name, printable
from trtx.netdef.syntax import Expression, Line
from trtx.weights.checkpoint import Record

log = logging.getLogger(__name__)

PREFIX = "model"
IMAGES = "images"
ONE_TO_ONE = "one2one_"

_MODELS = {
    *(f"models.yolo.{task}Model" for task in ("", "Detection", "Segmentation", "Classification")),
    *(
        f"ultralytics.nn.tasks.{task}Model"
        for task in ("Detection", "Segmentation", "Pose", "OBB", "Classification", "RTDETRDetection")
    ),
}


@dataclass(frozen=True)
class TopModule:
    key: str
    module: Record
    sources: tuple[str, ...]  # the keys of the layers that it reads, or IMAGES
    takes_list: bool
    output: str = ""  # its name, if it is one of the network's outputs

    @property
    def path(self) -> str:
        return f"{PREFIX}.{self.key}"


def read(model: Record | None, task: str | None, own: Container[str] = ()) -> list[TopModule]:
    """Return the model's layers in order. The head's mask prototypes follow it as a layer of their own.

    Auxiliary branches are left out, unless the head's class is among `own`, the user's blocks.
    """
    modules = model.children[PREFIX].children if model and PREFIX in model.children else {}
    if not (model and modules and all("f" in module.attributes for module in modules.values())):
        raise TrtxError(
            f"holds a {printable(model.class_name)}, and not the numbered layers of a YOLO model"
            if model
            else "holds weights alone, and not the model's layers",
            "for a YOLO model, give the checkpoint that training saved, such as best.pt",
            "for a model in `trtx list`, name its config: `trtx build resnet18 --weights FILE`",
            "for any other model, call trtx.from_module in Python, or write a netdef and use `trtx wts`",
        )
    check_unpatched(model, "the model")
    check_unpatched(model.children[PREFIX], PREFIX)
    if extra := [name for name in model.children if name not in (PREFIX, "criterion")]:
        raise TrtxError(
            f"the model has {extra[0]} beside its numbered layers, and trtx cannot tell what it is for",
            f"if only training uses it, save the model after `del model.{extra[0]}`",
        )
    if model.class_name.removeprefix("yolov5.") not in _MODELS:
        log.warning("%s is taken to run its layers as upstream's models do", printable(model.class_name))
    layers: list[TopModule] = []
    for key, module in modules.items():
        if not (key.isascii() and key.isdigit()):
            raise TrtxError(
                f"{PREFIX}.{key} is not a numbered layer", "save the model with its layers numbered"
            )
        layers.append(_layer(key, module, [layer.key for layer in layers]))
    _refuse_overwriting(layers)
    head, *protos = _outputs(layers[-1], task)
    main = head.sources[heads.main_levels(head.module)]
    if main == head.sources or block_name(head.module.class_name) in own:
        return [*layers[:-1], head, *protos]
    return _needed([*layers[:-1], replace(head, sources=main), *protos])


def _needed(layers: list[TopModule]) -> list[TopModule]:
    """Return the layers on which an output depends."""
    keys = {layer.key for layer in layers if layer.output}
    for layer in reversed(layers):
        if layer.key in keys:
            keys.update(layer.sources)
    return [layer for layer in layers if layer.key in keys]


def left_out(model: Record, kept: Sequence[TopModule]) -> list[str]:
    """Return globs for the weights of the layers that `read` left out."""
    keys, modules = {layer.key for layer in kept}, model.children[PREFIX].children
    return [f"{PREFIX}.{key}.*" for key in modules if key not in keys and has_weights(modules[key])]


def _layer(key: str, module: Record, earlier: list[str]) -> TopModule:
    wired = module.attributes["f"]
    takes_list = isinstance(wired, list | tuple)
    sources = []
    for index in wired if takes_list else [wired]:
        if type(index) is not int or not (-len(earlier) <= index < len(earlier) or index == -1):
            raise TrtxError(
                f"{PREFIX}.{key} reads from {index!r:.60}, which is not an earlier layer",
                "correct its `from` in the model's YAML",
            )
        sources.append(earlier[index] if earlier else IMAGES)
    return TopModule(key, module, tuple(sources), takes_list)


def _refuse_overwriting(layers: list[TopModule]) -> None:
    """Refuse an in-place activation whose input is read later, since PyTorch changes that input too."""
    last_reader = {key: layer for layer in layers for key in layer.sources}
    for layer in layers:
        first = layer.module
        while first.class_name.endswith(".Sequential") and first.children:
            first = next(iter(first.children.values()))
        in_place = (
            first.attributes.get("inplace") and not first.children and "Dropout" not in first.class_name
        )
        if in_place and (later := last_reader[layer.sources[0]]) is not layer:
            raise TrtxError(
                f"{layer.path} overwrites its input, which {later.path} reads afterwards",
                "make that activation a layer of its own, and point the later layer's `f` at it",
            )


def _outputs(last: TopModule, task: str | None) -> list[TopModule]:
    head = TopModule(last.key, last.module, last.sources, last.takes_list, tasks.named(task).output_name)
    name, inputs = heads.prototypes(last.module)
    if name not in last.module.children:
        return [head]
    proto = last.module.attributes["_modules"].pop(name)
    every_level = inputs == slice(None)
    return [head, TopModule(f"{last.key}.{name}", proto, last.sources[inputs], every_level, "protos")]


def lines(
    layers: Sequence[TopModule], translator: Translator, tensors: Container[str] = ()
) -> tuple[Line, ...]:
    """Return one line for each layer. A line reads the one above as `_` if that one is among `tensors`."""
    values, named = [], set()
    for above, layer in zip([None, *layers], layers, strict=False):
        implied = above.key if above and above.path in tensors and not layer.output else None
        named |= {key for key in layer.sources if key != implied}
        names: list[ast.expr] = [ast.Name("_" if key == implied else _alias(key)) for key in layer.sources]
        if layer.takes_list and known_name(layer.module.class_name) != "Concat":
            names = [ast.List(names)]
        elif not layer.takes_list and layer.sources == (implied,):
            names = []
        values.append(Expression(translator.call(layer.module, layer.path, names), Place(layer.path)))
    return tuple(
        Line(
            layer.key, (layer.output,) if layer.output else (_alias(layer.key),) * (layer.key in named), value
        )
        for layer, value in zip(layers, values, strict=True)
    )


def _alias(key: str) -> str:
    return key if key == IMAGES else f"y{key}"
