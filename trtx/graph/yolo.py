"""The decoding of a YOLO head, which YoloLayer_TRT or native layers carry out."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from trtx.errors import TrtxError
from trtx.graph.dims import Shape, fixed, show, total
from trtx.graph.ops import Op, Parameter

MAX_LEVELS = 5
MAX_ANCHORS = 8  # a level
MAX_BINS = 64

Head: TypeAlias = Literal["anchor", "grid", "dfl", "distances", "darknet", "new_coords"]
DARKNET_HEADS = ("darknet", "new_coords")
ANCHOR_HEADS = ("anchor", *DARKNET_HEADS)


class Section(NamedTuple):
    """Some of one anchor's channels, in one of the op's inputs."""

    map: int
    start: int
    size: int


@dataclass(frozen=True)
class YoloDecode(Op):
    """Head maps to [batch, candidates, 6 + extras].

    A row is x1, y1, x2, y2 in the network's pixels, the best score, its class, and then mask coefficients,
    keypoints, or the angle by which the box is rotated about its centre. Candidates run level by level, then
    anchor by anchor, then row by row. None is dropped, so the threshold is free to change at run time.

    `anchor` (YOLOv5) and `grid` (YOLOX) heads have one map a level, with (x, y, w, h, objectness, classes,
    extras) for each anchor. `table` holds the anchors, [levels, anchors, 2], in units of the stride.
    `darknet` (YOLOv3, v4) and `new_coords` (Scaled-YOLOv4) heads have the same maps. Their `table` is
    [levels, anchors, 3]: the width and height in pixels, and the cfg's `scale_x_y`.
    `dfl` (YOLOv8) and `distances` (YOLO26) heads have every level's box map, (4 sides, bins), then every
    level's class map, then any extras' maps. `table` holds the distance that each bin stands for.
    """

    head: Head
    classes: int
    strides: tuple[int, ...]
    table: Parameter | None = None
    masks: int = 0
    keypoints: tuple[int, int] | None = None  # how many, and whether each is (x, y) or (x, y, score)
    angle: bool = False
    direct: bool = False  # YOLO26's: a keypoint is an offset from the cell's centre, and the angle is raw

    @property
    def coupled(self) -> bool:
        return self.head in (*ANCHOR_HEADS, "grid")

    @property
    def anchors(self) -> int:
        return self.table.shape[1] if self.table and self.head in ANCHOR_HEADS else 1

    @property
    def bins(self) -> int:
        return self.table.size if self.table and self.head == "dfl" else 1

    @property
    def extras(self) -> int:
        return self.masks + (self.keypoints[0] * self.keypoints[1] if self.keypoints else 0) + self.angle

    def sections(self, level: int) -> tuple[Section, Section, Section]:
        """Where a level's box (with its objectness), classes and extras are."""
        if self.coupled:
            return (
                Section(level, 0, 5),
                Section(level, 5, self.classes),
                Section(level, 5 + self.classes, self.extras),
            )
        box, classes, extras = (level + group * len(self.strides) for group in range(3))
        return (
            Section(box, 0, 4 * self.bins),
            Section(classes, 0, self.classes),
            Section(extras, 0, self.extras),
        )

    def shape(self, *inputs: Shape) -> Shape:
        self._check_settings()
        levels = len(self.strides)
        sections = sorted(
            section for level in range(levels) for section in self.sections(level) if section.size
        )
        channels = {section.map: self.anchors * (section.start + section.size) for section in sections}
        if len(inputs) != len(channels):
            raise TrtxError(f"this head needs {len(channels)} maps, and has {len(inputs)}")
        for index, x in enumerate(inputs):
            sized = len(x) == 4 and x[2:] == inputs[index % levels][2:]
            if not sized or fixed(x[1], "the channel count") != channels[index]:
                raise TrtxError(
                    f"head map {index} is {show(x)}",
                    f"it needs {channels[index]} channels, at its level's size",
                )
        return (inputs[0][0], total(self.anchors * x[2] * x[3] for x in inputs[:levels]), 6 + self.extras)

    def _check_settings(self) -> None:
        levels = len(self.strides)
        if (self.table is None) == (self.head in (*ANCHOR_HEADS, "dfl")):
            raise TrtxError(
                f"a head of kind {self.head} takes {'no' if self.table else 'a'} table after its maps"
            )
        last = 3 if self.head in DARKNET_HEADS else 2
        if self.table and self.head in ANCHOR_HEADS and self.table.shape[::2] != (levels, last):
            raise TrtxError(
                f"anchors are {show(self.table.shape)}", f"they must be [{levels},anchors,{last}]"
            )
        if levels > MAX_LEVELS or self.anchors > MAX_ANCHORS or self.bins > MAX_BINS:
            raise TrtxError(
                f"a head may have {MAX_LEVELS} levels, {MAX_ANCHORS} anchors a level and {MAX_BINS} bins",
                f"this one has {levels}, {self.anchors} and {self.bins}",
            )
        if bool(self.masks) + bool(self.keypoints) + self.angle > 1:
            raise TrtxError("a head has masks, keypoints or an angle, and no two of them", "keep one")
        if self.coupled and (self.keypoints or self.angle):
            raise TrtxError(f"a head of kind {self.head} has no keypoints or angle", "use a dfl head")
        if self.keypoints and self.keypoints[1] not in (2, 3):
            raise TrtxError(f"keypoints are {show(self.keypoints)}", "write [count, 2] or [count, 3]")
