"""A pass is a pure function from graph to graph. `optimising.choose` lists those that a build runs.

A pass keeps every name and what it computes, so that any layer can still be probed. A node that the
outputs no longer need stays behind, and is built only when it is tapped. New names hold a `#`.
"""

from trtx.compiler.passes.branches import merge_branches
from trtx.compiler.passes.decode import decode_with_layers
from trtx.compiler.passes.padding import pad_channels
from trtx.compiler.passes.precision import to_half
from trtx.compiler.passes.quantize import (
    TensorScale,
    convolutions_within,
    correct_biases,
    default_fp16,
    fold_batch_norms,
    quantize,
    to_int8,
    without_rounding,
)
from trtx.compiler.passes.siblings import merge_siblings, split_slices
from trtx.compiler.passes.stem import fold_stem

__all__ = [
    "TensorScale",
    "convolutions_within",
    "correct_biases",
    "decode_with_layers",
    "default_fp16",
    "fold_batch_norms",
    "fold_stem",
    "merge_branches",
    "merge_siblings",
    "pad_channels",
    "quantize",
    "split_slices",
    "to_half",
    "to_int8",
    "without_rounding",
]
