"""A config's keys, and the ways in which people write their values. docs/configs.md describes each."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, ValidationInfo, field_validator

from trtx import tasks
from trtx.formats.manifest import AnyCase, OneOrMore, Postprocess, Precision, Preprocess, Record, TaskName

MAX_BATCH = 4096
MAX_SIDE = 16_384
MAX_PROFILES = 16
MAX_WORKSPACE = 1 << 40


def _numbers(separator: str, count: int, form: str) -> BeforeValidator:
    """Reads `count` numbers, as text or as a list. One number stands for them all."""

    def split(value: Any) -> Any:
        if re.fullmatch(r"\d[,.]\d{3}", str(value).strip()):
            raise ValueError(f"write it as {form}, with no thousands separator")
        parts = value if isinstance(value, list | tuple) else re.split(separator, str(value).strip())
        if len(parts) not in (1, count) or not all(re.search(r"^\s*-?[\d_.]+\s*$", str(n)) for n in parts):
            raise ValueError(f"write it as {form}")
        return list(parts) * (count // len(parts))

    return BeforeValidator(split)


def _rising(batch: tuple[int, int, int]) -> tuple[int, int, int]:
    if list(batch) != sorted(batch):
        raise ValueError("MIN:OPT:MAX must not fall")
    return batch


def _three_sizes(value: Any) -> Any:
    if isinstance(value, str) and ":" in value:
        if value.count(":") != 2:
            raise ValueError("write a range as MIN:OPT:MAX, such as 320:384x640:640")
        return value.split(":")
    nested = isinstance(value, list | tuple) and any(isinstance(size, list | tuple) for size in value)
    return value if nested else [value] * 3


def _each_side_rising(sizes: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    for sides in zip(*sizes, strict=True):
        _rising(sides)
    return sizes


def _without_filter(value: Any) -> Any:
    if isinstance(value, dict) and (names := sorted({"classes", "agnostic"} & value.keys())):
        raise ValueError(f"`{names[0]}` is chosen when the engine runs: give `trtx run` --{names[0]}")
    return value


def _megabytes(value: Any) -> Any:
    # pydantic reads as far as it can and drops the rest, so `1,5 GiB` would be one byte.
    if isinstance(value, str) and not re.fullmatch(r"\d*\.?\d+\s*[A-Za-z]*", value.strip()):
        raise ValueError("write a number of MiB, or a number and a unit, such as 1500 or 1.5GiB")
    return f"{value}MiB" if re.fullmatch(r"[\d.]+", str(value).strip()) else value


def _within_reach(workspace: ByteSize) -> ByteSize:
    if workspace > MAX_WORKSPACE:
        raise ValueError("the limit is 1 TiB, and a number with no unit is in MiB")
    return workspace


def _switch(value: Any) -> str:
    word = str(value).strip().lower()
    return "off" if word in ("false", "no") else "auto" if word in ("on", "true", "yes") else word


def all_or_none(value: Any) -> Any:
    if _switch(value) == "off":
        return dict.fromkeys(Tuning.model_fields, False) | {"aux_streams": None}
    return {} if _switch(value) == "auto" else value


OnnxHead = Literal[
    "yolov5", "yolov8", "yolox", "yolox-decoded", "rtdetr", "rtdetr-topk", "corners",
    "detr", "rfdetr", "rtdetr-logits", "rtdetr-results",
]  # fmt: skip
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Count = Annotated[int, Field(ge=1, le=MAX_BATCH)]
Size = Annotated[tuple[Side, Side], _numbers(r"\s*[xX\u00d7,]\s*", 2, "HEIGHTxWIDTH, or one number")]
Sizes = Annotated[tuple[Size, Size, Size], BeforeValidator(_three_sizes), AfterValidator(_each_side_rising)]
Batch = Annotated[
    tuple[Count, Count, Count], _numbers(r"\s*:\s*", 3, "N or MIN:OPT:MAX"), AfterValidator(_rising)
]


class Tuning(Record):
    """Rewrites that make a TensorRT engine faster. Only in INT8 can they change its results."""

    merge_siblings: bool = True
    split_slices: bool | None = None  # only in INT8
    fold_stem: bool = True
    half_input: bool = True
    channels_last: bool = True
    pin_fp16: bool = True
    fuse: Annotated[Literal["auto", "always", "off"], BeforeValidator(_switch)] = "auto"
    aux_streams: Annotated[int, Field(ge=0, le=16)] | None = None


class Shapes(Record):
    """One optimisation profile: the min, opt and max batch, and likewise (height, width)."""

    batch: Batch = (1, 1, 1)
    size: Sizes | None = None


class Tensorrtx(Record):
    """What tensorrtx fixes in its config.h and its plugin, for `layout: tensorrtx`."""

    records: int = Field(default=1000, ge=1, le=3840)  # TensorRT's TopK stops there
    floor: float = Field(default=0.001, ge=0, le=1)
    keypoint_floor: float = Field(default=0.5, ge=0, le=1)
    input: Annotated[str, Field(pattern=r"^[\w./-]+$")] | None = None
    output: Annotated[str, Field(pattern=r"^[\w./-]+$")] | None = None


class Frames(Record):
    """What an engine of `layout: end2end` takes, and the room that it has for masks."""

    frames: Sizes = ((1, 1), (1080, 1920), (2160, 3840))
    mask_words: int = Field(default=1, ge=1, le=1024)  # for each pixel; one holds 32 masks of a whole frame


class Settings(Record):
    netdef: str = ""
    onnx: str = ""  # in place of the netdef and the weights
    onnx_head: Annotated[OnnxHead, AnyCase] | None = None
    onnx_plugins: Annotated[tuple[str, ...], OneOrMore] = ()
    input_shapes: dict[str, Any] = Field(default_factory=dict)
    variant: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    weights: str | None = None
    task: TaskName | None = None
    labels: Any = None  # a file, a shipped name, or the names themselves
    default_labels: Any = None
    size: Sizes | None = None
    batch: Batch = (1, 1, 1)
    profiles: Annotated[tuple[Shapes, ...], Field(max_length=MAX_PROFILES)] = ()
    outputs: Annotated[tuple[str, ...], OneOrMore] = ()
    cut: Annotated[tuple[str, ...], OneOrMore] = ()
    replace: dict[str, Any] = Field(default_factory=dict)
    precision: Precision | None = None
    keep_fp32: Annotated[tuple[str, ...], OneOrMore] = ()
    keep_fp16: Annotated[tuple[str, ...], OneOrMore] | None = None
    calibration: Annotated[str, Field(min_length=1)] | None = None
    calibration_method: Annotated[Literal["entropy", "percentile", "max"], AnyCase] = "percentile"
    decode: Annotated[Literal["plugin", "layers"], AnyCase] | None = None
    plugin: Annotated[Literal["auto", "cpp", "python"], AnyCase] = "auto"
    layout: Annotated[Literal["trtx", "tensorrtx", "end2end"], AnyCase] = "trtx"
    tensorrtx: Tensorrtx = Tensorrtx()
    end2end: Frames = Frames()
    opt_level: Annotated[int, Field(ge=0, le=5)] | None = None
    workspace: Annotated[ByteSize, BeforeValidator(_megabytes), AfterValidator(_within_reach)] | None = None
    timing_cache: str | None = None
    tuning: Annotated[Tuning, BeforeValidator(all_or_none)] = Tuning()
    preprocess: Preprocess = Field(default=Preprocess(), validate_default=True)
    postprocess: Annotated[Postprocess, BeforeValidator(_without_filter)] = Postprocess()

    @field_validator("preprocess")
    @classmethod
    def _suited_to_task(cls, given: Preprocess, info: ValidationInfo) -> Preprocess:
        """Gives the task's own way of resizing to a config that states none, and refuses an unfit one."""
        name = info.data.get("task")
        suited = tasks.named(name).resizes
        if "resize" not in given.model_fields_set:
            if given.resize != suited[0]:
                given = given.model_copy(update={"resize": suited[0]})
        elif name and given.resize not in suited:
            raise ValueError(f"for task {name}, `resize` must be {' or '.join(suited)}")
        # Padding resizes nothing, and only the linear sampler repeats an edge.
        return given.model_copy(update={"interpolation": "linear"}) if given.resize == "pad" else given
