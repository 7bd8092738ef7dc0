"""Matches a convolution with the batch norm and activation after it, and folds the batch norm in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trtx.compiler.passes.rewrite import Rewrite
from trtx.graph import Node, ops


@dataclass(frozen=True)
class ConvChain:
    """A convolution, then a batch norm and an activation, either of which may be absent."""

    conv: Node
    batch_norm: Node | None = None
    activation: Node | None = None

    @staticmethod
    def match(conv: Node, only_reader: Callable[[Node], Node | None]) -> ConvChain:
        """Follows `conv` through `only_reader`, which may end the chain early by returning None."""
        batch_norm, reader = None, only_reader(conv)
        if reader and isinstance(reader.op, ops.Scale):
            batch_norm, reader = reader, only_reader(reader)
        activation = reader if reader and isinstance(reader.op, ops.Activation) else None
        return ConvChain(conv, batch_norm, activation)

    @property
    def op(self) -> ops.Conv:
        assert isinstance(self.conv.op, ops.Conv)
        return self.conv.op

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(node for node in (self.conv, self.batch_norm, self.activation) if node)

    def folded(self, values: ops.Values) -> tuple[np.ndarray, np.ndarray]:
        """Returns the weight and bias of one convolution that also computes the batch norm."""
        weight = values[self.op.weight.name].reshape(self.op.weight.shape)
        bias = values[self.op.bias.name] if self.op.bias else np.zeros(len(weight), np.float32)
        if self.batch_norm is None:
            return weight, bias
        assert isinstance(self.batch_norm.op, ops.Scale)
        scale, shift = self.batch_norm.op.coefficients(values)
        return weight * scale[:, None, None, None], shift + scale * bias if self.op.bias else shift


def conv_chains(rewrite: Rewrite) -> list[ConvChain]:
    """Returns the chain of every convolution that the outputs need."""
    nodes = rewrite.source.pruned().nodes
    return [ConvChain.match(node, rewrite.only_reader) for node in nodes if isinstance(node.op, ops.Conv)]
