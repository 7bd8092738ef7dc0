"""The interface of a task, and of the GPU stage and the metric that it makes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from trtx.errors import TrtxError
from trtx.formats.manifest import Buffer, Manifest, Postprocess
from trtx.graph.dims import Shape
from trtx.graph.yolo import YoloDecode
from trtx.tasks.image.placement import Placement
from trtx.tasks.pairs import Pair, by_name
from trtx.tasks.results import Outputs, Result

if TYPE_CHECKING:
    from trtx.nvidia.cuda import Driver, Stream

Metadata = Callable[[str], Any]  # gives an entry of an ONNX model's metadata, or None


@dataclass(frozen=True)
class Head:
    """A network's outputs as a task checks them, whether they come from a netdef or from ONNX."""

    shapes: Sequence[Shape]
    # The rest is known only where the first output holds decoded candidates.
    classes: int | None = None
    masks: int = 0  # coefficients
    keypoints: tuple[int, ...] | None = None  # how many, and the values in each
    angle: bool = False
    input: Shape = ()  # the first input's shape

    @property
    def point_size(self) -> int:
        return self.keypoints[1] if self.keypoints else 0

    @property
    def extras(self) -> int:
        """The number of columns after a candidate's box, score and class."""
        return self.masks + (self.keypoints[0] * self.point_size if self.keypoints else 0) + self.angle


class TaskInfo(Protocol):
    """What a task needs to know of one network. A manifest has it, and so does a model."""

    @property
    def task(self) -> str | None: ...
    @property
    def classes(self) -> int | None: ...
    @property
    def labels(self) -> Sequence[str] | None: ...
    @property
    def point_size(self) -> int: ...


class MisfitError(Exception):
    """Says what a task needs of outputs that do not fit it, as in "a first output of [batch,classes]"."""


class DeviceOutput(NamedTuple):
    """An engine's output for a whole batch, in device memory."""

    shape: tuple[int, ...]
    pointer: int


class GpuStage(Protocol):
    """A task's kernels, which follow the engine in one CUDA graph and must equal `Task.postprocess`."""

    def enqueue(self, frames: int, stream: Stream) -> None:
        """Launches the kernels. `frames` points to the batch's structs of frame.cu, with their thresholds."""

    def results(self, placements: Sequence[Placement]) -> Sequence[Result] | None:
        """Reads each frame's result. None says that it had to grow a buffer, so the batch must run again."""


class Metric(Protocol):
    @property
    def paths(self) -> Sequence[Path]:
        """Every image that the annotations cover."""

    def add(self, path: Path, size: tuple[int, ...] | None, result: Any) -> None:
        """Scores the result of one image, which has this height and width."""

    def summary(self) -> dict[str, float | None]:
        """Returns the figures for the images that were added, with None where nothing could be measured."""


class Task:
    """A task overrides what it needs. This class itself is the absence of one: outputs are returned raw."""

    outputs = 0  # how many of the network's outputs it reads; results carry the rest as they are
    output_types: tuple[str, ...] = ("float",)  # those that they may have
    settings: tuple[str, ...] = ()  # the fields of `Postprocess` that it reads
    finds_objects = False  # its results are `Detections`
    reads_candidates = False  # its first output is rows like a yolo_layer's; an ONNX export's are decoded
    reads_logits = False  # its first output is one score for each class
    stitches = False  # a frame larger than the network always runs in tiles, whose results `stitched` joins
    # The values of `preprocess.resize` that suit it. The first is the default.
    resizes: tuple[str, ...] = ("letterbox", "letterbox-corner", "crop", "stretch")
    metric_options: tuple[str, ...] = ()  # the keywords of `metric`, each a flag of `trtx eval`
    labels_remedy = "give one name for each class, in order; or check the task"
    half_input = False  # in FP16 its input may be FP16 too, and folded for the first convolution
    output_name = "output"  # what an imported netdef calls its first output
    default_size = 640  # for a checkpoint that does not state its own

    def is_default_for(self, decoder: YoloDecode) -> bool:
        """Says whether a network that ends in this yolo_layer has this task when its config names none."""
        return False

    def exported_head(self, shapes: Sequence[Shape], metadata: Metadata) -> Head:
        """Describes an ONNX model's outputs, before any decoding is appended to them."""
        return Head(shapes)

    def check(self, head: Head) -> None:
        """Raises `MisfitError` unless it can read these outputs."""

    def classes(self, head: Head) -> int | None:
        """Returns the number of classes, if the outputs show it."""
        return head.classes

    def record_columns(self, buffer: Buffer) -> slice:
        """Returns where tensorrtx's records keep this task's values, after the box, score and class."""
        return slice(6, 6)

    def postprocess(
        self, outputs: Sequence[np.ndarray], manifest: Manifest, placement: Placement, settings: Postprocess
    ) -> Result:
        """Makes one image's result on the CPU. The outputs have no batch axis, and will be overwritten."""
        return Outputs({})

    def stitched(self, results: Sequence[Any], tiles: np.ndarray) -> Result:
        """Joins the results of a grid of tiles, which are rows of x1, y1, x2, y2 in reading order."""
        raise NotImplementedError

    def output_pairs(
        self, actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], manifest: Manifest
    ) -> Iterator[Pair]:
        """Lines up one image's outputs with the reference's. By default they are compared value by value."""
        names = [tensor.name for tensor in manifest.outputs]
        return by_name(dict(zip(names, actual, strict=False)), dict(zip(names, expected, strict=False)))

    def result_pairs(
        self, result: Any, expected: Sequence[np.ndarray], manifest: Manifest, placement: Placement
    ) -> Iterator[Pair]:
        """Lines up one image's result with what the reference's outputs give. By default, array by array."""
        right = self.postprocess([x.copy() for x in expected], manifest, placement, manifest.postprocess)
        return (pair._replace(name=pair.name.lstrip("_")) for pair in by_name(vars(result), vars(right)))

    def gpu_stage(
        self, driver: Driver, manifest: Manifest, outputs: Sequence[DeviceOutput], network: tuple[int, ...]
    ) -> GpuStage | None:
        """Makes the kernels for an input of this height and width. With none, `postprocess` does the work."""
        return None

    def metric(self, manifest: Manifest, images: Path, annotations: Path | None) -> Metric:
        """Makes what `trtx eval` scores the results with."""
        if manifest.task is None:
            raise TrtxError(
                f"{manifest.model} has no task, and so no measure of accuracy",
                "set `task` in its config, and rebuild",
            )
        raise TrtxError(f"task {manifest.task} has no measure of accuracy", "use `trtx run --json`")
