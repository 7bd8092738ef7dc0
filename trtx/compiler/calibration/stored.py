"""Reads and writes the calibration file: each tensor's scales, and the model they were measured on."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from trtx.compiler.model import Model
from trtx.compiler.passes import TensorScale
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.manifest import Preprocess, Record
from trtx.graph import Graph, Node, dims, ops
from trtx.graph.yolo import YoloDecode

FORMAT = 1
MAX_BYTES = 16 << 20
AGAIN = "calibrate this model, with --calibration DIR"

Scale = Annotated[float, Field(ge=0)]


class Scales(Record):
    """Holds the value of one INT8 step, by each method."""

    entropy: Scale
    percentile: Scale
    max: Scale
    means: tuple[float, ...] = ()  # of each channel, where a convolution reads it


class Subject(Record):
    """Identifies all that the scales depend on, apart from the images."""

    weights: str
    size: tuple[int, ...]
    network: str
    preprocess: Preprocess

    @staticmethod
    def of(model: Model) -> Subject:
        """Identifies a model, which must have a batch of 1 so that one file serves every batch."""
        network = hashlib.sha256()
        for description, node in _described(model.graph):
            network.update(repr(description).encode())
            for parameter in node.op.parameters:  # the netdef's own numbers are among these
                network.update(model.graph.values[parameter.name].tobytes())
        return Subject(
            weights=model.weights_digest or "",
            size=dims.evaluate(model.graph.inputs[0].shape[2:], {}),
            network=network.hexdigest(),
            preprocess=model.config.settings.preprocess.model_copy(update={"skip_rows": True}),
        )

    def difference(self, wanted: Subject) -> str | None:
        if self.weights != wanted.weights:
            return "other weights"
        if self.size != wanted.size:
            return "size {}, not {}".format(*("x".join(map(str, each.size)) for each in (self, wanted)))
        if self.network != wanted.network:
            return "another netdef, or other params"
        return None if self.preprocess == wanted.preprocess else "other preprocessing"


def _described(graph: Graph) -> Iterator[tuple[tuple[object, ...], Node]]:
    """Yields what is hashed of each node. Stored files hash the three nodes of an argmax as one."""
    argmaxes = {node.name: top for node in graph.nodes if (top := graph.argmax_behind(node))}
    inside = {name for last, top in argmaxes.items() for name in (top.name, *graph.by_name[last].inputs)}
    for node in graph.nodes:
        if (top := argmaxes.get(node.name)) and isinstance(top.op, ops.TopK):
            yield (node.name, "ArgMax", [("axis", top.op.axis)], top.inputs), node
        elif node.name not in inside and not isinstance(node.op, YoloDecode):  # no scale depends on decoding
            # Settings at their defaults are left out, so that a new one outdates no file.
            settings = [(f.name, v) for f in fields(node.op) if (v := getattr(node.op, f.name)) != f.default]
            yield (node.name, type(node.op).__name__, settings, node.inputs), node


class Calibration(Record):
    trtx_calibration: Literal[1] = 1
    model: str
    subject: Subject
    images: int
    images_sha256: str
    scales: dict[str, Scales]

    def by_method(self, method: str) -> dict[str, TensorScale]:
        """Returns each tensor's scale as one method chose it: entropy, percentile or max."""
        return {name: TensorScale(getattr(each, method), each.means) for name, each in self.scales.items()}

    def save(self, path: Path) -> None:
        files.check_output(path, (), "calibration")
        files.write_bytes(path, self.model_dump_json(indent=1).encode() + b"\n")


def read(path: Path) -> Calibration:
    text = files.read_text(path, MAX_BYTES)
    if text.startswith("TRT-"):
        raise TrtxError("is a TensorRT calibration table, which names no weights", AGAIN, place=path)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TrtxError(f"is not a calibration file: {error}", AGAIN, place=path) from error
    version = data.get("trtx_calibration") if isinstance(data, dict) else None
    if version is None:
        raise TrtxError("is not a calibration file", AGAIN, place=path)
    if version != FORMAT:
        raise TrtxError(f"calibration format {version} is unknown", f"upgrade trtx, or {AGAIN}", place=path)
    try:
        return Calibration.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise TrtxError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}", AGAIN, place=path) from None
