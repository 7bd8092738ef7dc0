"""The shapes that each input may take: the model's own, under `size` and `batch`, under `input_shapes`."""

import math
import re
from collections.abc import Iterable

from onnx import TensorProto

from trtx import tasks
from trtx.compiler.config import Config, Shapes
from trtx.compiler.onnx import rebatching
from trtx.compiler.onnx.reading import Onnx, declared
from trtx.errors import TrtxError, suggest
from trtx.formats.manifest import Range
from trtx.graph.dims import show
from trtx.graph.network import MAX_ELEMENTS

Profiles = tuple[dict[str, Range], ...]


def apply(model: Onnx, config: Config) -> Profiles:
    """Edits the model to take the config's shapes, and gives them."""
    _check_inputs(model)
    own = {value.name: declared(value) for value in model.inputs}
    stated = dict(_stated(name, text, own, config) for name, text in config.settings.input_shapes.items())
    profiles = tuple(_profile(own, stated, shapes, config) for shapes in config.shapes)
    taken = {name: common(end for p in profiles for end in (p[name].min, p[name].max)) for name in own}
    first, batch = next((name, shape[0]) for name, shape in own.items())
    resized = any(
        isinstance(x, int) and x != y for x, y in zip(own[first][2:], taken[first][2:], strict=True)
    )
    if resized and tasks.named(config.settings.task).finds_objects:
        # With the sides swapped it would build, and every box would be wrong.
        raise TrtxError(
            f"was exported for {_shown(own[first])}, and a detector's grids are built in",
            "export it at the size that you want, or with dynamic sizes",
            place=model.path,
        )
    if isinstance(batch, int) and taken[first][0] != batch:
        exported = {
            name: tuple(x if isinstance(x, int) else y for x, y in zip(own[name], shapes.opt, strict=True))
            for name, shapes in profiles[0].items()
        }
        batched = [name for name in own if own[name][0] == batch != taken[name][0]]
        rebatching.free_batch(model, exported, batched)
    for value in model.inputs:
        for size, new in zip(value.type.tensor_type.shape.dim, taken[value.name], strict=True):
            if new != -1:
                size.dim_value = new
            else:
                size.Clear()  # of its name too: sizes with one name would have to be equal
    return profiles


def common(ends: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """The shape with -1 for each size that varies."""
    return tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*ends, strict=True))


def _check_inputs(model: Onnx) -> None:
    if not model.inputs:
        raise TrtxError("has no inputs", "export it with at least one", place=model.path)
    for value in model.inputs:
        kind = value.type.tensor_type.elem_type
        if kind not in (TensorProto.FLOAT, TensorProto.FLOAT16):
            named = {number: name.lower() for name, number in TensorProto.DataType.items() if number}
            raise TrtxError(
                f"the input {value.name} is {named.get(kind, 'no tensor')}, and trtx feeds only "
                "float32 and float16",
                "export it with a float input, which the model then casts",
                place=model.path,
            )
        if not declared(value):
            raise TrtxError(
                f"the input {value.name} has no axes", "export it with a shape, such as [1]", place=model.path
            )


def _stated(name: str, text: object, own: dict[str, tuple], config: Config) -> tuple[str, Range]:
    place = config.place("input_shapes", name)
    if not name and len(own) == 1:
        name = next(iter(own))
    if name not in own:
        cause = f"the model has no input named {name}" if name else "the model has several inputs: name one"
        raise TrtxError(cause, suggest(name, own), place=place)
    written = "x".join(map(str, text)) if isinstance(text, list | tuple) else str(text)
    ends = [re.split(r"\s*[xX\u00d7,]\s*", end.strip()) for end in written.split(":")]
    if len(ends) not in (1, 3) or not all(
        len(end) == len(own[name]) and all(re.fullmatch(r"0*[1-9]\d{0,9}", size) for size in end)
        for end in ends
    ):
        example = "x".join(str(size if isinstance(size, int) else 1) for size in own[name])
        raise TrtxError(
            f"{name} is {_shown(own[name])}, and cannot be {written}",
            f"give every size, as in {example}; or three such shapes, as MIN:OPT:MAX",
            place=place,
        )
    low, opt, high = (tuple(map(int, end)) for end in ends * (3 // len(ends)))
    if opt not in (shapes := Range(min=low, opt=opt, max=high)):
        raise TrtxError(f"{name} cannot be {written}", "MIN:OPT:MAX must not fall", place=place)
    return name, shapes


def _profile(
    own: dict[str, tuple], stated: dict[str, Range], shapes: Shapes, config: Config
) -> dict[str, Range]:
    first, settings = next(iter(own)), config.settings
    asked = any("batch" in given.model_fields_set for given in (settings, *settings.profiles))
    batch = shapes.batch if asked or not isinstance(own[first][0], int) else (own[first][0],) * 3
    if first in stated:
        if asked or shapes.size:
            raise TrtxError(
                f"the shape of {first} is given twice",
                "give either its whole shape, or the batch and the size",
                place=config.place("input_shapes", first),
            )
        batch = (stated[first].min[0], stated[first].opt[0], stated[first].max[0])
    if shapes.size and len(own[first]) < 3:
        raise TrtxError(
            f"{first} is {_shown(own[first])}, which has no height and width",
            "leave the size out, or use --shape",
            place=config.place("size"),
        )
    profile = {}
    for name, shape in own.items():
        ends = [list(shape) for _ in range(3)]
        for index, end in enumerate(ends):
            if shape[0] == own[first][0]:
                end[0] = batch[index]
            if name == first and shapes.size:
                end[-2:] = shapes.size[index]
        if name not in stated and not all(isinstance(size, int) for size in ends[0]):
            image = name == first and len(shape) == 4 and isinstance(shape[1], int)
            raise TrtxError(
                f"the input {name} is {_shown(shape)}, and TensorRT needs to know its sizes",
                f"give them with {'--size' if image else f'--shape {name}=...'}",
                place=config.path,
            )
        profile[name] = stated.get(name) or Range(min=tuple(ends[0]), opt=tuple(ends[1]), max=tuple(ends[2]))
        if math.prod(profile[name].max) > MAX_ELEMENTS:
            raise TrtxError(
                f"{name} would be {show(profile[name].max)}, past the limit of {MAX_ELEMENTS:,} values",
                "lower the batch or the size",
                place=config.path,
            )
    return profile


def _shown(shape: tuple) -> str:
    return f"[{','.join(map(str, shape))}]"
