"""Finds softmax(q @ k.T * scale + mask) @ v among a trace's steps, and writes it as `attention()`.

Modules split their heads in many ways. Applying a run of reshapes to distinct numbers shows what it does.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from trtx.importer.traced.sizes import BATCH, in_example, is_symbolic
from trtx.importer.traced.steps import Constant, Recorder, Step, live_steps

_MOVES: dict[str, Callable[..., torch.Tensor]] = {
    "reshape": lambda x, to: x.reshape(len(x), *map(in_example, to)),
    "view": lambda x, to: x.reshape(*map(in_example, to)),
    "permute": lambda x, to: x.permute(to),
    "flatten": lambda x, axis: x.flatten(axis),
    "squeeze": lambda x, axis: x.squeeze(axis),
    "unsqueeze": lambda x, axis: x.unsqueeze(axis),
    "select": lambda x, axis, index: x.select(axis, in_example(index)),
}
_TOKENS_FIRST = [1, 0, 2]  # as nn.MultiheadAttention holds them


@dataclass
class _Found:
    """The parts of one attention. With `transposed`, the keys' last two axes are features, then tokens."""

    q: Step
    k: Step
    v: Step
    transposed: bool
    scale: float = 1.0
    masks: list[Step] = field(default_factory=list)


def with_attention(steps: Sequence[Step], outputs: Sequence[Step]) -> list[Step]:
    """Return the steps with each attention as one call. Its result stays the step that it was."""
    readers: dict[Step, list[Step | None]] = defaultdict(list, {x: [None] for x in outputs})
    for step in steps:
        for source in step.sources:
            readers[source].append(step)
    to = Recorder()
    for step in steps:
        to.stack = step.stack
        if found := _match(step, readers):
            _rewrite(to, step, found, readers)
        to.steps.append(step)
    return live_steps(to.steps, outputs)


def _factor(step: Step) -> tuple[Step, float] | None:
    match step.function, step.operands:
        case ("*", [Step() as x, float() | int() as n]) | ("*", [float() | int() as n, Step() as x]):
            return x, n
        case "/", [Step() as x, float() | int() as n] if n:
            return x, 1 / n
    return None


def _match(last: Step, readers: dict[Step, list[Step | None]]) -> _Found | None:
    if last.function != "matmul" or last.settings.get("transpose") or len(last.shape) < 3:
        return None
    weights, v = last.operands
    if weights.function != "softmax" or weights.settings["axis"] not in (-1, len(last.shape) - 1):
        return None
    masks: list[Step] = []
    scale, x = 1.0, weights
    while x.function != "matmul":
        if len(readers[x]) > 1 or (x is not weights and x.stack != last.stack):
            return None
        if x is weights:
            x = x.operands[0]
        elif scaled := _factor(x):
            x, scale = scaled[0], scale * scaled[1]
        elif x.function == "+" and scale == 1 and all(isinstance(each, Step) for each in x.operands):
            x, mask = sorted(x.operands, key=lambda each: each.function == "Param")
            masks.append(mask)
        elif windowed := _window_mask(x):
            x, mask = windowed
            masks.append(mask)
        else:
            return None
    if len(readers[x]) > 1 or x.stack != last.stack:
        return None
    q, k = x.operands
    while q.stack == last.stack and (scaled := _factor(q)):
        q, scale = scaled[0], scale * scaled[1]
    while k.stack == last.stack and (scaled := _factor(k)):
        k, scale = scaled[0], scale * scaled[1]
    if any(len(_shape(each)) != len(last.shape) for each in (q, k, v)):
        return None
    return _Found(q, k, v, not x.settings.get("transpose"), scale, masks[::-1])


def _window_mask(x: Step) -> tuple[Step, Step] | None:
    """Match Swin's mask for each window, which it adds to [batch, windows, heads, queries, keys]."""
    if x.function != "view" or (added := x.operands[0]).function != "+" or len(added.shape) != 5:
        return None
    apart, mask = added.operands
    if not isinstance(mask, Step) or apart.function != "view" or apart.operands[0].shape != x.shape:
        return None
    if mask.function != "Param" or mask.weights[""].keys or _shape(mask)[:2] != (1, added.shape[1]):
        return None
    return apart.operands[0], _param(mask, mask.weights[""].tensor[0])


def _param(like: Step, values: torch.Tensor) -> Step:
    return Step("Param", [], {"shape": list(values.shape)}, like.stack, {"": Constant(values)})


def _shape(step: Step) -> tuple[Any, ...]:
    return tuple(step.settings["shape"]) if step.function == "Param" else step.shape


def _indices(shape: Sequence[Any]) -> torch.Tensor:
    """Return distinct numbers in this shape, for a batch of 2, which no axis of 1 can be mistaken for."""
    sizes = [in_example(size.subs(BATCH, 2) if is_symbolic(size) else size) for size in shape]
    return torch.arange(math.prod(sizes), dtype=torch.int32).reshape(sizes)


def _moved(x: torch.Tensor, steps: Sequence[Step]) -> torch.Tensor:
    for step in steps:
        x = _MOVES[step.function](x, **step.settings)
    return x


def _merged(x: torch.Tensor) -> torch.Tensor:
    """[batch, heads, tokens, features] to [batch, tokens, heads * features]."""
    return x.transpose(1, 2).flatten(2)


def _once(to: Recorder, function: str, x: Step, /, **settings: Any) -> Step:
    """Add a step, unless this module has just made the same one."""
    wanted = (function, [x], settings, to.stack)
    made = (
        step for step in to.steps[-8:] if (step.function, step.operands, step.settings, step.stack) == wanted
    )
    return next(made, None) or to.add(function, x, **settings)


def _unsplit(to: Recorder, x: Step, transposed: bool) -> Step | None:
    """Return the [batch, tokens, features] whose heads `x` holds, if only its layout has changed since."""
    if x.function == "Param" and not x.weights[""].keys:
        values = x.weights[""].tensor
        to.steps.append(_param(x, _merged(values.mT if transposed else values)))
        return to.steps[-1]
    moves: list[Step] = []
    while x.function in _MOVES and x.stack == to.stack:  # another module's result must stay as it is
        moves, x = [x, *moves], x.operands[0]
    for skipped, source in enumerate([x, *moves]):
        if len(source.shape) != 3:
            continue
        whole = _indices(source.shape)
        heads = _moved(whole, moves[skipped:])
        wanted = _merged(heads.mT if transposed else heads)
        start, width = int(wanted[0, 0, 0]), wanted.shape[2]
        part = whole[..., start : start + width]
        is_batch_first = torch.equal(part, wanted)
        if is_batch_first or torch.equal(part.permute(_TOKENS_FIRST), wanted):
            source = source if is_batch_first else _once(to, "permute", source, to=_TOKENS_FIRST)
            if width == whole.shape[2]:
                return source
            if whole.shape[2] % width or start % width:
                return to.add("slice", source, axis=2, start=start, stop=start + width)
            parts = _once(to, "chunk", source, n=whole.shape[2] // width, axis=2)
            return to.add("item", parts, index=start // width)
    return None


def _rejoinings(last: Step, readers: dict[Step, list[Step | None]]) -> Iterator[tuple[Step, bool]]:
    """Yield each later step that holds the heads side by side, and whether it has the tokens first."""
    x = _indices(last.shape)
    wanted = _merged(x)
    while len(readers[last]) == 1 and (step := readers[last][0]) and step.function in _MOVES:
        if step.stack != last.stack:
            return
        x, last = _moved(x, [step]), step
        for tokens_first, order in enumerate((wanted, wanted.permute(_TOKENS_FIRST))):
            if torch.equal(x, order) or (
                step.function == "view" and torch.equal(x.flatten(), order.flatten())
            ):
                yield step, bool(tokens_first)


def _rewrite(to: Recorder, last: Step, found: _Found, readers: dict[Step, list[Step | None]]) -> None:
    features = _shape(found.q)[-1]
    is_usual = not is_symbolic(features) and math.isclose(found.scale, features**-0.5, rel_tol=1e-7)
    settings: dict[str, Any] = {"scale": None if is_usual else found.scale}
    for mask in found.masks:
        if mask not in readers:  # it was made here
            to.steps.append(mask)
        settings["mask"] = to.add("+", settings["mask"], mask) if "mask" in settings else mask
    heads = last.shape[1]
    operands = ((found.q, False), (found.k, found.transposed), (found.v, False))
    if len(last.shape) == 4 and not is_symbolic(heads) and all(_shape(x)[1] == heads for x, _ in operands):
        whole = [_unsplit(to, x, transposed) for x, transposed in operands]
        end, tokens_first = next(_rejoinings(last, readers), (None, False))
        if end and all(whole):
            result = to.add("attention", *whole, heads=heads, **settings)
            result = to.add("permute", result, to=_TOKENS_FIRST) if tokens_first else result
            if end.function == "view":
                end.operands = [result]
            else:
                end.function, end.operands, end.settings = result.function, result.operands, result.settings
            return
    k, rank = found.k, len(last.shape)
    swap = [*range(rank - 2), rank - 1, rank - 2]
    if found.transposed:
        is_swapped = (k.function, k.settings, k.stack) == ("permute", {"to": swap}, last.stack)
        k = k.operands[0] if is_swapped else to.add("permute", k, to=swap)
    last.function, last.operands, last.settings = "attention", [found.q, k, found.v], settings
