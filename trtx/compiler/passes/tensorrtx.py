"""`layout: tensorrtx`: the tensor names and the output buffer that tensorrtx's programs read.

Unlike the other passes, this one changes a graph's interface, so it comes last and is not probed.
"""

import logging
import re
from dataclasses import replace

import numpy as np

from trtx import tasks
from trtx.compiler.config import Config, Tensorrtx
from trtx.compiler.passes.rewrite import Rewrite, Steps
from trtx.errors import TrtxError
from trtx.formats.manifest import Buffer
from trtx.graph import Graph, Node, Symbolic, dims, ops
from trtx.graph.yolo import YoloDecode

log = logging.getLogger(__name__)

MAX_CANDIDATES = 1 << 21  # whose keys all differ in float32
_NAMES = {"yolov5": ("data", "prob"), "yolov8": ("images", "output")}
_PROTOTYPES = "proto"
# tensorrtx's yolo26 programs draw every record, with no threshold and no NMS. These are its config.h's.
_YOLO26 = {"records": 300, "floor": 0.3}
# The values in a record of the programs that neither buffer fits, by the number in the family's name.
_OTHER_LENGTHS = {"3": 7, "4": 7, "7": 6, "9": 38, "10": 6, "13": 6}


class Interface:
    """What tensorrtx's engine of this network would look like. A network that has none is refused."""

    def __init__(self, graph: Graph, config: Config) -> None:
        decoded = graph[next(iter(graph.outputs))]
        head, drop = decoded.op, "leave out `layout`"
        if not isinstance(head, YoloDecode) or head.head == "grid" or len(graph.inputs) > 1:
            raise TrtxError("layout tensorrtx is for one image and a head like YOLOv5's or YOLOv8's", drop)
        if isinstance(decoded.shape[1], Symbolic):
            raise TrtxError("layout tensorrtx needs a fixed height and width", "give one --size")
        if decoded.shape[1] > MAX_CANDIDATES:
            raise TrtxError(f"layout tensorrtx takes at most {MAX_CANDIDATES:,} candidates", "lower --size")
        if head.masks not in (0, Buffer.MASKS):
            raise TrtxError(
                f"tensorrtx's records hold {Buffer.MASKS} mask coefficients, not {head.masks}", drop
            )
        if len(graph.outputs) != 1 + bool(head.masks):
            raise TrtxError("tensorrtx's programs read only the boxes and the masks' prototypes", drop)
        settings = config.settings.tensorrtx
        # tensorrtx has no YOLO26 programs for masks or keypoints.
        if head.head == "distances" and not (head.masks or head.keypoints):
            settings = _for_yolo26(graph, config)
        self.head, self.settings = head, settings
        self.buffer = Buffer(
            family="yolov5" if head.coupled else "yolov8", points=head.keypoints[0] if head.keypoints else 17
        )
        usual_input, usual_output = _NAMES[self.buffer.family]
        self.input, self.output = settings.input or usual_input, settings.output or usual_output
        others = {node.name for node in graph.nodes} - {graph.inputs[0].name}
        if self.input in others or len({self.input, self.output, _PROTOTYPES}) < 3:
            raise TrtxError(
                f"a layer or a tensor already has the name {self.input} or {self.output}",
                "choose others with tensorrtx.input and tensorrtx.output",
            )
        _warn_of_other_programs(config, self.buffer)

    def renamed(self, graph: Graph) -> Graph:
        """Returns the graph with its input under tensorrtx's name."""

        def new(name: str) -> str:
            return self.input if name == graph.inputs[0].name else name

        nodes = (replace(n, name=new(n.name), inputs=tuple(map(new, n.inputs))) for n in graph.nodes)
        layers = {name: replace(layer, node=new(layer.node)) for name, layer in graph.layers.items()}
        return replace(graph, nodes=tuple(nodes), layers=layers)

    def applied(self, graph: Graph) -> Graph:
        graph = self.renamed(graph)
        decoded, *prototypes = (graph.by_name[name] for name in graph.outputs.values())
        packer = _Packer(graph, decoded, self)
        outputs = {self.output: packer.write().name}
        for node in prototypes:  # TensorRT 8 numbers outputs by their layers' order, and this one is second
            outputs[_PROTOTYPES] = packer.reshaped(node, *node.shape[1:]).name
        return replace(packer.rewrite.graph(), outputs=outputs)


def _for_yolo26(graph: Graph, config: Config) -> Tensorrtx:
    """The settings that fit tensorrtx's yolo26 programs. A head that needs NMS must state `records`."""
    stated = config.settings.tensorrtx
    # A fused checkpoint's one-to-one head loses its prefix on import, and its config turns NMS off.
    if config.settings.postprocess.iou == 1 or any("one2one" in name for name in graph.pruned().parameters):
        return Tensorrtx.model_validate(_YOLO26 | stated.model_dump(exclude_unset=True))
    cause = "this head needs NMS, and tensorrtx's yolo26 programs have none"
    remedy = "for those, build a config such as yolo26n-nms-free, or add --set head=OneToOneHead"
    if "records" not in stated.model_fields_set:
        other = "for a program that does NMS, such as its yolo11's, add --set tensorrtx.records=1000"
        raise TrtxError(cause, remedy, other)
    log.warning("%s; %s", cause, remedy)
    return stated


def _warn_of_other_programs(config: Config, buffer: Buffer) -> None:
    """Only a model's names tell its family, since several families share each kind of head."""
    names = f"{config.name} {config.settings.netdef}".lower()
    if family := re.search(rf"yolov({'|'.join(_OTHER_LENGTHS)})(?!\d)", names):
        log.warning(
            "tensorrtx's %s program reads records of %d values, and this engine's have %d; "
            "run it with tensorrtx's %s program",
            *(family[0], _OTHER_LENGTHS[family[1]], buffer.width, buffer.family),
        )


class _Packer(Steps):
    """Works on [batch, rows, columns], in FP32."""

    def __init__(self, graph: Graph, decoded: Node, interface: Interface) -> None:
        super().__init__(Rewrite(graph), decoded, "tensorrtx")
        self.head, self.settings, self.buffer = interface.head, interface.settings, interface.buffer
        for node in graph.nodes:
            self.rewrite.keep(node)

    def write(self) -> Node:
        rows = self.best()
        used = self.compare("gt", self.part(rows, 2, 4, 1), self.settings.floor)
        fields = self.where(used, self.fields(rows), 0)
        records = self.reshaped(self.padded(fields, self.settings.records), -1, 1)
        count = self.add(ops.Reduce("sum", (1,), keep=True), self.add(ops.Cast("float"), used))
        return self.reshaped(self.add(ops.Concat(1), count, records), -1, 1, 1)

    def best(self) -> Node:
        """Returns the best rows, those over the floor first. Of equal scores the earlier one is kept.

        One TopK finds the last score that fits. A second sorts on keys that all differ: a rank, for
        being above, at or below that score, less a fraction for the row's position.
        """
        candidates = dims.fixed(self.node.shape[1], "the number of candidates")
        count, scores = min(candidates, self.settings.records), self.part(self.node, 2, 4, 1)
        over_floor = self.compare("gt", scores, self.settings.floor)
        ranks: Node | float = 1
        if count < candidates:
            scores = self.where(over_floor, scores, 0)  # NaN must not take a place
            last = self.part(self.add(ops.TopK(count, 1), scores), 1, count - 1, 1)
            ranks = self.where(self.compare("eq", scores, last), 2, 1)
            ranks = self.where(self.compare("gt", scores, last), 3, ranks)
        positions = (np.arange(candidates) / candidates)[None, :, None]
        keys = self.binary("sub", self.where(over_floor, ranks, 0), positions)
        return self.add(ops.Gather(1), self.node, self.add(ops.Item(1), self.add(ops.TopK(count, 1), keys)))

    def compare(self, kind: ops.CompareKind, a: Node, b: Node | float) -> Node:
        return self.add(ops.Compare(kind), a, self.as_tensor(b, a))

    def where(self, condition: Node, a: Node | float, b: Node | float) -> Node:
        return self.add(ops.Where(), condition, self.as_tensor(a, condition), self.as_tensor(b, condition))

    def as_tensor(self, x: Node | float, beside: Node) -> Node:
        return x if isinstance(x, Node) else self.constant(np.array(x, ndmin=len(beside.shape)))

    def fields(self, rows: Node) -> Node:
        """Returns a record up to its last field that the model has."""
        head, parts = self.head, [self.part(rows, 2, 0, 6)]
        if head.coupled or head.angle:
            near, far = self.part(rows, 2, 0, 2), self.part(rows, 2, 2, 2)
            centre = self.binary("mul", self.binary("add", near, far), 0.5)
            parts = [centre, self.binary("sub", far, near), self.part(rows, 2, 4, 2)]
        if head.extras:
            extras = (
                self.points(rows, *head.keypoints) if head.keypoints else self.part(rows, 2, 6, head.extras)
            )
            gap = self.buffer.columns(tasks.of_decoder(head)).start - 6
            parts.append(self.padded(extras, rows.shape[1], before=gap, width=gap + extras.shape[2]))
        return self.add(ops.Concat(2), *parts) if len(parts) > 1 else parts[0]

    def points(self, rows: Node, count: int, size: int) -> Node:
        """Returns each keypoint's x, y and score, or three -1 if it is faint or outside its box."""
        each = self.reshaped(self.part(rows, 2, 6, count * size), -1, count, size)
        if size == 2:
            each = self.binary("add", self.add(ops.Pad((0, 0), (0, 1)), each), np.array([0, 0, 1]))
        box, place = self.reshaped(self.part(rows, 2, 0, 4), -1, 1, 4), self.part(each, 3, 0, 2)
        margins = self.add(
            ops.Concat(3),
            self.binary("sub", place, self.part(box, 3, 0, 2)),
            self.binary("sub", self.part(box, 3, 2, 2), place),
            self.binary("sub", self.part(each, 3, 2, 1), self.settings.keypoint_floor),
        )
        least = self.add(ops.Reduce("min", (3,), keep=True), margins)
        return self.reshaped(self.where(self.compare("lt", least, 0), -1, each), -1, 3 * count)

    def padded(self, x: Node, rows: dims.Dim, before: int = 0, width: dims.Dim | None = None) -> Node:
        """Pads with zeros to this many rows and columns, which by default are a whole record's."""
        width = width or self.buffer.width
        below, right = (dims.fixed(n, "padding") for n in (rows - x.shape[1], width - before - x.shape[2]))
        if not (before or below or right):
            return x
        image = self.add(ops.Pad((0, before), (below, right)), self.reshaped(x, 1, *x.shape[1:]))
        return self.reshaped(image, rows, width)

    def reshaped(self, x: Node, *sizes: dims.Dim) -> Node:
        """Reshapes all but the batch. A -1 takes what is left."""
        rest = dims.volume(x.shape[1:]) // dims.volume(size for size in sizes if size != -1)
        return self.add(ops.Shuffle(reshape=(x.shape[0], *(rest if n == -1 else n for n in sizes))), x)
