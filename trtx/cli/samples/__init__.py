"""Gives each of the tutorial's samples its weights and, from PyTorch, the results to expect."""

from trtx.cli.samples.modules import MODULES
from trtx.cli.samples.trial import TOLERANCE, differences, module, noise, save_weights

__all__ = ["MODULES", "TOLERANCE", "differences", "module", "noise", "save_weights"]
