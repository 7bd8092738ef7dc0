"""`FILE.engine.json`: all that is needed to run an engine, fixed when it was built."""

from __future__ import annotations

import hashlib
import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from trtx.errors import TrtxError
from trtx.formats import files, finding
from trtx.graph import dims

FORMAT = 1
_REBUILD = "rebuild it with `trtx build`, and keep the engine and its .json together"


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _per_channel(values: tuple[float, ...]) -> tuple[float, ...]:
    if not 1 <= len(values) <= dims.MAX_CHANNELS:
        raise ValueError("give one value, or one for each channel")
    return values


def _tasks() -> ModuleType:
    """Returns `trtx.tasks`, whose table gives a stored task name its meaning. It imports this module."""
    from trtx import tasks

    return tasks


def _known_task(name: str) -> str:
    if name not in _tasks().TASKS:
        raise ValueError(f"choose from {', '.join(_tasks().TASKS)}")
    return name


PerChannel = AfterValidator(_per_channel)
AnyCase = BeforeValidator(_lower_case)
OneOrMore = BeforeValidator(_listed)
Fraction = Annotated[float, Field(ge=0, le=1)]
TaskName = Annotated[str, AnyCase, AfterValidator(_known_task)]
Precision = Annotated[Literal["fp32", "fp16", "int8"], AnyCase]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Preprocess(Record):
    """From a frame to the network's input: resize, then (pixel / divide - mean) / std."""

    resize: Annotated[Literal["letterbox", "letterbox-corner", "crop", "stretch", "pad"], AnyCase] = (
        "letterbox"
    )
    interpolation: Annotated[Literal["linear", "pil-bilinear", "pil-bicubic"], AnyCase] = "linear"
    crop: float = Field(default=1.0, ge=0.1, le=1)  # the share of the shorter side that a centre crop keeps
    pad: int = Field(default=114, ge=0, le=255)
    order: Annotated[Literal["rgb", "bgr"], AnyCase] = "rgb"
    skip_rows: bool = True  # upload only the rows of a large frame that the resize samples
    divide: float = Field(default=255.0, gt=0)
    mean: Annotated[tuple[float, ...], OneOrMore, PerChannel] = (0.0,)
    std: Annotated[tuple[Annotated[float, Field(gt=0)], ...], OneOrMore, PerChannel] = (1.0,)


class Postprocess(Record):
    conf: Fraction = 0.25
    iou: Fraction = 0.45
    max_objects: int = Field(default=300, ge=1, le=30_000)
    top: int = Field(default=5, ge=1)  # how many classes a classifier reports
    probabilities: bool = False  # the scores of a mask or of characters have had their sigmoid or softmax
    depth: Annotated[Literal["inverse", "relative", "metric"], AnyCase] = "inverse"  # what a depth map holds
    normalize: bool = False  # an embedding is scaled to unit length
    blank: Annotated[Literal["first", "last"], AnyCase] = "first"  # CTC's, among the classes
    # These two are chosen for a run, and never stored. trtx.tasks.filtering reads them as users give them.
    classes: tuple[int, ...] | None = Field(default=None, exclude=True)  # those to keep, if not all
    agnostic: bool = Field(default=False, exclude=True)  # a box suppresses those of other classes too

    def changed(self, **settings: object) -> Postprocess:
        """With those of the settings that are not None."""
        given = {name: value for name, value in settings.items() if value is not None}
        try:
            return Postprocess.model_validate(vars(self) | given) if given else self
        except ValidationError as error:
            first = error.errors()[0]
            raise TrtxError(f"{first['loc'][0]} cannot be {first['input']}", first["msg"].lower()) from None


class TensorInfo(Record):
    name: str
    shape: tuple[int, ...]  # -1 where it is chosen at run time
    dtype: Literal["float32", "float16", "int32", "bool", "uint8"] = "float32"
    # [batch, height, width, channels rounded up to 8] in memory: TensorRT's HWC8.
    channels_last: bool = False
    # An image input with each `fold` x `fold` square of pixels as channels: row, column, colour.
    fold: int = 1


class Range(Record):
    """The shapes that an input may take, before any folding."""

    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]

    def __contains__(self, shape: tuple[int, ...]) -> bool:
        limits = zip(self.min, shape, self.max, strict=False)
        return len(shape) == len(self.min) and all(low <= size <= high for low, size, high in limits)

    def __str__(self) -> str:
        return str(list(self.min)) if self.min == self.max else f"from {list(self.min)} to {list(self.max)}"


class KernelField(Record):
    name: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    type: Literal["int32", "float32"]
    default: tuple[int | float, ...] = Field(min_length=1)  # as many values as the field holds


class Kernel(Record):
    """A user's plugin, whole, so that its file is not needed to load the engine."""

    source: str
    inputs: int = Field(ge=1)
    fields: tuple[KernelField, ...]


class PluginInfo(Record):
    """With neither a kernel nor a library, it is part of trtx."""

    name: str
    version: str
    kind: Literal["cpp", "python"]
    kernel: Kernel | None = None
    library: str | None = None  # where an existing library was at the build


class Buffer(Record):
    """tensorrtx's output: a count, then records of a box, a score, a class and every task's extras."""

    MASKS: ClassVar[int] = 32

    family: Literal["yolov5", "yolov8"]
    points: int = Field(ge=1)  # the keypoints that a yolov8 record has room for

    @property
    def width(self) -> int:
        return 6 + self.MASKS + (0 if self.family == "yolov5" else 3 * self.points + 1)

    def columns(self, task: str) -> slice:
        """Returns where a record keeps the values of this task."""
        return _tasks().named(task).record_columns(self)


class EndToEnd(Record):
    """What the tensors of an engine with its own letterbox and NMS do not show."""

    network: tuple[int, int, int]  # the channels, height and width that frames are turned into
    outputs: int = Field(ge=1)  # how many of the outputs are results; the rest are extra
    limit: int = Field(ge=1)  # the `max_objects`, or a classifier's `top`, that it was built with


class Target(Record):
    """What a TensorRT plan is tied to."""

    rtx: bool
    version: str = Field(pattern=r"^\d+\.\d+(\.|$)")
    gpu: str | None  # None when built for `capabilities` without one
    capabilities: tuple[str, ...]


class LayerInfo(Record):
    """A layer as it was given to TensorRT, or a node of a CPU engine."""

    name: str
    kind: str
    inputs: tuple[str, ...]  # layers
    node: str  # the graph's node that it helps to compute
    shape: tuple[int, ...]  # that node's
    block: str
    origin: tuple[str, ...]  # a YAML line, then the lines that called it


class FusedKernelInfo(Record):
    name: str  # of its layer
    blocks: tuple[str, ...]
    layers: int  # how many of the graph's nodes it computes
    microseconds: float | None = None
    unfused_microseconds: float | None = None  # TensorRT's for the same nodes, by its profile


class FusionInfo(Record):
    """The fused kernels that a build kept. Times are at the first profile's opt shapes, if it took any."""

    kernels: tuple[FusedKernelInfo, ...] = ()
    fp16_blocks: tuple[str, ...] = ()  # those of an INT8 engine that were quicker fused
    milliseconds: float | None = None
    unfused_milliseconds: float | None = None

    def __str__(self) -> str:
        if not self.kernels:
            return "no fused kernels: TensorRT's own are as quick here"
        layers = sum(kernel.layers for kernel in self.kernels)
        text = f"{layers} layers run as {len(self.kernels)} fused kernel{'s' * (len(self.kernels) > 1)}"
        if self.milliseconds and self.unfused_milliseconds:
            text += f": {self.milliseconds:.3f} ms, against {self.unfused_milliseconds:.3f} ms without them"
        return text


class Manifest(Record):
    format: Literal[1] = 1
    model: str
    plan_sha256: str
    tensorrt: Target | None  # None for a CPU engine
    precision: Precision
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    profiles: tuple[dict[str, Range], ...]
    size_step: int = Field(default=1, ge=1)  # what a height or width chosen at run time must be a multiple of
    plugins: tuple[PluginInfo, ...] = ()
    tensorrtx: Buffer | None = None  # what the first output is, with `layout: tensorrtx`
    end2end: EndToEnd | None = None  # with `layout: end2end`, whose first input is uint8 BGR frames
    task: TaskName | None = None
    classes: int | None = None  # how many
    point_size: int = Field(default=0, ge=0, le=3)  # a keypoint is (x, y) or (x, y, score)
    labels: tuple[str, ...] | None = None
    preprocess: Preprocess = Preprocess()
    postprocess: Postprocess = Postprocess()
    layers: tuple[LayerInfo, ...] = ()
    fusion: FusionInfo | None = None  # None if the build did not try any

    @model_validator(mode="after")
    def _whole(self) -> Manifest:
        names = {tensor.name for tensor in self.inputs}
        if not (names and self.outputs and self.profiles) or any(set(p) != names for p in self.profiles):
            raise ValueError("it needs inputs, outputs, and profiles that cover the inputs")
        return self

    @property
    def max_batch(self) -> int:
        return max(profile[self.inputs[0].name].max[0] for profile in self.profiles)

    @property
    def marked(self) -> tuple[TensorInfo, ...]:
        """The extra outputs, which the task does not read and results carry as they are."""
        return self.outputs[(self.end2end or _tasks().named(self.task)).outputs :]

    @property
    def image(self) -> Range:
        """The shapes of the one input that frames are turned into."""
        shapes = self.profiles[0][self.inputs[0].name]
        if self.end2end:
            return Range(**{name: (shape[0], *self.end2end.network) for name, shape in shapes})
        if len(self.inputs) > 1 or not dims.is_image(shapes.max):
            raise TrtxError(
                f"{self.model} takes no image", "give it tensors: .npy files, or `infer` in Python"
            )
        return shapes

    def profile_for(self, shapes: Mapping[str, tuple[int, ...]]) -> int:
        """The first profile that takes inputs of these shapes."""
        if set(shapes) != set(self.profiles[0]):
            given = ", ".join(shapes) or "nothing"
            raise TrtxError(
                f"{self.model} takes {', '.join(self.profiles[0])}, and was given {given}",
                "give one tensor for each input",
            )
        first = shapes[self.inputs[0].name]
        whole = not any(side % self.size_step for side in first[-2:])
        # Inputs whose batches have the same range share one batch.
        ranges = {name: (each.min[:1], each.max[:1]) for name, each in self.profiles[0].items()}
        alike = len({(ranges[name], shape[:1]) for name, shape in shapes.items()}) == len({*ranges.values()})
        for index, profile in enumerate(self.profiles):
            if whole and alike and all(shapes[name] in allowed for name, allowed in profile.items()):
                return index
        given = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
        raise TrtxError(
            f"{self.model} cannot take {given}",
            *(
                f"it takes {', '.join(f'{name} {allowed}' for name, allowed in p.items())}"
                for p in self.profiles
            ),
            "" if whole else f"height and width must be multiples of {self.size_step}",
            "" if alike else "every input must have the same batch",
            "change the input, or rebuild with another --size or --batch",
        )


@dataclass(frozen=True)
class Engine:
    """A plan and its manifest, in memory. `path` is where they are stored, if anywhere."""

    plan: bytes
    manifest: Manifest
    path: Path | None = None

    def __repr__(self) -> str:
        return f"Engine({self.manifest.model}, {len(self.plan):,} bytes, path={self.path})"

    def save(self, path: str | Path) -> Engine:
        path = Path(path)
        files.check_output(path, (), "engine")
        with files.replacing(path, files.beside(path)) as (plan, manifest):
            plan.write(self.plan)
            manifest.write(self.manifest.model_dump_json(indent=1).encode() + b"\n")
        return Engine(self.plan, self.manifest, path)


def digest(plan: bytes) -> str:
    return hashlib.sha256(plan).hexdigest()


def read_engine(path: Path) -> Engine:
    if not files.is_file(path):
        raise TrtxError("no such engine", "check the path, or make it with `trtx build`", place=path)
    described = files.beside(path)
    if not files.is_file(described):
        raise _not_an_engine(path)
    try:
        data = json.loads(files.read_text(described, limit=64 << 20))
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise TrtxError("comes from a newer trtx", "upgrade trtx, or rebuild the engine", place=described)
        manifest = Manifest.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(
            filter(None, ["is not a valid manifest", ".".join(map(str, first["loc"])), first["msg"]])
        )
        raise TrtxError(cause, _REBUILD, place=described) from error
    except (ValueError, RecursionError) as error:
        raise TrtxError(f"is not JSON: {error}", _REBUILD, place=described) from error
    with files.reading(path) as file:
        plan = file.read()
    if digest(plan) != manifest.plan_sha256:
        raise TrtxError(
            f"is not the plan that {described.name} describes: it is truncated, or from another build",
            _REBUILD,
            place=path,
        )
    return Engine(plan, manifest, path)


def _not_an_engine(path: Path) -> TrtxError:
    """Explains a file that has no manifest, by what its name shows it to be."""
    if path.suffix.lower() in finding.MODEL_SUFFIXES:
        command = shlex.join(["trtx", "build", str(path)])
        return TrtxError("is a model, and an engine is needed", f"make one with: {command}", place=path)
    if finding.is_image(path) or finding.is_video(path):
        return TrtxError("is a source, and an engine is needed", "name the engine first", place=path)
    if path.suffix == ".json" and files.has_manifest(engine := path.with_suffix("")):
        return TrtxError("is a manifest, and its engine is needed", f"name {engine}", place=path)
    return TrtxError(f"has no manifest, {files.beside(path).name}; is it an engine?", _REBUILD, place=path)
