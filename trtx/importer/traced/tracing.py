"""Runs torch.export on a module, with a dynamic batch, height and width where the module allows that."""

from __future__ import annotations

import copy
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from trtx.errors import TrtxError
from trtx.importer.traced.recurrent import whole_recurrences
from trtx.importer.traced.sizes import BATCH, ShortFormulas
from trtx.importer.traced.tidying import tidied
from trtx.importer.traced.translation import Trace, translate
from trtx.importer.traced.unknown import unknown_error

Tensors = Sequence[torch.Tensor]


def as_inputs(example: Any) -> list[torch.Tensor]:
    inputs = list(example) if isinstance(example, list | tuple) else [example]
    for each in inputs or [example]:
        if not isinstance(each, torch.Tensor) or not each.is_floating_point():
            what = (
                f"a tensor of {each.dtype}" if isinstance(each, torch.Tensor) else f"a {type(each).__name__}"
            )
            raise TrtxError(f"the example holds {what}", "give a floating-point tensor, or a tuple of them")
    if any(x.ndim < 2 or not x.numel() or len(x) != len(inputs[0]) for x in inputs):
        raise TrtxError(
            f"the example is {' and '.join(str(list(x.shape)) for x in inputs)}",
            "each input needs the same batch as its first axis, and at least one more axis",
        )
    return [x.detach().to("cpu", torch.float32, copy=True) for x in inputs]


@contextmanager
def evaluating(module: Any) -> Iterator[torch.nn.Module]:
    """Yield the module in evaluation mode, in FP32 on the CPU, and leave the user's as it was."""
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise TrtxError(
            f"cannot import a {type(module).__name__}",
            "give an nn.Module that is written in Python; for a checkpoint file, use `trtx import`",
        )
    while isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)  # under torch.compile
    tensors = [*module.parameters(), *module.buffers()]
    if any(x.is_meta for x in tensors):
        raise TrtxError("the module is on the meta device, so it has no weights", "load them first")
    if any(not x.is_cpu or (x.is_floating_point() and x.dtype != torch.float32) for x in tensors):
        module = copy.deepcopy(module).float().cpu()
    modes = {child: child.training for child in module.modules()}
    try:
        with torch.no_grad():
            yield module.eval()
    finally:
        for child, training in modes.items():
            child.training = training


def results(module: torch.nn.Module, inputs: Tensors) -> list[tuple[str, torch.Tensor]]:
    """Run the module, and return each tensor that it gives with a name from its key or position."""

    def flattened(value: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
        if isinstance(value, torch.Tensor):
            yield name or "output", value
        value = value._asdict() if hasattr(value, "_asdict") else value
        if isinstance(value, Mapping):
            for key, item in value.items():
                yield from flattened(item, f"{name}_{key}" if name else str(key))
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                yield from flattened(item, f"{name or 'output'}_{index}")

    try:
        found = list(flattened(module(*(x.clone() for x in inputs)), ""))
    except Exception as error:
        remedy = "give an example that the module takes: a tensor, or a tuple of its arguments"
        raise TrtxError(f"the module fails on the example: {_first_line(error)}", remedy) from error
    if not found:
        raise TrtxError("the module returns no tensor", "return tensors, alone or in tuples, lists or dicts")
    return found


def doubled(inputs: Tensors) -> list[torch.Tensor]:
    """Return a batch of twice the size: the example, and then other values like it."""
    return [torch.cat([x, x.flip(-1) * 0.75]) for x in inputs]


def trace_any_batch(module: torch.nn.Module, inputs: Tensors, free_sides: bool = True) -> Trace | None:
    """Trace with a dynamic batch, or return None if the module takes only one batch size.

    torch.export treats a batch of 1 as a constant, so the example is doubled. With `free_sides`, heights and
    widths are symbols too where the module allows that, and `require` steps refuse the sizes that it doesn't.
    """
    if not hasattr(Dim, "AUTO"):  # the rest of trtx runs on JetPack 6.0's older PyTorch
        raise TrtxError(
            f"tracing a module needs PyTorch 2.5 or later, and this is {torch.__version__}",
            "upgrade PyTorch, or trace on another machine: the files that it writes work here",
        )
    larger = doubled(inputs)
    try:
        results(module, larger)
        traced = _trace(module, larger, True, free_sides)
    except TrtxError:
        return None
    return traced if all(x.shape[0] == BATCH for x in traced.inputs.values()) else None


def trace_one_batch(module: torch.nn.Module, inputs: Tensors, free_sides: bool = True) -> Trace:
    return _trace(module, [x.clone() for x in inputs], False, free_sides)


def _trace(module: torch.nn.Module, inputs: Tensors, free_batch: bool, free_sides: bool) -> Trace:
    batch = [0] if free_batch else []
    if free_sides and any(x.ndim > 2 for x in inputs):
        axes = [[*batch, x.ndim - 2, x.ndim - 1] if x.ndim > 2 else batch for x in inputs]
        with suppress(TrtxError):
            with ShortFormulas():
                program = _export(module, inputs, axes)
            return tidied(translate(program, module, True))
    return tidied(translate(_export(module, inputs, [batch] * len(inputs)), module, False))


def _export(module: torch.nn.Module, inputs: Tensors, free_axes: list[list[int]]) -> ExportedProgram:
    shapes = torch.export.ShapesCollection()
    for x, axes in zip(inputs, free_axes, strict=True):
        shapes[x] = dict.fromkeys(axes, Dim.AUTO)
    try:
        sizes = shapes.dynamic_shapes(module, tuple(inputs)) if any(free_axes) else None
        with whole_recurrences():
            return torch.export.export(module, tuple(inputs), dynamic_shapes=sizes, strict=False)
    except Exception as error:  # it passes on whatever the module raises
        paths = {id(child): path for path, child in module.named_modules()}
        selves = [id(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__)]
        path = next((paths[each] for each in reversed(selves) if each in paths), "")
        raise unknown_error(
            module,
            path,
            f"torch.export cannot trace it: {_first_line(error)}",
            "or rewrite its forward() with tensor operations, and no branch on a tensor's values",
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
