"""Frees a model from the batch that it was exported with.

An exporter folds the batch into constants. The model is traced twice, as it is and at a multiple of its
batch; a node whose input has grown and whose constant has not is made to read the batch at run time.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy

from onnx import NodeProto

from trtx.compiler.onnx.reading import STANDARD, Onnx
from trtx.compiler.onnx.tracing import ShapeTrace
from trtx.errors import TrtxError
from trtx.graph.dims import show

GROWTH = 7
REMEDY = "export it with a dynamic batch, or with the batch that you want"


def free_batch(model: Onnx, shapes: Mapping[str, tuple[int, ...]], batched: Collection[str]) -> None:
    """`shapes` are the inputs' as exported. Those in `batched` have the batch as their first axis."""
    _Rebatcher(model, shapes, batched).run()


class _Rebatcher:
    def __init__(self, model: Onnx, shapes: Mapping[str, tuple[int, ...]], batched: Collection[str]) -> None:
        self.model, self.source = model, next(iter(batched))
        self.batch = shapes[self.source][0]
        grown = {name: (GROWTH * self.batch, *shapes[name][1:]) for name in batched}
        self.small, self.large = ShapeTrace(model, shapes), ShapeTrace(model, {**shapes, **grown})
        self.batch_indices: set[str] = set()  # the integer tensors that are computed from Range(batch)

    def run(self) -> None:
        nodes = self.model.graph.node
        waiting = list(map(deepcopy, nodes))
        del nodes[:]
        for node in waiting:
            self.small.step(node)
            start = len(nodes)
            if node.domain in STANDARD:
                self.mend(node)
            nodes.append(node)
            for added in nodes[start:]:
                self.large.step(added)
            if lost := [
                name for name in node.output if self.small.shape(name) and not self.large.shape(name)
            ]:
                raise self.refusal(node, lost[0])
            self.check_indices(node)
        for output in self.model.graph.output:
            if self.small.shape(output.name) is not None and self.axis(output.name) is None:
                raise TrtxError(f"{output.name} does not follow the batch", REMEDY, place=self.model.path)

    def axis(self, name: str) -> int | None:
        """The axis that holds the batch."""
        pairs = zip(self.small.shape(name) or (), self.large.shape(name) or (), strict=False)
        return next((axis for axis, (small, large) in enumerate(pairs) if small != large), None)

    def check_indices(self, node: NodeProto) -> None:
        """Refuses to index a constant, such as DETR's mask, by image, which would read past its end."""
        counts_images = node.op_type == "Range" and self.axis(node.output[0]) is not None
        passes_on = node.op_type != "Shape" and not self.batch_indices.isdisjoint(node.input)
        if node.op_type.startswith("Gather") and not self.batch_indices.isdisjoint(node.input[1:]):
            if self.small.shape(node.input[0]) is not None and self.axis(node.input[0]) is None:
                raise self.refusal(node, node.output[0])
        elif counts_images or passes_on:
            self.batch_indices.update(filter(self.small.is_index, node.output))

    def mend(self, node: NodeProto) -> None:
        axis = next((axis for axis in map(self.axis, node.input) if axis is not None), None)
        if axis is None:
            return
        if node.op_type == "Concat":
            self.repeat_constants(node, axis)
            return
        before, after = self.small.shape(node.input[0]), self.small.shape(node.output[0])
        index = {"Reshape": 1, "Resize": 3, "Expand": 1}.get(node.op_type, len(node.input))
        target = self.large.values.get(node.input[index]) if index < len(node.input) else None
        if before is None or after is None or target is None or len(target) != len(after):
            return
        if node.op_type == "Reshape":
            axis = self.reshaped_axis(node, before, after, axis)
        else:
            axis += len(after) - len(before)
        if target[axis] == after[axis] and after[axis] % self.batch == 0:
            node.input[index] = self.with_batch(node.input[index], len(after), axis, after[axis])

    def reshaped_axis(self, node: NodeProto, before: Sequence[int], after: Sequence[int], axis: int) -> int:
        """Where the batch goes. The outermost stays so; one further in must keep an axis of its own."""
        if axis == 0 and after and after[0] % self.batch == 0:
            return 0
        for candidate, size in enumerate(after):
            if size == before[axis] and math.prod(after[:candidate]) == math.prod(before[:axis]):
                return candidate
        raise self.refusal(node, node.output[0])

    def repeat_constants(self, node: NodeProto, axis: int) -> None:
        """As for a transformer's class token, which is joined to every image."""
        for index, name in enumerate(node.input):
            shape = self.large.shape(name)
            if shape and shape[axis] == 1 and axis != node.attribute[0].i % len(shape):
                target = self.with_batch(shape, len(shape), axis, 1)
                node.input[index] = self.model.add("batch", "Expand", name, target)

    def with_batch(self, target: str | Sequence[int], rank: int, axis: int, size: int) -> str:
        """A shape tensor like `target`, but for one size that grows with the batch."""
        add = self.model.add
        batch = add("batch", "Gather", add("batch", "Shape", self.source), [0])
        if size != self.batch:
            batch = add("batch", "Mul", batch, [size // self.batch])
        joined = add("batch", "Concat", target, batch, axis=0)
        return add("batch", "Gather", joined, [rank if index == axis else index for index in range(rank)])

    def refusal(self, node: NodeProto, result: str) -> TrtxError:
        return TrtxError(
            f"{node.name}, a {node.op_type} to {show(self.small.shape(result) or ())}, "
            f"is tied to a batch of {self.batch}",
            REMEDY,
            place=self.model.path,
        )
