"""`trtx import`: a YOLOv5 or Ultralytics checkpoint as a netdef, a config and weights.

The model is written twice. The first netdef spells out every module, so it is right whatever was changed. The
second, which is the one saved, calls shipped blocks where it can, and must expand to the same graph.
"""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from trtx import netdef
from trtx.errors import Place, TrtxError
from trtx.formats import yamlfile
from trtx.graph import Graph
from trtx.graph.yolo import YoloDecode
from trtx.importer import trees
from trtx.importer.checkpoint import layers, settings
from trtx.importer.checkpoint.guesses import Guesser
from trtx.importer.checkpoint.matching import Matcher
from trtx.importer.checkpoint.spelling import Speller
from trtx.importer.checkpoint.wirings import Wirings
from trtx.importer.leaves import literal
from trtx.importer.output import write_model
from trtx.netdef.syntax import Definition, Line, parse_line
from trtx.weights import Weights
from trtx.weights.checkpoint import Checkpoint, Record, damage_reported
from trtx.weights.convert import open_checkpoint
from trtx.weights.describe import stated_facts, with_anchor_entries
from trtx.weights.reader import is_finite, refuse_not_finite

log = logging.getLogger(__name__)

_FUSED = (
    "CBR(x, *, c, k=1, s=1, p=none, d=1, g=1, act=relu):   # each batch norm was fused into its convolution",
    "  conv: Conv(c=c, k=k, s=s, p=p, d=d, g=g, bias=true)",
    "  act: act()",
)


def import_checkpoint(checkpoint: str | Path, folder: Path, use: Iterable[Path] = ()) -> Path:
    """Write the three files in `folder`, and return the config. `use` holds blocks for unknown classes."""
    wirings = Wirings(use)
    loaded = open_checkpoint(checkpoint)
    with damage_reported(loaded.path), np.errstate(over="ignore"):
        try:
            renamed = _with_remaining_head(loaded)
            loaded = renamed or loaded
            arrays, facts = with_anchor_entries(loaded), stated_facts(loaded)
            flat = {name: np.asarray(array, np.float32).ravel() for name, array in arrays.items()}
            refuse_not_finite([name for name, array in flat.items() if not is_finite(array)], loaded.path)
            facts = facts.model_copy(update={"shapes": {name: array.shape for name, array in arrays.items()}})
            text, config = _describe(loaded, Weights(loaded.path, flat, facts), wirings)
        except TrtxError as error:
            error.place = error.place or loaded.path
            raise
    if renamed:
        config["postprocess"] = {"iou": 1}  # that head needs no NMS
    return write_model(folder, text, config, arrays, facts)


def _with_remaining_head(loaded: Checkpoint) -> Checkpoint | None:
    """Fusing may leave only the one-to-one branches of a head. They then take the others' names."""
    numbered = (loaded.model or Record()).children.get(layers.PREFIX, Record()).children
    key, head = next(reversed(numbered.items()), ("", Record()))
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
class _Page:
    """The parts of the netdef that do not depend on how its layers are written."""

    guesser: Guesser
    helpers: tuple[Definition, ...]
    shape: tuple[int, int, int]
    outputs: tuple[str, ...]

    def text(self, lines: Sequence[Line], blocks: Iterable[Definition], ignore: Sequence[str]) -> str:
        defaults = ", ".join(f"{name}: {literal(value)}" for name, value in self.guesser.defaults.items())
        defined = [
            *(_FUSED if self.guesser.fused else ()),
            *(f"{name}(x): {call}" for call, name in self.guesser.helpers.items()),
            *(line for block in (*self.helpers, *blocks) for line in trees.definition_text(block)),
        ]
        parts = [
            "netdef: 1",
            "use: [blocks/yolo]",
            *([f"ignore: {json.dumps(list(dict.fromkeys(ignore)), ensure_ascii=False)}"] if ignore else []),
            *_section("defaults", [f"CBR: {{{defaults}}}"]),
            *_section("define", defined),
            *_section("inputs", [f"{layers.IMAGES}: {literal(self.shape)}"]),
            f"prefix: {layers.PREFIX}",
            *_section("layers", [trees.line_text(line) for line in lines]),
            f"outputs: [{', '.join(self.outputs)}]",
        ]
        return "\n".join(parts) + "\n"


def _section(name: str, lines: Sequence[str]) -> list[str]:
    return [f"{name}:", *(f"  {line}" for line in lines)] if lines else []


def _load(text: str) -> netdef.Netdef:
    return netdef.load(yamlfile.parse(text, "netdef.yaml"))


def _describe(loaded: Checkpoint, weights: Weights, wirings: Wirings) -> tuple[str, dict[str, Any]]:
    """The netdef's text and the config."""
    facts, model = weights.facts, loaded.model or Record()
    found = layers.read(loaded.model, facts.task)
    head = next(layer for layer in found if layer.output)
    size = settings.size(facts, head.module)
    outputs = tuple(layer.output for layer in found if layer.output)
    page = _Page(Guesser(model), (*wirings.helpers.values(),), (settings.channels(model), *size), outputs)
    library = replace(_load(page.text([parse_line("0", 0, Place(""))], (), ())), path=loaded.path)

    exact = Speller(wirings, library)
    lines = layers.lines(found, exact)
    # anchor_grid and strides are written for tensorrtx, and follow from the rest.
    unused = [f"{head.path}.{name}" for name in ("anchor_grid", "strides")]
    ignore = [*(name for name in unused if name in weights.arrays), *exact.ignored]
    ignore += ["criterion.*"] * ("criterion" in model.children)
    # Its lines keep their places, so that a mistake in a user's block is reported where it was written.
    definitions = {**library.definitions, **wirings.helpers, **exact.definitions}
    spelt = replace(library, definitions=definitions, layers=lines, ignore=tuple(ignore))
    graph = netdef.expand(spelt, netdef.Request(place=loaded.path))
    netdef.bind(spelt, netdef.Request(), weights)

    lists = {
        layer.path: [f"{layers.PREFIX}.{key}" for key in layer.sources] for layer in found if layer.takes_list
    }
    matcher = Matcher(library, graph, lists, page.guesser)
    short = Speller(wirings, library, matcher)
    short_lines = layers.lines(found, short, {*graph.by_name, *graph.layers})
    config = _config(graph, model, head, weights, size)
    # A child that is named like a function, such as `relu`, can hide it from a shipped block's settings.
    for written, speller in ((short_lines, short), (lines, exact)):
        text = page.text(written, speller.definitions.values(), ignore)
        try:
            if matcher.equals(netdef.expand(_load(text), netdef.Request())):
                return text, config
        except TrtxError as error:
            log.debug("%s", error)
    raise TrtxError("its netdef does not read back as it was written", "run again with -v to see why")


def _config(
    graph: Graph, model: Record, head: layers.Layer, weights: Weights, size: tuple[int, int]
) -> dict[str, Any]:
    result, labels = graph[head.output], weights.facts.labels
    config: dict[str, Any] = {}
    classes: object = None
    if isinstance(result.op, YoloDecode):
        if (stated := settings.strides(head.module)) and stated != result.op.strides:
            raise TrtxError(
                f"{head.path} scales its boxes by {list(stated)}, and its maps have strides of "
                f"{list(result.op.strides)}",
                "correct the head's `stride` and save the model again",
            )
        config["task"], classes = result.op.task, result.op.classes
    elif weights.facts.task == "classify":
        config["task"], classes = "classify", result.shape[1]
        config["preprocess"] = settings.classifier_preprocess(model)
    else:
        log.warning("%s is no head that trtx knows, so the engine will give its raw output", head.path)
    config["size"] = size[0] if size[0] == size[1] else f"{size[0]}x{size[1]}"
    return config | ({"labels": list(labels)} if labels and len(labels) == classes else {})
