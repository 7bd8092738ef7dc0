"""Looks for NaN in an engine's outputs, which needs no reference, and so suits an ONNX model."""

import numpy as np

from trtx import tasks
from trtx.analysis.check.samples import sample
from trtx.analysis.check.verdicts import UncheckedError, running_engine
from trtx.formats.manifest import Engine
from trtx.runtime import predictor


def outputs_with_nan(engine: Engine, device: int = 0) -> list[str]:
    """Returns the outputs that the task reads, and that hold NaN for the photograph.

    Post-processing would hide those: a detector then finds nothing, and a mask is all of one class.
    """
    manifest = engine.manifest
    if manifest.task is None or (fed := sample(manifest, 0)).frame is None:
        raise UncheckedError("an ONNX model has no reference")
    with running_engine(), predictor.load(engine, device=device) as loaded:
        found = loaded.infer(fed.inputs[0])
    read = manifest.outputs[: tasks.named(manifest.task).outputs]
    return [tensor.name for tensor in read if np.isnan(found[tensor.name][-1]).any()]
