"""A traced tensor's sizes: numbers, or SymPy expressions in the batch and the inputs' heights and widths."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy.functions import Mod, PythonMod

from trtx.errors import TrtxError

Size: TypeAlias = Any  # SymPy has no annotations
Shape: TypeAlias = tuple[Size, ...]

BATCH = sympy.Symbol("batch", integer=True, positive=True)
_TORCH = f"{Path(torch.__file__).parent}{os.sep}"
_MAX_MENTIONS = 4  # of one symbol in one size


class Side(sympy.Symbol):
    """One of an input's last two axes. Its name ends in the size that the example has there."""


def is_symbolic(value: object) -> bool:
    return isinstance(value, sympy.Basic) and bool(value.free_symbols)


def has_batch(value: Any) -> bool:
    return is_symbolic(value) and BATCH in value.free_symbols


def has_sides(value: Any) -> bool:
    return is_symbolic(value) and value.free_symbols != {BATCH}


def plain(value: Any) -> Any:
    """Return an expression that has no symbols as Python's number or bool, and anything else as it is."""
    if not isinstance(value, sympy.Basic) or value.free_symbols:
        return value
    return int(value) if value.is_Integer else float(value) if value.is_number else bool(value)


def in_example(value: Any) -> Any:
    """Return a size's value for one image of the example."""
    if not is_symbolic(value):
        return plain(value)
    values = {x: 1 if x == BATCH else x.name.rpartition("_")[2] for x in value.free_symbols}
    return plain(value.xreplace({x: sympy.Integer(n) for x, n in values.items()}))


def fixed(size: Size, what: str) -> int:
    if is_symbolic(size):
        raise TrtxError(f"{what} depends on the {'batch' if has_batch(size) else 'size'}")
    return int(size)


class ShortFormulas(torch.overrides.TorchFunctionMode):
    """Stops a trace whose sizes grow long formulas.

    TensorFlow's "same" padding triples them at each stride, and Swin's count of windows multiplies two
    padded sides. SymPy can take minutes over either.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for size in result.shape if isinstance(result, torch.Tensor) else ():
            if isinstance(size, torch.SymInt):
                mentions = Counter(x for x in sympy.preorder_traversal(size.node.expr) if x.is_Symbol)
                is_windows = len(mentions) > 1 and size.node.expr.has(Mod, PythonMod)
                if is_windows or max(mentions.values(), default=0) > _MAX_MENTIONS:
                    raise TrtxError("a size has too long a formula")
        return result


class Symbols:
    """Converts torch.export's sizes. Unless `free`, each side is the number that the example has."""

    def __init__(self, inputs: list[torch.Tensor], free: bool) -> None:
        self.known: dict[sympy.Symbol, Size] = {}
        self.environment: Any = None
        self.guards: list[Any] = []
        for x in inputs:
            for axis, size in enumerate(x.shape):
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    side = Side(f"side{len(self.known)}_{size.node.hint}", integer=True, positive=True)
                    value = BATCH if not axis else side if free else sympy.Integer(size.node.hint)
                    self.known.setdefault(size.node.expr, value)
                    self.environment = size.node.shape_env
                    self.guards = self.environment.guards

    def size(self, size: Any) -> Size:
        if isinstance(size, int):
            return size
        if size.node.expr.free_symbols - self.known.keys():  # it depends on a tensor's values
            return BATCH
        return plain(size.node.expr.xreplace(self.known))

    def shape(self, example: torch.Tensor) -> Shape:
        return tuple(map(self.size, example.shape))

    def branches(self) -> Iterator[Any]:
        """Yield what the module's own code found to be true of the sides, as in `if h % 2`.

        PyTorch's operators have guards too. Those choose among layouts in memory, or are shape rules that
        the netdef's functions also have.
        """
        for guard in self.guards:
            where = getattr(getattr(guard, "sloc", None), "framework_loc", "")
            if _TORCH in getattr(where, "filename", where):
                continue
            test = self.environment.replace(guard.expr).xreplace(self.known)
            if has_sides(test) and not has_batch(test):
                yield test
