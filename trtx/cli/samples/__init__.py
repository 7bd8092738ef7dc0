"""The PyTorch side of the tutorial's samples: it gives each its weights, and the results to expect."""

from trtx.samples.modules import MODULES
from trtx.samples.trial import TOLERANCE, differences, module, noise, save_weights

__all__ = ["MODULES", "TOLERANCE", "differences", "module", "noise", "save_weights"]
