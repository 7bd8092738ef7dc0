"""The network-API calls that a graph becomes, as data. Writing them down needs no TensorRT."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtx.compiler.tensorrt import pins
from trtx.graph import DataType, Dim, Graph, Node, Parameter, Shape, Symbolic, dims, ops
from trtx.graph.feeds import Feed
from trtx.nvidia.nvinfer import Version
from trtx.nvidia.plugins import Definition, Library


@dataclass(frozen=True)
class Member:
    """A member of one of TensorRT's enumerations."""

    enumeration: str
    name: str

    def __str__(self) -> str:
        return f"trt.{self.enumeration}.{self.name}"


_ARITHMETIC = ("convolution_nd", "deconvolution_nd", "scale_nd", "activation", "elementwise", "pooling_nd")
_COPYING = ("constant", "slice", "shuffle", "gather_v2", "concatenation", "topk")
TYPES = {
    "float32": Member("DataType", "FLOAT"),
    "float16": Member("DataType", "HALF"),
    "int8": Member("DataType", "INT8"),
    "int32": Member("DataType", "INT32"),
    "bool": Member("DataType", "BOOL"),
}


@dataclass(frozen=True, eq=False)
class Weights:
    label: str
    array: np.ndarray | None  # None for weights that a layer goes without
    dtype: str = "float32"

    def __str__(self) -> str:
        return "trt.Weights()" if self.array is None else f"<{self.label}>"


@dataclass(eq=False)
class Step:
    """One `network.add_<method>(*arguments)`, and what is then set on its layer."""

    name: str
    node: Node
    method: str
    arguments: tuple[Any, ...]
    attributes: dict[str, Any]
    inputs: dict[int, Tensor]  # for `set_input`
    pinned: DataType | None = None  # its precision, where a builder flag would leave that open

    def __str__(self) -> str:
        settings = [f".{name} = {_written(value)}" for name, value in self.attributes.items()]
        settings += [f".set_input({index}, {tensor})" for index, tensor in self.inputs.items()]
        return "; ".join([f"add_{self.method}({', '.join(map(_written, self.arguments))})", *settings])


@dataclass(frozen=True)
class Tensor:
    step: Step
    index: int = 0

    def __str__(self) -> str:
        return self.step.name


@dataclass(frozen=True)
class Output:
    name: str
    tensor: Tensor
    dtype: DataType


def _written(value: object) -> str:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)


def _unpin(steps: list[Step]) -> bool:
    for step in steps:
        step.pinned = None
    return bool(steps)


class Recipe:
    """Lowerings write here. `node` is the one being lowered, and its steps are named after it."""

    node: Node

    def __init__(self, graph: Graph, version: Version, channels_last: bool, pin_half: bool) -> None:
        self.graph = graph
        self.version = version
        self.channels_last = channels_last  # whether FP16 may enter the engine and the plugin as HWC8
        self.pin_half = pin_half
        self.half = any(node.float_type == "float16" for node in graph.nodes)
        self.int8 = any(node.dtype == "int8" for node in graph.nodes)
        self._unpinned = pins.unpinned(graph, self.int8)
        choices = (node for node in graph.nodes if isinstance(node.op, ops.Compare | ops.Where))
        self._compared = {name for node in choices for name in node.inputs}
        self.steps: list[Step] = []
        self.tensors: dict[str, Tensor] = {}  # by node
        self.outputs: list[Output] = []
        self._names: Counter[str] = Counter()
        self._made: dict[object, Tensor] = {}

    @property
    def dtype(self) -> DataType:
        """The type of the node's weights. A builder that is not strongly typed converts them itself."""
        return self.node.float_type if self.version.strongly_typed else "float32"

    @property
    def plugins(self) -> list[Definition | Library]:
        return list(
            dict.fromkeys(step.arguments[1].definition for step in self.steps if step.method == "plugin")
        )

    def is_channels_last(self, node: Node) -> bool:
        """Whether an input is taken as HWC8, which only the tuned FP16 image input is."""
        tuned = node.dtype == "float16" and not isinstance(node.op, Feed)
        return self.channels_last and tuned and not self.version.strongly_typed

    def input_shape(self, index: int = 0) -> Shape:
        return self.graph.by_name[self.node.inputs[index]].shape

    def add(self, method: str, *arguments: Any, **attributes: Any) -> Tensor:
        """Adds a layer that computes in the node's precision, if the node gives floats."""
        tensor = self.add_untyped(method, *arguments, **attributes)
        if self.node.type != "float":
            return tensor
        # Unpinned, the builder also compiles and times each FP16 layer in every FP32 layout.
        half = self.node.dtype == "float16" and self.pin_half and method in _ARITHMETIC
        half &= self.node.name not in self._unpinned
        if self.half and not self.version.strongly_typed and (half or self.node.dtype == "float32"):
            tensor.step.pinned = self.node.float_type
        return tensor

    def add_comparison(self, a: Tensor, b: Tensor, operation: Member) -> Tensor:
        """Adds a layer that gives bool, and that must not round the floats of an FP32 node."""
        tensor = self.add_untyped("elementwise", a, b, operation)
        if self.graph.by_name[self.node.inputs[0]].type == "float":
            self.hold_in_fp32(tensor)
        return tensor

    def hold_in_fp32(self, tensor: Tensor) -> None:
        """Pins a layer of an FP32 node, where the FP16 flag would leave its precision open."""
        if self.node.dtype == "float32" and self.half and not self.version.strongly_typed:
            tensor.step.pinned = "float32"

    def unpin_copies(self) -> bool:
        """Leaves open the precision of the layers that only copy values, and tells whether any was pinned."""
        return _unpin([step for step in self.steps if step.pinned and step.method in _COPYING])

    def unpin_half(self) -> bool:
        """Leaves open the precision of the FP16 layers, and tells whether any was pinned."""
        return _unpin([step for step in self.steps if step.pinned == "float16"])

    def add_untyped(self, method: str, *arguments: Any, **attributes: Any) -> Tensor:
        """A layer to which precision does not apply: an input, a constant, a cast or a size."""
        name = f"{self.node.name}#{method}"
        self._names[name] += 1
        number = self._names[name] if self._names[name] > 1 else ""
        inputs = attributes.pop("set_input", {})
        self.steps.append(Step(f"{name}{number}", self.node, method, arguments, attributes, inputs))
        return Tensor(self.steps[-1])

    def weights(self, parameter: Parameter | None) -> Weights:
        if parameter is None:
            return Weights("", None, self.dtype)
        return Weights(parameter.name, self.graph.values[parameter.name], self.dtype)

    def constant(self, value: Parameter | float, rank: int) -> Tensor:
        """A constant with axes of 1 added in front, since TensorRT broadcasts only between equal ranks."""
        if isinstance(value, Parameter):
            shape, weights = value.shape, self.weights(value)
        else:
            shape, weights = (), Weights(f"{value:g}", np.array([value]), self.dtype)
        constant = self.add_untyped("constant", (1,) * (rank - len(shape)) + shape, weights)
        # Unpinned, it may be stored rounded and widened for its reader. A pass's tables, such as a decoder's
        # grid, have no need of a pin, and each pin is one more that TensorRT 8.6 may refuse.
        if not self.node.is_generated or self.node.name in self._compared:
            self.hold_in_fp32(constant)
        return constant

    def read(self, name: str, dtype: DataType) -> Tensor:
        """Returns a node's result, in this precision if it is a float."""
        tensor = self.tensors[name]
        if self.graph.by_name[name].type != "float":
            return tensor
        # TensorRT has layers write straight into a concatenation, and one in FP16 can make it all FP16.
        joins = isinstance(self.node.op, ops.Concat) and self.node.dtype == "float32"
        if self.graph.by_name[name].float_type == dtype or not (self.version.strongly_typed or joins):
            return tensor
        if (name, dtype) not in self._made:
            self._made[name, dtype] = self.add("cast", tensor, TYPES[dtype])
        return self._made[name, dtype]

    def sizes(self, shape: Shape) -> Tensor:
        """A shape tensor, worked out at run time from the inputs' sizes."""
        if shape not in self._made:
            self._made[shape] = self.add_untyped(
                "concatenation", [self._size(size) for size in shape], axis=0
            )
        return self._made[shape]

    def _size(self, size: Dim) -> Tensor:
        if size not in self._made:
            self._made[size] = self._polynomial(size) if isinstance(size, Symbolic) else self._integer(size)
        return self._made[size]

    def _integer(self, value: int) -> Tensor:
        return self.add_untyped("constant", (1,), Weights(str(value), np.array([value]), "int32"))

    def _polynomial(self, size: Symbolic) -> Tensor:
        (names, coefficient), *others = size.terms
        if others:
            return self._arithmetic("SUM", Symbolic(size.terms[:1]), size - Symbolic(size.terms[:1]))
        if len(names) > 1 or coefficient != 1:
            return self._arithmetic("PROD", dims.symbol(names[0]), size // dims.symbol(names[0]))
        source, axis, step = next(
            (node, axis, given.terms[0][1])
            for node in self.graph.inputs
            for axis, given in enumerate(node.shape)
            if isinstance(given, Symbolic) and given.terms[0][0] == names
        )
        whole = self.add_untyped("shape", self.tensors[source.name])
        if self.version.int64_shapes:
            whole = self.add_untyped("cast", whole, TYPES["int32"])
        one = self.add_untyped("slice", whole, (axis,), (1,), (1,))
        divide = Member("ElementWiseOperation", "FLOOR_DIV")
        return one if step == 1 else self.add_untyped("elementwise", one, self._size(step), divide)

    def _arithmetic(self, operation: str, a: Dim, b: Dim) -> Tensor:
        return self.add_untyped(
            "elementwise", self._size(a), self._size(b), Member("ElementWiseOperation", operation)
        )
