"""A config with its netdef expanded and, where wanted, its weights bound."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trtx import netdef, tasks, weights
from trtx.compiler import describing, following, mismatches
from trtx.compiler.config import Config, nearest_key
from trtx.compiler.following import Fitted
from trtx.errors import TrtxError, suggest
from trtx.formats import files
from trtx.formats.manifest import Range
from trtx.formats.yamlfile import Document
from trtx.graph import BATCH, Graph, Node, dims
from trtx.graph.network import MAX_ELEMENTS
from trtx.graph.yolo import YoloDecode
from trtx.netdef import editing
from trtx.netdef.binding import WrongWeightsError
from trtx.tasks.base import MisfitError

# The symbols' min, opt and max values.
Profile = tuple[dict[str, int], dict[str, int], dict[str, int]]


@dataclass(frozen=True)
class Model:
    config: Config
    graph: Graph
    task: str | None
    labels: tuple[str, ...] | None
    weights_digest: str | None
    fitted: tuple[Fitted, ...] = ()  # what came from the checkpoint or the weights, and not from the config

    @property
    def classes(self) -> int | None:
        return describing.class_count(tasks.named(self.task), _head(self.graph), self.labels)

    @property
    def point_size(self) -> int:
        return _head(self.graph).point_size

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The engine's inputs."""
        return self.graph.inputs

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
            low, opt, high = (dims.evaluate(shape, symbols) for symbols in profile)
            return Range(min=low, opt=opt, max=high)

        return tuple(
            {node.name: shapes(node.shape, profile) for node in self.inputs} for profile in self.profiles
        )


def bound(config: Config) -> Model:
    definition = _definition(config)
    if config.settings.weights is None and not files.is_file(config.weights_path):
        graph = netdef.expand(definition, _request(config, definition))
        if graph.parameters.keys() <= graph.values.keys():  # it has no weights
            return unbound(config)
    found = weights.read(config.weights_path)
    resized = following.with_training_size(config, definition, found.facts)
    config = resized or config
    try:
        graph, request = netdef.bind(definition, _request(config, definition), found)
        graph, followed = following.follow(config, definition, graph, found)
    except WrongWeightsError as error:
        raise mismatches.with_commands(error, found) from None
    fitted = following.fitted_params(config, definition, request, found.facts, resized is not None)
    return replace(_model(config, graph, found.facts.labels, found.digest), fitted=(*fitted, *followed))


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
    stated = config.read_labels("labels")
    labels = describing.choose_labels(config, tasks.named(task), _head(graph), stated, labels)
    return Model(config, graph, task, labels, digest)


def _profiles(config: Config, graph: Graph) -> list[Profile]:
    shape = graph.inputs[0].shape
    profiles = []
    for shapes in config.shapes:
        low, opt, high = (
            {"batch": batch} | (dims.solve(shape[-2:], shapes.size[index]) if shapes.size else {})
            for index, batch in enumerate(shapes.batch)
        )
        profiles.append((low, opt, high))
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
    for node, (low, _, high) in itertools.product(graph.nodes, _profiles(config, graph)):
        if min(shape := dims.evaluate(node.shape, low), default=1) < 1:
            raise TrtxError(
                f"{node.name} would be {dims.show(shape)}",
                "raise the minimum size",
                place=config.place("size"),
            )
        if math.prod(shape := dims.evaluate(node.shape, high)) > MAX_ELEMENTS:
            raise TrtxError(
                f"{node.name} would be {dims.show(shape)}, past the limit of {MAX_ELEMENTS:,} values",
                "lower the batch or the size",
                place=config.place("batch"),
            )
    image = graph.inputs[0].shape
    channels = image[1] if dims.is_image(image) else 3
    # A model of many bands may keep three values until it is given an image, since tensors still run.
    counts = (1,) if channels == 1 else (1, 3, channels)
    for name, values in (("mean", settings.preprocess.mean), ("std", settings.preprocess.std)):
        if len(values) not in counts:
            has = "one channel" if channels == 1 else f"{channels} channels"
            raise TrtxError(
                f"the input has {has}, and {name} has {len(values)} values",
                "give one value, or one for each channel",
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


def _decoder(graph: Graph) -> YoloDecode | None:
    op = graph[next(iter(graph.outputs))].op
    return op if isinstance(op, YoloDecode) else None


def _head(graph: Graph) -> tasks.Head:
    shapes = [graph[name].shape for name in graph.outputs]
    if decoder := _decoder(graph):
        return tasks.Head(shapes, decoder.classes, decoder.masks, decoder.keypoints, decoder.angle)
    return tasks.Head(shapes, input=graph.inputs[0].shape)


def _task(config: Config, graph: Graph) -> str | None:
    """Returns the config's task, or else that of the yolo_layer, once it has checked the outputs."""
    first, decoder = graph[next(iter(graph.outputs))], _decoder(graph)
    name = config.settings.task or (tasks.of_decoder(decoder) if decoder else None)
    task = tasks.named(name)
    with describing.fitting(config, name, first.name, first.shape):
        task.check(_head(graph))
        for node in [graph[output] for output in graph.outputs][: task.outputs]:
            if node.type not in task.output_types:
                raise MisfitError(f"{node.name} to be {' or '.join(task.output_types)}, not {node.type}")
    return name
