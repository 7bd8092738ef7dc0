"""An ONNX model in memory, and the few ways in which it is edited."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import NodeProto, TensorProto, ValueInfoProto, external_data_helper, helper, numpy_helper

from trtx.errors import TrtxError
from trtx.formats import files
from trtx.nvidia.plugins import Plugin

MAX_BYTES = 2**31 - 1  # protobuf's limit; larger models keep their weights in other files
MIN_OPSET = 11  # for the nodes that are added
SMALL = 64  # values: a tensor this small may be a shape
STANDARD = ("", "ai.onnx")
_EXPORT = "export it again"


class Onnx:
    """Weights that lie in other files stay there: the parser reads them itself."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path, self.on_disk = path, content is None
        self.proto = _decode(_read(path) if content is None else content, path)
        self.graph = self.proto.graph
        self.opsets = {"" if x.domain in STANDARD else x.domain: x.version for x in self.proto.opset_import}
        self.plugins: dict[str, Plugin] = {}  # by operator
        self.filled: set[str] = set()  # the inputs that constants have replaced
        weights = {tensor.name for tensor in self.graph.initializer}  # old exporters list them as inputs too
        self.inputs = [value for value in self.graph.input if value.name not in weights]
        self.files = [path, *dict.fromkeys(map(self._data_file, self._external()))]
        self._names = weights | {value.name for value in self.inputs}
        self._names |= {name for node in self.nodes() for name in node.output}
        seen: set[str] = set()
        for index, node in enumerate(self.nodes()):
            if not node.name or node.name in seen:
                node.name = self._unused(f"{node.op_type}_{index}")
            seen.add(node.name)
        self._names |= seen

    def graphs(self) -> Iterator[onnx.GraphProto]:
        """The main graph, and the bodies of its branches and loops."""
        waiting = [self.graph]
        while waiting:
            yield (graph := waiting.pop())
            waiting += [x.g for node in graph.node for x in node.attribute if x.HasField("g")]

    def nodes(self) -> Iterator[NodeProto]:
        for body in (*self.graphs(), *self.proto.functions):
            yield from body.node

    def is_custom(self, node: NodeProto) -> bool:
        local = any((x.domain, x.name) == (node.domain, node.op_type) for x in self.proto.functions)
        return not (local or onnx.defs.has(node.op_type, "" if node.domain in STANDARD else node.domain))

    def tensors(self) -> Iterator[TensorProto]:
        for graph in self.graphs():
            yield from graph.initializer
        yield from (x.t for node in self.nodes() for x in node.attribute if x.HasField("t"))

    def values(self, tensor: TensorProto) -> np.ndarray:
        copy = TensorProto()
        copy.CopyFrom(tensor)  # reading external data changes the tensor
        return numpy_helper.to_array(copy, str(self.path.parent))

    def metadata_text(self, key: str) -> str:
        return next((entry.value for entry in self.proto.metadata_props if entry.key == key), "")

    def metadata_entry(self, key: str) -> Any:
        """An entry of the metadata, which YOLO's exporters write as Python literals."""
        try:
            return ast.literal_eval(self.metadata_text(key))
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return None

    def add(self, scope: str, kind: str, *inputs: Any, results: int = 1, **attributes: Any) -> str:
        """Appends a node, and gives the name of its first result. Inputs are names, or else constants."""
        if self.opsets.get("", 0) < MIN_OPSET:
            raise TrtxError(
                f"has opset {self.opsets.get('')}, and trtx edits only {MIN_OPSET} and later",
                f"{_EXPORT} with a later one",
                place=self.path,
            )
        sources = [x if isinstance(x, str) else self._constant(scope, x) for x in inputs]
        name = self._unused(f"/{scope}/{kind}")
        outputs = [name, *(f"{name}#{number}" for number in range(1, results))]
        self.graph.node.append(helper.make_node(kind, sources, outputs, name, **attributes))
        return name

    def replace_output(self, output: ValueInfoProto, tensor: str) -> None:
        """Gives an output's name to `tensor`, a float32 that was computed from it."""
        names = {output.name: self._unused(f"{output.name}/raw"), tensor: output.name}
        for node in self.nodes():
            for listed in (node.input, node.output):
                listed[:] = [names.get(name, name) for name in listed]
        for value in self.graph.initializer:
            value.name = names.get(value.name, value.name)
        output.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))

    def _constant(self, scope: str, values: Any) -> str:
        array = values if isinstance(values, np.ndarray) else np.array(values, np.int64)
        return self.add(scope, "Constant", value=numpy_helper.from_array(array))

    def _unused(self, stem: str) -> str:
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
        self._names.add(name := next(name for name in candidates if name not in self._names))
        return name

    def _external(self) -> Iterator[TensorProto]:
        return filter(external_data_helper.uses_external_data, self.tensors())

    def _data_file(self, tensor: TensorProto) -> Path:
        stated = {entry.key: entry.value for entry in tensor.external_data}
        location, extent = (
            Path(stated.get("location", "")),
            [stated.get(x, "0") for x in ("offset", "length")],
        )
        path, remedy = self.path.parent / location, f"copy that file again, or {_EXPORT}"
        if not self.on_disk:
            problem, remedy = "and bytes have no folder", "give the model's path"
        elif location.is_absolute() or ".." in location.parts or not all(map(str.isdecimal, extent)):
            problem, remedy = "at a place that ONNX does not allow", _EXPORT
        elif not files.is_file(path):
            problem, remedy = "which is missing", "put that file beside the model"
        elif path.stat().st_size < sum(map(int, extent)):
            problem = "which is truncated"
        else:
            return path
        raise TrtxError(f"keeps {tensor.name} in {location}, {problem}", remedy, place=self.path)


def declared(value: ValueInfoProto) -> tuple[int | str, ...]:
    """A size that is left open is its name, or `?`."""
    return tuple(
        size.dim_value if size.dim_value > 0 else size.dim_param or "?"
        for size in value.type.tensor_type.shape.dim
    )


def attributes(node: NodeProto) -> dict[str, Any]:
    """A custom operator's settings, without those that tell the parser where to look."""
    given = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    return {
        name: value[0] if isinstance(value, list) and len(value) == 1 else value
        for name, value in given.items()
        if name not in ("plugin_version", "plugin_namespace") and not name.startswith("trtx_")
    }


def _read(path: Path) -> bytes:
    if not files.is_file(path):
        raise TrtxError("no such ONNX file", "check the path", place=path)
    if path.stat().st_size > MAX_BYTES:
        raise TrtxError("passes ONNX's limit of 2 GiB", f"{_EXPORT} with external data", place=path)
    with files.reading(path) as file:
        return file.read()


def _decode(content: bytes, path: Path) -> onnx.ModelProto:
    if content.startswith(b"version https://git-lfs"):
        raise TrtxError("is a Git LFS pointer", "fetch the model with `git lfs pull`", place=path)
    try:
        proto = onnx.load_model_from_string(content)
    except DecodeError:
        proto = onnx.ModelProto()
    if not (proto.graph.node and proto.graph.output and proto.opset_import):
        raise TrtxError("is not an ONNX model, or is truncated", f"check the path, or {_EXPORT}", place=path)
    return proto
