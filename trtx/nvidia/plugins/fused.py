"""Defines FusedBlock_TRT. It has no kernel of its own: each layer brings its cubins and weights."""

from trtx.nvidia.plugins.definition import Definition
from trtx.nvidia.plugins.spec import CUBIN_INPUTS, CUBIN_OUTPUTS

FUSED_BLOCK = Definition(
    name="FusedBlock_TRT",
    version="trtx-1",
    kernel="",
    inputs=CUBIN_INPUTS,
    fields=(),
    outputs=CUBIN_OUTPUTS,
    kernels=(),
)
