"""EndToEnd_TRT, whose two layers are the runtime's letterbox and NMS. Its kernels are in end2end.cu."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtx.formats.manifest import Preprocess
from trtx.graph import Shape, dims, ops
from trtx.graph.types import TensorSpec
from trtx.nvidia.plugins.definition import Definition, Field, Format, Use, cuda_source
from trtx.nvidia.plugins.ops import BuiltInCall
from trtx.nvidia.plugins.sizes import Size
from trtx.nvidia.plugins.spec import Launch, LayerSpec, Output

INTERPOLATIONS = ("linear", "pil-bilinear", "pil-bicubic")  # as letterbox.cu numbers them
RESIZES = ("letterbox", "letterbox-corner", "crop", "stretch")
_KERNELS = (
    *("place", "letterbox"),
    *("prepare", "gather", "suppress_rotated", "suppress", "unpack", "lay_out_masks", "masks"),
)
_BLOCK = 256
_FRAME_BYTES = 224  # of frame.cu's Frame
_RUNTIME = Path(__file__).parents[2] / "tasks" / "kernels"

END_TO_END = Definition(
    name="EndToEnd_TRT",
    version="trtx-1",
    kernel="\n".join(
        [
            "#define KERNEL __device__ __forceinline__ void",
            *(
                (_RUNTIME / f"{name}.cu").read_text("utf-8")
                for name in ("frame", "letterbox", "nms", "masks")
            ),
            cuda_source("end2end.cu"),
        ]
    ),
    inputs=7,
    outputs=6,
    fields=(
        Field("network", "int32", 2),
        Field("uncropped", "int32", 2),  # the network's sides before a centre crop
        *(Field(name, "int32") for name in ("channels", "fold", "resize", "interpolation", "rgb", "pad")),
        Field("divide", "float32"),
        Field("mean", "float32", 3),
        Field("deviation", "float32", 3),
        Field("point_size", "int32"),
        Field("rotated", "int32"),
    ),
    kernels=tuple(f"end2end_{name}" for name in _KERNELS),
    nvcc_options=("--fmad=false",),  # as the runtime compiles them, so that they round alike
)


def _launch(kernel: str, threads: Size | int, block: int = _BLOCK) -> Launch:
    """Launches at least this many threads for each frame."""
    return Launch(_KERNELS.index(kernel), (Size.of(threads).ceil_div(block), Size.input(0, 0)), block)


def _outputs(results: Sequence[TensorSpec], inputs: Sequence[Shape], floats: Format) -> tuple[Output, ...]:
    return tuple(
        Output(floats if x.type == "float" else Format.INT32, tuple(Size.of(n, inputs) for n in x.shape))
        for x in results
    )


@dataclass(frozen=True)
class LetterboxCall(BuiltInCall):
    """Turns BGR frames, [batch, height, width, 3], into the network's input."""

    preprocess: Preprocess
    network: tuple[int, int, int]  # channels, height and width, before folding
    fold: int = 1
    pixels: Format = Format.FLOAT  # of the frames
    layout: Format = Format.FLOAT  # of the result

    def shape(self, *inputs: Shape) -> Shape:
        return ops.Input((inputs[0][0], *self.network), self.fold).shape()

    def use(self, inputs: Sequence[Shape], values: ops.Values, half: bool) -> Use:
        spec = LayerSpec(
            (self.pixels,),
            _outputs([TensorSpec(self.shape(*inputs))], inputs, self.layout),
            (_launch("place", 1, 1), _launch("letterbox", self.network[1] * self.network[2])),
            workspace=Size.input(0, 0) * _FRAME_BYTES,
        )
        return spec.use(END_TO_END, self.fields())

    def fields(self, point_size: int = 0, rotated: bool = False) -> dict[str, np.ndarray]:
        settings, (channels, *sides) = self.preprocess, self.network
        values = (
            *(sides, [int(side / settings.crop) for side in sides], channels, self.fold),
            *(RESIZES.index(settings.resize), INTERPOLATIONS.index(settings.interpolation)),
            *(settings.order == "rgb", settings.pad, settings.divide),
            *(np.resize(settings.mean, 3), np.resize(settings.std, 3), point_size, rotated),
        )
        pairs = zip(END_TO_END.fields, values, strict=True)
        return {field.name: np.array(value, field.type, ndmin=1) for field, value in pairs}


@dataclass(frozen=True)
class NmsCall(BuiltInCall):
    """Gives each frame's objects in its own pixels: a count, boxes, scores, classes and the task's extras.

    It takes the frames, whose size alone it reads, the candidates, `conf`, `iou`, `agnostic`, the class
    filter and, for masks, the prototypes.
    """

    letterbox: LetterboxCall
    max_objects: int
    point_size: int = 0
    rotated: bool = False
    mask_words: int = 0  # for each pixel of a frame

    def results(self, *inputs: TensorSpec) -> tuple[TensorSpec, ...]:
        (batch, height, width, _), columns = inputs[0].shape, inputs[1].shape[2]
        each = (batch, self.max_objects)
        found = [TensorSpec((batch, 1), "int32"), TensorSpec((*each, 4)), TensorSpec(each)]
        found.append(TensorSpec(each, "int32"))
        if self.point_size:
            found.append(TensorSpec((*each, (columns - 6) // self.point_size, self.point_size)))
        elif self.rotated:
            found.append(TensorSpec(each))
        elif self.mask_words:
            found.append(TensorSpec((batch, height * width * self.mask_words), "int32"))
            found.append(TensorSpec(each, "int32"))
        return tuple(found)

    def use(self, inputs: Sequence[Shape], values: ops.Values, half: bool) -> Use:
        count, columns = (dims.fixed(size, "the candidates' shape") for size in inputs[1][1:])
        launches = [_launch("prepare", 1, 1), _launch("gather", count)]
        if self.rotated:
            launches.append(_launch("suppress_rotated", count))
        launches += [_launch("suppress", 512, 512), _launch("unpack", self.max_objects * columns)]
        if self.mask_words:
            words = Size.input(0, 1) * Size.input(0, 2) * self.mask_words
            launches += [_launch("lay_out_masks", words), _launch("masks", 512 * _BLOCK)]
        floats, integers = Format.FLOAT, Format.INT32
        spec = LayerSpec(
            (self.letterbox.pixels, floats, floats, floats, integers, integers, floats)[: len(inputs)],
            _outputs(self.results(*map(TensorSpec, inputs)), inputs, floats),
            tuple(launches),
            workspace=Size.input(0, 0) * (_FRAME_BYTES + 16 * count + 8 + 4 * self.max_objects * columns),
        )
        return spec.use(END_TO_END, self.letterbox.fields(self.point_size, self.rotated))
