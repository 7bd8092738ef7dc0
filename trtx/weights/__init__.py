"""Reads and writes .wts files, and exports checkpoints to them, all without torch."""

from trtx.weights.convert import KINDS, export
from trtx.weights.metadata import Metadata
from trtx.weights.wts import Weights, read, write

Facts = Metadata  # another name for it, which programs use

__all__ = ["KINDS", "Facts", "Metadata", "Weights", "export", "read", "write"]
