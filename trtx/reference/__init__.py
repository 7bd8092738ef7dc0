"""A graph run in PyTorch: the CPU backend, and what engines are compared with."""

from trtx.reference.interpreter import results, run

__all__ = ["results", "run"]
