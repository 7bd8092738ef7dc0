"""A config with its netdef expanded and, where wanted, its weights bound."""

from __future__ import annotations

import itertools
import logging
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trtx import netdef, weights
from trtx.compiler.config import Config, nearest_key
from trtx.errors import TrtxError, suggest
from trtx.formats import files
from trtx.formats.manifest import Range, Task
from trtx.formats.yamlfile import Document
from trtx.graph import BATCH, Graph, dims
from trtx.graph.network import MAX_ELEMENTS
from trtx.graph.yolo import YoloDecode
from trtx.netdef import editing

log = logging.getLogger(__name__)

Profile = tuple[
    dict[str, int], dict[str, int], dict[str, int]
]  # the symbols' least, usual and greatest values


@dataclass(frozen=True)
class Model:
    config: Config
    graph: Graph
    task: Task | None
    labels: tuple[str, ...] | None
    weights_digest: str | None

    @property
    def classes(self) -> int | None:
        count = _class_count(self.graph, self.task)
        return len(self.labels) if count is None and self.task == "detect" and self.labels else count

    @property
    def point_size(self) -> int:
        op = self.graph[next(iter(self.graph.outputs))].op
        return op.keypoints[1] if isinstance(op, YoloDecode) and op.keypoints else 0

    @property
    def profiles(self) -> list[Profile]:
        return _profiles(self.config, self.graph)

    @property
    def size_step(self) -> int:
        """What a height or width that is chosen at run time must be a multiple of."""
        side = self.graph.inputs[0].shape[1:][-1:]
        return dims.terms(side[0])[0][1] if side and isinstance(side[0], dims.Symbolic) else 1

    @property
    def ranges(self) -> tuple[dict[str, Range], ...]:
        def shapes(shape: dims.Shape, profile: tuple[dict[str, int], ...]) -> Range:
            least, usual, greatest = (dims.evaluate(shape, symbols) for symbols in profile)
            return Range(min=least, opt=usual, max=greatest)

        return tuple(
            {node.name: shapes(node.shape, profile) for node in self.graph.inputs}
            for profile in self.profiles
        )


def bound(config: Config) -> Model:
    definition = _definition(config)
    if config.settings.weights is None and not files.is_file(config.weights_path):
        graph = netdef.expand(definition, _request(config, definition))
        if graph.parameters.keys() <= graph.values.keys():  # it has no weights
            return unbound(config)
    found = weights.read(config.weights_path)
    graph, _ = netdef.bind(definition, _request(config, definition), found)
    return _model(config, graph, found.facts.labels, found.digest)


def unbound(config: Config) -> Model:
    """The model with no weights read: every parameter is all ones, and takes no memory."""
    definition = _definition(config)
    graph = netdef.expand(definition, _request(config, definition))
    ones = {name: np.broadcast_to(np.float32(1), p.shape) for name, (p, _) in graph.parameters.items()}
    return _model(config, replace(graph, values=ones | dict(graph.values)), None, None)


def _model(config: Config, graph: Graph, labels: tuple[str, ...] | None, digest: str | None) -> Model:
    def named(key: str) -> dict[str, str]:
        with config.blaming(key):
            globs = getattr(config.settings, key)
            return {name: graph[name].name for glob in globs for name in graph.matching(glob)}

    own = named("cut") or dict(graph.outputs)
    # A network that is cut short of its head gives raw outputs, whatever the task was.
    whole = list(own.values())[: len(graph.outputs)] == list(graph.outputs.values())
    graph = replace(graph, outputs=own | named("outputs"))
    for node in graph.inputs:
        if node.name in graph.outputs.values():
            place = config.place("cut" if node.name in own.values() else "outputs")
            raise TrtxError(f"{node.name} is an input", "an output must be a layer's result", place=place)
    if config.settings.cut:
        graph = graph.pruned()
    _check_fit(config, graph)
    task = _task(config, graph) if whole or "task" in config.overridden else None
    return Model(config, graph, task, _labels(config, graph, task, labels), digest)


def _profiles(config: Config, graph: Graph) -> list[Profile]:
    shape = graph.inputs[0].shape
    profiles = []
    for shapes in config.shapes:
        least, usual, greatest = (
            {"batch": batch} | (dims.solve(shape[-2:], shapes.size[index]) if shapes.size else {})
            for index, batch in enumerate(shapes.batch)
        )
        profiles.append((least, usual, greatest))
    return profiles


def _definition(config: Config) -> netdef.Netdef:
    definition = netdef.load(config.held if isinstance(config.held, Document) else config.netdef_path)
    file, variant = definition.path.name, config.settings.variant
    if variant is not None and variant not in definition.variants:
        remedy = suggest(variant, definition.variants) or "it has no variants, so leave it out"
        raise TrtxError(f"{file} has no variant {variant}", remedy, place=config.place("variant"))
    # The settings leave out a param that has no value, and its name may still be a slip.
    written = config.document.data.get("params") if "config" in config.document.data else None
    for name in (*config.settings.params, *(written if isinstance(written, dict) else ())):
        if name not in definition.params:
            # `--set` takes params and keys alike, so a name that is no param may be a key.
            remedy = nearest_key(name) or suggest(name, definition.params) or "it has none, so leave it out"
            raise TrtxError(f"{file} has no param {name}", remedy, place=config.place(f"params.{name}"))
    return editing.replaced(definition, config.settings.replace, partial(config.place, "replace"))


def _check_fit(config: Config, graph: Graph) -> None:
    """The settings that can be judged only once the shapes are known."""
    settings = config.settings
    for node, (least, _, greatest) in itertools.product(graph.nodes, _profiles(config, graph)):
        if min(shape := dims.evaluate(node.shape, least), default=1) < 1:
            raise TrtxError(
                f"{node.name} would be {dims.show(shape)}", "raise the least size", place=config.place("size")
            )
        if math.prod(shape := dims.evaluate(node.shape, greatest)) > MAX_ELEMENTS:
            raise TrtxError(
                f"{node.name} would be {dims.show(shape)}, past the limit of {MAX_ELEMENTS:,} values",
                "lower the batch or the size",
                place=config.place("batch"),
            )
    image = graph.inputs[0].shape
    if len(image) == 4 and image[1] == 1 and len(settings.preprocess.mean + settings.preprocess.std) > 2:
        raise TrtxError(
            "the input has one channel, and mean or std has three values",
            "give one value for each",
            place=config.place("preprocess"),
        )


def _request(config: Config, definition: netdef.Netdef) -> netdef.Request:
    settings = config.settings
    batches = {batch for shapes in config.shapes for batch in shapes.batch}
    sizes = {size for shapes in config.shapes for size in shapes.size or ()}
    batch = min(batches) if len(batches) == 1 else BATCH
    place = f"{config.path} with its options" if config.overridden & {"params", "size"} else config.path
    request = netdef.Request(settings.variant, settings.params, batch, min(sizes, default=None), place)
    if len(sizes) > 1:
        return editing.with_free_size(definition, request, [side for size in sorted(sizes) for side in size])
    return request


def _task(config: Config, graph: Graph) -> Task | None:
    first, *others = map(graph.__getitem__, graph.outputs)
    head = first.op if isinstance(first.op, YoloDecode) else None
    task = config.settings.task or (head.task if head else None)
    if task == "classify" and (len(first.shape) < 2 or dims.volume(first.shape[2:]) != 1):
        needed = "a first output of [batch,classes]"
    elif task == "detect" and (len(first.shape) != 3 or first.shape[2] != 6):
        needed = "a first output of [batch,candidates,6], as yolo_layer gives"
    elif task in ("segment", "pose", "obb") and (head is None or head.task != task):
        needed = "a first output from a yolo_layer with masks, keypoints or an angle to match"
    elif (
        task == "segment"
        and head
        and [(len(x.shape), x.shape[1:2]) for x in others[:1]] != [(4, (head.masks,))]
    ):
        needed = f"a second output of [batch,{head.masks},height,width], the masks' prototypes"
    else:
        return task
    raise TrtxError(
        f"task {task} needs {needed}, and {first.name} is {dims.show(first.shape)}",
        "change the task, or leave it out",
        place=config.place("task"),
    )


def _class_count(graph: Graph, task: Task | None) -> int | None:
    first = graph[next(iter(graph.outputs))]
    if isinstance(first.op, YoloDecode):
        return first.op.classes
    return dims.fixed(first.shape[1], "the class count") if task == "classify" else None


def _labels(
    config: Config, graph: Graph, task: Task | None, from_weights: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """The config's `labels`, else the checkpoint's, else its `default_labels` if they are as many.

    A detector that decodes its own boxes does not show how many classes it has, so any number will do.
    """
    count = _class_count(graph, task)
    stated, default = config.read_labels("labels"), config.read_labels("default_labels")
    if stated is not None:
        if count is not None and len(stated) != count:
            raise TrtxError(
                f"there are {len(stated)} labels for {count} classes",
                "give one name for each class, in order",
                place=config.place("labels"),
            )
        return stated
    uncounted = count is None and task == "detect"
    if from_weights and (uncounted or len(from_weights) == count):
        return from_weights
    if default and (uncounted or len(default) == count):
        log.debug("the weights name no classes, so the config's default labels are used")
        return default
    return None
