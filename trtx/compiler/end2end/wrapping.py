"""Gives an optimised graph the interface of `layout: end2end`. This comes last, and is not probed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

from trtx import tasks
from trtx.compiler.end2end import native
from trtx.compiler.model import Model, Profile
from trtx.compiler.passes.rewrite import Rewrite, Steps
from trtx.errors import TrtxError
from trtx.formats.manifest import EndToEnd
from trtx.graph import Graph, Node, Symbolic, dims, make_node, ops
from trtx.graph.feeds import Feed
from trtx.graph.network import MAX_ELEMENTS
from trtx.nvidia.plugins import Format
from trtx.nvidia.plugins.end2end import RESIZES, LetterboxCall, NmsCall
from trtx.tasks import end2end
from trtx.tasks.classify import Classify
from trtx.tasks.detect import Detect

MAX_TOP = 3840  # TensorRT's TopK stops there
_SIDES = ("frame_height", "frame_width")
_DROP = "leave out `layout`"


class Interface:
    """The inputs and outputs that a model gets. One that cannot have them is refused.

    `without_plugins` names a TensorRT that has none, for which the graph gets native layers.
    """

    def __init__(self, model: Model, without_plugins: object = None) -> None:
        self._model, self._task, self._native = model, tasks.named(model.task), bool(without_plugins)
        self._settings, image = model.config.settings, model.graph.inputs[0]
        with model.config.blaming("layout"):
            self._check(image)
            channels, height, width = (dims.fixed(size, "the input") for size in image.shape[1:])
            self._network = (channels, height, width)
            if without_plugins:
                native.check(model, without_plugins)
        values = max(high["batch"] for _, _, high in model.profiles) * self._frame_values
        if values > MAX_ELEMENTS:
            raise TrtxError(
                f"the largest batch of frames is {values:,} values, past the limit of {MAX_ELEMENTS:,}",
                "lower --frames or --batch",
                place=model.config.place("end2end.frames"),
            )

    def _check(self, image: Node) -> None:
        model, task = self._model, self._task
        if not isinstance(task, Detect | Classify):
            has = f"has task {model.task}" if model.task else "has no task"
            raise TrtxError(f"layout end2end gives objects or classes, and this model {has}", _DROP)
        if len(model.graph.inputs) > 1 or len(image.shape) != 4 or image.shape[1] not in (1, 3):
            raise TrtxError("layout end2end is for a network that takes one grey or colour image", _DROP)
        if any(isinstance(side, Symbolic) for side in image.shape[2:]):
            raise TrtxError(
                "layout end2end needs a network of one height and width",
                "give one --size; --frames gives the range of the frames",
            )
        if (resize := self._settings.preprocess.resize) not in RESIZES:
            raise TrtxError(f"layout end2end has no `resize: {resize}`", f"choose from {', '.join(RESIZES)}")
        if model.classes is None:
            raise TrtxError("layout end2end needs the number of classes, for its filter", "give `labels`")
        if (self._native or task.reads_logits) and self._limit > MAX_TOP:
            raise TrtxError(f"TensorRT's TopK gives at most {MAX_TOP:,} results", "lower it in `postprocess`")
        taken = {*model.graph.by_name} & {end2end.FRAMES, *end2end.SETTINGS}
        taken |= {*list(model.graph.outputs)[task.outputs :]} & {*end2end.RESULTS}
        if taken:
            raise TrtxError(f"layout end2end has its own tensor named {min(taken)}", "rename the netdef's")

    @property
    def _limit(self) -> int:
        limits = self._settings.postprocess
        return min(limits.top, self._model.classes or 1) if self._task.reads_logits else limits.max_objects

    @property
    def _mask_words(self) -> int:
        return self._settings.end2end.mask_words * (self._task.outputs > 1)

    @property
    def _frame_values(self) -> int:
        return math.prod(self._settings.end2end.frames[2]) * max(3, self._mask_words)

    def described(self, wrapped: Graph) -> tuple[Model, EndToEnd]:
        """Returns the model that an engine of the wrapped graph is made from, and its manifest's entry."""
        extras = len(self._model.graph.outputs) - self._task.outputs
        entry = EndToEnd(network=self._network, outputs=len(wrapped.outputs) - extras, limit=self._limit)
        return _Wrapped(**vars(self._model), wrapped=wrapped), entry

    def wrap(self, graph: Graph) -> Graph:
        graph = graph.pruned()
        rewrite, (image,) = Rewrite(graph), graph.inputs
        own = [graph.by_name[name] for name in graph.outputs.values()][: self._task.outputs]
        feeds = self._feeds(image, half=any(node.float_type == "float16" for node in graph.nodes))
        rewrite.nodes |= feeds
        frames, letterbox = feeds[end2end.FRAMES], self._letterbox(image, feeds[end2end.FRAMES])
        if self._native:
            native.letterbox(Steps(rewrite, replace(image, dtype="float32"), "end2end"), frames, letterbox)
        else:
            rewrite.add(image.name, letterbox, frames, like=image)
        for node in graph.nodes:
            rewrite.keep(node)
        steps = Steps(rewrite, replace(own[0], dtype="float32"), "end2end")
        if isinstance(self._task, Detect):
            call = NmsCall(
                letterbox, self._limit, self._model.point_size, self._task.rotated, self._mask_words
            )
            results = self._objects(steps, call, own, feeds)
        else:
            results = self._best_classes(steps, own[0])
        outputs = {name: node.name for name, node in results.items()}
        return replace(rewrite.graph(), outputs=outputs | dict(list(graph.outputs.items())[len(own) :]))

    def _feeds(self, image: Node, half: bool) -> dict[str, Node]:
        batch, (low, _, high) = image.shape[0], self._settings.end2end.frames
        sides = (a if a == b else dims.symbol(name) for name, a, b in zip(_SIDES, low, high, strict=True))
        feeds = {end2end.FRAMES: Feed((batch, *sides, 3), stored="uint8")}
        if self._task.finds_objects:
            feeds["conf"] = Feed((batch, 1))
            if not self._native:
                feeds |= {"iou": Feed((batch, 1)), "agnostic": Feed((batch, 1), stored="int32")}
            feeds["class_filter"] = Feed((batch, self._model.classes or 1), stored="int32")
        nodes = {name: make_node(name, op, (), image.origin, image.block) for name, op in feeds.items()}
        if half and not self._native:  # which halves the frames' floats
            nodes[end2end.FRAMES] = replace(nodes[end2end.FRAMES], dtype="float16")
        return nodes

    def _letterbox(self, image: Node, frames: Node) -> LetterboxCall:
        assert isinstance(image.op, ops.Input)
        half = Format.HALF_CHANNELS_LAST if self._settings.tuning.channels_last else Format.HALF
        return LetterboxCall(
            self._settings.preprocess,
            self._network,
            image.op.fold,
            pixels=Format.HALF if frames.dtype == "float16" else Format.FLOAT,
            layout=half if image.float_type == "float16" else Format.FLOAT,
        )

    def _objects(self, steps: Steps, op: NmsCall, own: list[Node], feeds: dict[str, Node]) -> dict[str, Node]:
        (frames, *settings), (candidates, *prototypes) = feeds.values(), own
        if self._native:
            results = native.best_objects(steps, op, frames, candidates, *settings)
        else:
            call = steps.add(op, frames, candidates, *settings, *prototypes)
            results = [call, *(steps.add(ops.Item(index), call) for index in range(1, len(call.results)))]
        extras = ["keypoints"] if op.point_size else ["angles"] if op.rotated else ["masks", "mask_starts"]
        return dict(zip(["count", "boxes", "scores", "classes", *extras], results, strict=False))

    def _best_classes(self, steps: Steps, logits: Node) -> dict[str, Node]:
        if len(logits.shape) > 2:
            logits = steps.add(ops.Shuffle(reshape=logits.shape[:2]), logits)
        best = steps.add(ops.TopK(self._limit, 1), steps.add(ops.Softmax(1), logits))
        return {"scores": best, "classes": steps.add(ops.Item(1), best)}


@dataclass(frozen=True, kw_only=True)
class _Wrapped(Model):
    """A model whose inputs are those of the wrapped graph. What it says of its task stays the network's."""

    wrapped: Graph

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.wrapped.inputs

    @cached_property
    def _sides(self) -> list[dict[str, int]]:
        return [dict(zip(_SIDES, size, strict=True)) for size in self.config.settings.end2end.frames]

    @property
    def profiles(self) -> list[Profile]:
        low, opt, high = self._sides
        return [(a | low, b | opt, c | high) for a, b, c in super().profiles]
