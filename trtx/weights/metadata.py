"""Reads and writes the sidecar, FILE.wts.json, which keeps what a .wts cannot hold."""

import logging
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from trtx.errors import TrtxError
from trtx.formats.files import read_text

log = logging.getLogger(__name__)

Task = Literal["detect", "segment", "pose", "obb", "classify"]
Settings = dict[str, bool | str | list[int]]

VERSION = 2  # 1 is the same, without the fields after `size`
_SIZE_LIMIT = 64 << 20


class Metadata(BaseModel):
    """What a checkpoint says about its weights, beyond their names and values."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    shapes: dict[str, tuple[NonNegativeInt, ...]] = {}
    labels: tuple[str, ...] | None = None
    task: Task | None = None
    params: dict[str, JsonValue] = {}  # netdef parameters that the checkpoint states
    size: tuple[PositiveInt, PositiveInt] | None = None  # height and width of the training images
    channels: PositiveInt | None = None  # of the input
    # These three are by module path. An activation is a netdef function, and its slope or scale.
    activations: dict[str, tuple[str, FiniteFloat]] = {}
    epsilons: dict[str, Annotated[FiniteFloat, Field(ge=0)]] = {}
    settings: dict[str, Settings] = {}  # strides, paddings, pools, upsampling and shortcuts
    checkpoint: str | None = None  # the YOLO checkpoint that was exported, relative to the sidecar


class _Header(BaseModel):
    version: int
    digest: str  # of the weights described


class _Sidecar(Metadata, _Header):
    pass


def encode_sidecar(metadata: Metadata, digest: str) -> bytes:
    return _Sidecar(version=VERSION, digest=digest, **dict(metadata)).model_dump_json().encode() + b"\n"


def read_sidecar(path: Path, digest: str) -> Metadata:
    """Return the metadata at `path`, or empty metadata if it describes weights of another digest."""
    text = read_text(path, min(path.stat().st_size, _SIZE_LIMIT))  # reading reserves the whole limit
    remedy = "export the checkpoint again, or delete this file: the .wts works without it"
    try:
        header = _Header.model_validate_json(text)
        if not 1 <= header.version <= VERSION:
            raise TrtxError(
                f"has format version {header.version}; this trtx reads 1 to {VERSION}", remedy, place=path
            )
        # tensorrtx's scripts overwrite a .wts and leave its sidecar. The weights are still good.
        if header.digest != digest:
            log.warning("%s: describes other weights, so its labels and shapes are ignored; %s", path, remedy)
            return Metadata()
        return Metadata(**_Sidecar.model_validate_json(text).model_dump(exclude=set(_Header.model_fields)))
    except ValidationError as error:
        problems = [": ".join([*map(str, item["loc"]), item["msg"]]) for item in error.errors()[:5]]
        raise TrtxError("is not a valid .wts sidecar", *problems, remedy, place=path) from error
