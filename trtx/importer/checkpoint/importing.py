"""Turns a YOLOv5 or Ultralytics checkpoint into a netdef, a config and weights, for `trtx import`.

The model is translated twice. The first netdef defines a block for every module, so it is right whatever was
changed. The second, which is saved, calls shipped blocks where it can, and must expand to the same graph.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trtx import netdef, tasks
from trtx.errors import Place, TrtxError
from trtx.formats import yamlfile
from trtx.graph import Graph
from trtx.graph.yolo import YoloDecode
from trtx.importer import writer
from trtx.importer.checkpoint import heads, layers, rtdetr, settings
from trtx.importer.checkpoint.candidates import Candidates
from trtx.importer.checkpoint.exact import ExactTranslation
from trtx.importer.checkpoint.matching import Matcher
from trtx.importer.checkpoint.translation import Translator
from trtx.importer.checkpoint.unknown import UnknownClassError
from trtx.importer.checkpoint.wirings import Wirings
from trtx.importer.leaves import literal
from trtx.importer.output import block_name, write_model
from trtx.netdef.syntax import Definition, Line, parse_line
from trtx.weights import Weights
from trtx.weights.checkpoint import Checkpoint, Record, damage_reported
from trtx.weights.convert import open_checkpoint
from trtx.weights.reader import is_finite, refuse_not_finite
from trtx.weights.yolo import stated_metadata, with_anchor_entries

if TYPE_CHECKING:  # it needs torch
    from trtx.importer.checkpoint.live import LiveModel

log = logging.getLogger(__name__)

_FUSED_CBR = """\
CBR(x, *, c, k=1, s=1, p=none, d=1, g=1, act=relu):   # each batch norm was fused into its convolution
  conv: Conv(c=c, k=k, s=s, p=p, d=d, g=g, bias=true)
  act: act()"""


def import_checkpoint(
    checkpoint: str | Path, folder: Path, use: Iterable[Path] = (), trust: bool = False
) -> Path:
    """Write the three files in `folder`, and return the config.

    `use` holds blocks for unknown classes. `trust` lets the checkpoint's code run.
    """
    wirings = Wirings(use)
    loaded = open_checkpoint(checkpoint)
    with damage_reported(loaded.path), np.errstate(over="ignore"):
        try:
            live = _live_model(loaded, wirings) if trust else None
            renamed = _with_remaining_head(loaded)
            loaded = renamed or loaded
            arrays, metadata = with_anchor_entries(loaded), stated_metadata(loaded)
            flat = {name: np.asarray(array, np.float32).ravel() for name, array in arrays.items()}
            refuse_not_finite([name for name, array in flat.items() if not is_finite(array)], loaded.path)
            shapes = {name: array.shape for name, array in arrays.items()}
            metadata = metadata.model_copy(update={"shapes": shapes})
            head = _last_layer(loaded)[1]
            if not metadata.task and not wirings.find(head) and heads.is_detector(head.attributes):
                metadata = metadata.model_copy(update={"task": tasks.DETECT})
            weights = Weights(loaded.path, flat, metadata)
            text, config, weights = _netdef_and_config(loaded, weights, wirings, live)
        except TrtxError as error:
            error.place = error.place or loaded.path
            raise
    added = weights.arrays.keys() - arrays.keys()
    arrays = {
        **arrays,
        **{key: weights.arrays[key].reshape(weights.facts.shapes[key]) for key in sorted(added)},
    }
    if renamed:
        config["postprocess"] = {"iou": 1}  # that head needs no NMS
    return write_model(folder, text, config, arrays, metadata)


def _live_model(loaded: Checkpoint, wirings: Wirings) -> "LiveModel | TrtxError":
    """Load the model with the user's code, or return the error, which matters only for unknown classes.

    A head that inherits all that it computes from one of upstream's is given that one's class.
    """
    from trtx.importer.checkpoint.live import LiveModel

    try:
        live = LiveModel(loaded)
    except TrtxError as error:
        return error
    key, head = _last_layer(loaded)
    if key and not wirings.find(head) and (base := live.known_base(head)):
        vars(head)["class_name"] = base
    return live


def _last_layer(loaded: Checkpoint) -> tuple[str, Record]:
    numbered = (loaded.model or Record()).children.get(layers.PREFIX, Record()).children
    return next(reversed(numbered.items()), ("", Record()))


def _with_remaining_head(loaded: Checkpoint) -> Checkpoint | None:
    """Rename a fused head's one-to-one branches as its main ones, if fusing left no others."""
    key, head = _last_layer(loaded)
    if "cv2" in head.children or f"{layers.ONE_TO_ONE}cv2" not in head.children:
        return None
    log.warning("fusing left only the one-to-one head, so its weights are written without `one2one_`")
    head.attributes["_modules"] = {
        name.removeprefix(layers.ONE_TO_ONE): child for name, child in head.children.items()
    }
    path = f"{layers.PREFIX}.{key}."
    arrays = {name.replace(path + layers.ONE_TO_ONE, path): array for name, array in loaded.arrays.items()}
    return replace(loaded, arrays=arrays)


@dataclass(frozen=True)
class _Template:
    """The parts of the netdef that both translations share."""

    candidates: Candidates
    helpers: tuple[Definition, ...]
    shape: tuple[int, int, int]
    outputs: tuple[str, ...]
    blocks: tuple[str, ...]  # the shipped files that it uses

    def text(self, lines: Sequence[Line], blocks: Iterable[Definition], ignore: Sequence[str]) -> str:
        defaults = ", ".join(f"{name}: {literal(value)}" for name, value in self.candidates.defaults.items())
        defined: list[Definition | str] = [_FUSED_CBR] if self.candidates.fused else []
        defined += [f"{name}(x): {call}" for call, name in self.candidates.helpers.items()]
        return writer.netdef_text(
            {layers.IMAGES: self.shape},
            lines,
            self.outputs,
            use=self.blocks,
            ignore=ignore,
            defaults=[f"CBR: {{{defaults}}}"],
            define=[*defined, *self.helpers, *blocks],
            prefix=layers.PREFIX,
        )


def _load(text: str) -> netdef.Netdef:
    return netdef.load(yamlfile.parse(text, "netdef.yaml"))


def _netdef_and_config(
    loaded: Checkpoint, weights: Weights, wirings: Wirings, live: "LiveModel | TrtxError | None"
) -> tuple[str, dict[str, Any], Weights]:
    """Return the netdef's text, the config's settings, and the weights with any that the netdef adds."""
    metadata, model = weights.facts, loaded.model or Record()
    found = layers.read(loaded.model, metadata.task, wirings.own)
    head = next(layer for layer in found if layer.output)
    size = settings.size(metadata, head.module)
    outputs = tuple(layer.output for layer in found if layer.output)
    blocks: tuple[str, ...] = ("blocks/yolo",)
    if rtdetr.is_head(head.module):
        rtdetr.prepare(head.module, head.path)
        blocks += (rtdetr.BLOCKS,)
    template = _Template(
        Candidates(model), (*wirings.helpers.values(),), (settings.channels(model), *size), outputs, blocks
    )
    library = replace(_load(template.text([parse_line("0", 0, Place(""))], (), ())), path=loaded.path)

    tracer = None
    if live and not isinstance(live, TrtxError):
        from trtx.importer.checkpoint.tracing import Tracer

        tracer = Tracer(live, wirings, template.shape, head.module)
    try:
        exact = ExactTranslation(model, found, library, weights, wirings, tracer, live is None).run()
    except UnknownClassError as error:
        if isinstance(live, TrtxError):
            raise TrtxError(live.cause, *live.hints, f"without it, {error.cause}", *error.hints) from None
        raise
    if isinstance(live, TrtxError):
        log.warning("the import was not compared with your model: %s", live)
    if traced := dict.fromkeys(block_name(each.class_name) for each in exact.translator.traced.values()):
        log.info("traced %s with your code", ", ".join(traced))
    graph, ignore = netdef.expand(exact.netdef, netdef.Request()), exact.netdef.ignore

    lists = {
        layer.path: [f"{layers.PREFIX}.{key}" for key in layer.sources] for layer in found if layer.takes_list
    }
    matcher = Matcher(library, graph, lists, template.candidates)
    short = Translator(wirings, library, tracer, matcher)
    short_lines = layers.lines(found, short, {*graph.by_name, *graph.layers})
    config = _config(graph, model, head, weights, size)
    # A child that is named like a function, such as `relu`, can hide it from a shipped block's settings.
    for written, translator in ((short_lines, short), (exact.netdef.layers, exact.translator)):
        text = template.text(written, translator.definitions.values(), ignore)
        try:
            if matcher.computes_the_same(netdef.expand(_load(text), netdef.Request())):
                return text, config, exact.weights
        except TrtxError as error:
            log.debug("%s", error)
    raise TrtxError("its netdef does not read back as it was written", "run again with -v to see why")


def _config(
    graph: Graph, model: Record, head: layers.TopModule, weights: Weights, size: tuple[int, int]
) -> dict[str, Any]:
    result, task, labels = graph[head.output], weights.facts.task, weights.facts.labels
    config: dict[str, Any] = {}
    classes: object = None
    if isinstance(result.op, YoloDecode):
        if (stated := settings.strides(head.module)) and stated != result.op.strides:
            raise TrtxError(
                f"{head.path} scales its boxes by {list(stated)}, and its maps have strides of "
                f"{list(result.op.strides)}",
                "correct the head's `stride` and save the model again",
            )
        config["task"], classes = tasks.of_decoder(result.op), result.op.classes
    elif rtdetr.is_head(head.module):
        config, classes = {"task": task, **rtdetr.SETTINGS}, head.module.attributes["nc"]
    elif tasks.named(task).reads_logits:
        config["task"], classes = task, result.shape[1]
        config["preprocess"] = settings.classifier_preprocess(model)
    else:
        log.warning("%s is no head that trtx knows, so the engine will give its raw output", head.path)
    config["size"] = size[0] if size[0] == size[1] else f"{size[0]}x{size[1]}"
    return config | ({"labels": list(labels)} if labels and len(labels) == classes else {})
