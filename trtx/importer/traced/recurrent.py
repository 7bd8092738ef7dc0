"""Traces an LSTM or a GRU as one operator, and translates that into a netdef call.

To find a shape, torch.export runs ATen's own operators step by step. That is slow, and it fixes the length.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from trtx.importer.traced.steps import Constant, Recorder, Step, UnsupportedError, Value, translates

_LIBRARY = torch.library.Library("trtx", "FRAGMENT")
_LIBRARY.define(
    "recurrent(Tensor x, Tensor[] first, Tensor[] weights, bool bias, int layers, bool bidirectional, "
    "bool batch_first) -> Tensor[]"
)


def _compute(
    x: Tensor, first: list[Tensor], weights: list[Tensor], bias: bool, layers: int, *how: bool
) -> list[Tensor]:
    if len(first) == 2:
        return list(torch.lstm(x, first, weights, bias, layers, 0.0, False, *how))
    return list(torch.gru(x, first[0], weights, bias, layers, 0.0, False, *how))


def _shapes(
    x: Tensor, first: list[Tensor], weights: list[Tensor], bias: bool, layers: int, bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:  # fmt: skip
    features = (1 + bidirectional) * first[0].shape[2]
    return [x.new_empty(*x.shape[:2], features), *(x.new_empty(state.shape) for state in first)]


_LIBRARY.impl("recurrent", _compute, "CPU")
_LIBRARY.impl("recurrent", _shapes, "Meta")


class _Replacing(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A packed sequence's overload has its batch sizes second, and so its weights fourth.
        if func not in (torch.lstm, torch.gru) or len(args) != 9 or not isinstance(args[3], bool):
            return func(*args, **(kwargs or {}))
        x, first, weights, bias, layers, _dropout, _training, *how = args
        states = list(first) if func is torch.lstm else [first]
        return tuple(torch.ops.trtx.recurrent(x, states, weights, bias, layers, *how))


@contextmanager
def whole_recurrences() -> Iterator[None]:
    """Make torch.export record each LSTM and GRU as `trtx::recurrent`."""
    with warnings.catch_warnings(), _Replacing():
        warnings.filterwarnings("ignore", ".*_flat_weights")  # PyTorch warns of its own modules
        yield


@translates("trtx::recurrent")
def _recurrent(
    to: Recorder, x: Value, first: list[Value], weights: list[Value], **settings: Any
) -> list[Step]:
    names = ["weight_ih", "weight_hh", *(["bias_ih", "bias_hh"] if settings["bias"] else [])]
    ways = ["", "_reverse"][: 1 + settings["bidirectional"]]
    keys = [f"{name}_l{n}{way}" for n in range(settings["layers"]) for way in ways for name in names]
    if len(keys) != len(weights):
        raise UnsupportedError("an LSTM's proj_size")
    is_zero = all(isinstance(each, Constant) and not each.keys and not each.tensor.any() for each in first)
    operands = [] if is_zero else [to.operand(each) for each in first]

    def leaf(states: bool) -> Step:
        function, named = "LSTM" if len(first) == 2 else "GRU", dict(zip(keys, weights, strict=True))
        step = to.leaf(function, x, named, c=weights[1].shape[1], **settings, states=states)
        step.operands += operands
        return step

    # Most models read either the sequence or the last states, and the other leaf is then dropped.
    sequence, everything = leaf(False), leaf(True)
    return [sequence, *(to.add("item", everything, index=index + 1) for index in range(len(first)))]
