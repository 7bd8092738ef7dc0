"""Finds outputs that depend on what an engine's scratch memory held before it ran.

trtx starts that memory as zeros, which hides the fault from a comparison with the reference. Another
program's memory may hold anything, and so may trtx's own after the first frame.
"""

import numpy as np

from trtx.analysis.check.samples import sample
from trtx.analysis.check.verdicts import UncheckedError, running_engine
from trtx.analysis.difference import difference
from trtx.formats.manifest import Engine
from trtx.nvidia.cuda import Driver
from trtx.runtime.gpu.backend import GpuBackend

_NAN = 0xFF  # as every byte of an FP16 or FP32 value
_TOLERANCE = 1e-2  # kernels that add atomically round differently in each run


def outputs_from_unwritten_memory(engine: Engine, driver: Driver) -> list[str]:
    """Returns the outputs that change when the scratch memory starts as NaN in place of zeros."""
    manifest = engine.manifest
    if manifest.end2end or manifest.tensorrtx:
        raise UncheckedError("its outputs have unused rows")
    with running_engine():
        inputs = dict(zip((x.name for x in manifest.inputs), sample(manifest, 0).inputs, strict=True))
        backend = GpuBackend(engine, driver)
        clean = backend.infer(inputs)
        with driver.current():
            context, stream = backend.context({name: x.shape for name, x in inputs.items()})
            driver.upload(context.scratch.pointer, np.full(context.scratch.size, _NAN, np.uint8), stream)
            driver.synchronize(stream)
        dirty = backend.infer(inputs)
    apart = {name: difference(dirty[name], x, "rms", equal_nan=True) for name, x in clean.items()}
    return [name for name, each in apart.items() if each.relative > _TOLERANCE]
