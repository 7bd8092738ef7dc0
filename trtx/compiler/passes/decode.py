"""YoloDecode as native layers, for TensorRT-RTX and for engines that must load with no plugin."""

import numpy as np

from trtx.compiler.passes.rewrite import Rewrite, Steps
from trtx.graph import Dim, Graph, Node, Symbolic, dims, ops
from trtx.graph.yolo import DARKNET_HEADS, Section, YoloDecode

MAX_CELLS = 4096  # along one side of a map whose size is chosen at run time


def decode_with_layers(graph: Graph) -> Graph:
    rewrite = Rewrite(graph)
    for node in graph.nodes:
        if isinstance(node.op, YoloDecode):
            _Decoder(rewrite, node, node.op).write()
        rewrite.keep(node)
    return rewrite.graph()


class _Decoder(Steps):
    """Works on [batch, anchors, channels, height, width] throughout."""

    def __init__(self, rewrite: Rewrite, node: Node, head: YoloDecode) -> None:
        super().__init__(rewrite, node)
        self.head = head
        self.table = rewrite.values[head.table.name].reshape(head.table.shape) if head.table else np.ones(1)
        self.maps = [rewrite.nodes[name] for name in node.inputs]

    def write(self) -> None:
        levels = map(self.level, range(len(self.head.strides)))
        self.rewrite.add(self.node.name, ops.Concat(1), *levels, like=self.node)

    def level(self, index: int) -> Node:
        head, stride = self.head, float(self.head.strides[index])
        box, logits, *extras = (self.section(section) for section in head.sections(index) if section.size)
        cells = self.grid(box)
        score = self.function("sigmoid", self.add(ops.Reduce("max", (2,), keep=True), logits))
        if head.coupled:
            centre, half = self.centred(box, cells, index)
            score = self.binary("mul", score, self.function("sigmoid", self.channels(box, 4, 1)))
        else:
            offset, half = self.from_sides(box)
            if head.angle:
                squashed = extras[0] if head.direct else self.function("sigmoid", extras[0])
                extras = [
                    squashed if head.direct else self.binary("mul", self.binary("sub", squashed, 0.25), np.pi)
                ]
                offset = self.rotated(offset, extras[0])
            centre = self.binary("add", offset, self.binary("add", cells, 0.5))
        if head.keypoints:
            extras = [self.points(extras[0], cells, stride, head.keypoints)]
        corners = self.add(ops.Concat(2), self.binary("sub", centre, half), self.binary("add", centre, half))
        rows = self.add(
            ops.Concat(2),
            self.binary("mul", corners, stride),
            score,
            self.best_class(logits),
            *extras,
        )
        batch, anchors, columns, height, width = rows.shape
        return self.add(ops.Shuffle((0, 1, 3, 4, 2), (batch, anchors * height * width, columns)), rows)

    def best_class(self, logits: Node) -> Node:
        """Returns the index of the largest logit as a float, which is how a row holds its class."""
        name = next(self._names)
        best = self.rewrite.add(f"{name}#topk", ops.TopK(1, 2), logits, like=self.node)
        index = self.rewrite.add(f"{name}#indices", ops.Item(1), best, like=self.node)
        return self.rewrite.add(name, ops.Cast("float"), index, like=self.node)

    def centred(self, box: Node, cells: Node, level: int) -> tuple[Node, Node]:
        """Returns a coupled head's centre and half sides."""
        offset, size = self.channels(box, 0, 2), self.channels(box, 2, 2)
        if self.head.head == "grid":
            return self.binary("add", offset, cells), self.binary("mul", self.function("exp", size), 0.5)
        anchors = self.table[level][None, ..., None, None]
        scale: np.ndarray | float = 2.0
        if self.head.head in DARKNET_HEADS:
            anchors, scale = anchors[:, :, :2] / self.head.strides[level], anchors[:, :, 2:]
        offset = self.binary("mul", self.function("sigmoid", offset), scale)
        offset = self.binary("sub", offset, (scale - 1) / 2)
        if self.head.head == "darknet":
            half = self.binary("mul", self.function("exp", size), anchors / 2)
        else:
            growth = self.function("sigmoid", size)
            half = self.binary("mul", self.binary("mul", growth, growth), 2 * anchors)
        return self.binary("add", offset, cells), half

    def from_sides(self, box: Node) -> tuple[Node, Node]:
        """Turns the distances to the four sides into the centre's offset and the half sides."""
        if self.head.head == "dfl":
            weights = self.add(ops.Softmax(2), self.regroup(box, 4))
            weighted = self.binary("mul", weights, self.table.reshape(1, 1, -1, 1, 1))
            box = self.regroup(self.add(ops.Reduce("sum", (2,), keep=True), weighted), 1)
        halved = self.binary("mul", box, 0.5)
        near, far = self.channels(halved, 0, 2), self.channels(halved, 2, 2)
        return self.binary("sub", far, near), self.binary("add", far, near)

    def rotated(self, offset: Node, angle: Node) -> Node:
        across = self.add(
            ops.Concat(2), self.binary("mul", self.channels(offset, 1, 1), -1.0), self.channels(offset, 0, 1)
        )
        along = self.binary("mul", offset, self.function("cos", angle))
        return self.binary("add", along, self.binary("mul", across, self.function("sin", angle)))

    def points(self, extras: Node, cells: Node, stride: float, keypoints: tuple[int, int]) -> Node:
        each = self.regroup(extras, keypoints[0])
        raw = self.channels(each, 0, 2)
        offset = self.binary("add", raw, 0.5) if self.head.direct else self.binary("mul", raw, 2.0)
        points = self.binary("mul", self.binary("add", offset, cells), stride)
        if keypoints[1] == 3:
            points = self.add(ops.Concat(2), points, self.function("sigmoid", self.channels(each, 2, 1)))
        return self.regroup(points, 1)

    def section(self, section: Section) -> Node:
        return self.channels(
            self.regroup(self.maps[section.map], self.head.anchors), section.start, section.size
        )

    def function(self, kind: ops.ActivationKind, x: Node) -> Node:
        return self.add(ops.Activation(kind), x)

    def regroup(self, x: Node, groups: int) -> Node:
        batch, *channels, height, width = x.shape
        return self.add(
            ops.Shuffle(reshape=(batch, groups, dims.volume(channels) // groups, height, width)), x
        )

    def channels(self, x: Node, start: int, count: int) -> Node:
        return self.part(x, 2, start, count)

    def grid(self, like: Node) -> Node:
        """Returns each cell's x and y: [1, 1, 2, height, width]."""

        def positions(channel: int, axis: int, size: Dim) -> Node:
            count = MAX_CELLS if isinstance(size, Symbolic) else size
            table = np.zeros((1, 1, 2, count))
            table[0, 0, channel] = np.arange(count)
            whole = self.constant(np.expand_dims(table, 7 - axis))
            return whole if count == size else self.add(ops.Slice.along(whole.shape, axis, 0, size), whole)

        return self.binary("add", positions(0, 4, like.shape[4]), positions(1, 3, like.shape[3]))
