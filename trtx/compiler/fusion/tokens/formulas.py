"""Writes the layers that need no step of their own, as C++ expressions of a token `t` and a feature `i`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from trtx.compiler.fusion import stages
from trtx.compiler.fusion.tokens.program import Operand, features, sizes
from trtx.graph import Node, ops

# Each as C++, of `x` and `alpha`. Box logits go through them, so they are as exact as FP32 allows.
ACTIVATIONS = stages.ACTIVATIONS | {
    "sigmoid": "1.f / (1.f + expf(-x))",
    "tanh": "tanhf(x)",
    "silu": "x / (1.f + expf(-x))",
    "mish": "x * tanhf(x > 20.f ? x : log1pf(expf(x)))",
    "gelu": ".5f * x * (1.f + erff(x * .70710678f))",
    "hardsigmoid": "smaller(larger(x / 6.f + .5f, 0.f), 1.f)",
    "softplus": "x > 20.f ? x : log1pf(expf(x))",
    "elu": "x < 0.f ? {alpha} * expm1f(x) : x",
    "exp": "expf(x)",
    "log": "logf(x)",
    "sqrt": "sqrtf(x)",
    "abs": "fabsf(x)",
    "sin": "sinf(x)",
    "cos": "cosf(x)",
    "erf": "erff(x)",
}
ARITHMETIC = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "pow": "powf({}, {})",
    "max": "larger({}, {})",
    "min": "smaller({}, {})",
}


def activated(op: ops.Activation) -> str:
    return ACTIVATIONS[op.kind].format(alpha=f"float({op.alpha!r})")


def body(node: Node, sources: Sequence[Node], readers: Sequence[str]) -> str:
    """Returns the statements that give one value. `readers` name the functions that read the sources."""
    x, read = sources[0], readers[0]
    match node.op:
        case ops.Activation():
            return f"const float x = {read}(t, i); return {activated(node.op)};"
        case ops.Elementwise(kind):
            operands = (
                f"{f}({_token(node, y)}, {_broadcast(node, y)})"
                for f, y in zip(readers, sources, strict=True)
            )
            value = ARITHMETIC[kind].format(*operands)
        case ops.Gather():
            value = (
                f"{read}(unsigned({readers[1]}(t, {_broadcast(node, sources[1])})), {_broadcast(node, x)})"
            )
        case ops.Slice(start, _, step):
            value = f"{read}({start[1]} + {step[1]} * t, {_feature(node, x, start[2:], step[2:])})"
        case ops.Concat(axis):
            value = _joined(node, axis, sources, readers)
        case ops.Shuffle() if features(node) != features(x):
            place = f"(t * {features(node)} + i)"
            value = f"{read}({place} / {features(x)}, {place} % {features(x)})"
        case Operand() if features(node) != features(x):
            value = f"i < {features(x)} ? {read}(t, i) : 0.f"
        case _:
            value = f"{read}(t, i)"
    return f"return {value};"


def _feature(node: Node, source: Node, starts: Sequence[object], steps: Sequence[int]) -> str:
    """Returns the source's feature that a slice has as its feature `i`."""
    own, theirs = sizes(node)[1:], sizes(source)[1:]
    if own == theirs and all(step == 1 for step in steps):
        return "i"
    terms = []
    for axis, (start, step) in enumerate(zip(starts, steps, strict=True)):
        index = f"(i / {math.prod(own[axis + 1 :])} % {own[axis]})"
        terms.append(f"({start} + {step} * {index}) * {math.prod(theirs[axis + 1 :])}")
    return " + ".join(terms)


def _token(node: Node, source: Node) -> str:
    return "t" if sizes(source)[0] == sizes(node)[0] else "0"


def _broadcast(node: Node, source: Node) -> str:
    """Broadcasting is a slice with a step of 0."""
    steps = [int(a == b) for a, b in zip(sizes(node)[1:], sizes(source)[1:], strict=True)]
    return _feature(node, source, [0] * len(steps), steps)


def _joined(node: Node, axis: int, sources: Sequence[Node], readers: Sequence[str]) -> str:
    whole = math.prod(sizes(node)[axis - 1 :])
    lengths = [sizes(x)[0] if axis == 1 else math.prod(sizes(x)[axis - 1 :]) for x in sources]
    starts = itertools.accumulate([0, *lengths])
    value = ""
    for read, length, start in zip(readers, lengths, starts, strict=False):
        if axis == 1:  # any token is safe to read, so no load need wait on a branch
            part = f"{read}(t - {start}, i)"
            value = f"either(t >= {start}, {part}, {value})" if value else part
        else:
            part = f"{read}(t, i / {whole} * {length} + i % {whole} - {start})"
            value = f"i % {whole} >= {start} ? {part} : {value}" if value else part
    return value
