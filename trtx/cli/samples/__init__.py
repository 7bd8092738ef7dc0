"""The PyTorch side of the tutorial's samples: it gives each its weights, and the results to expect."""

from trtx.cli.samples.modules import MODULES
from trtx.cli.samples.trial import TOLERANCE, differences, module, noise, save_weights

__all__ = ["MODULES", "TOLERANCE", "differences", "module", "noise", "save_weights"]
