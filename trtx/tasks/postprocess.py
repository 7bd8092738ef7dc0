"""Hands a network's outputs to its task, on the CPU."""

from collections.abc import Mapping

import numpy as np

from trtx import tasks
from trtx.formats.manifest import Manifest, Postprocess, TensorInfo
from trtx.tasks import end2end
from trtx.tasks.detect import Detect, Detections
from trtx.tasks.image.placement import Placement
from trtx.tasks.results import Result


def interpret(
    outputs: Mapping[str, np.ndarray],
    index: int,
    manifest: Manifest,
    placement: Placement,
    settings: Postprocess,
) -> Result:
    """Returns the result for image `index` of a batch."""
    if manifest.end2end:
        named = {x.name: outputs[x.name][index] for x in manifest.outputs[: manifest.end2end.outputs]}
        result = end2end.result_of(named, manifest, placement.frame, settings)
        return with_extra_outputs(result, outputs, index, manifest)
    task = tasks.named(manifest.task)
    own = [outputs[tensor.name][index] for tensor in manifest.outputs[: task.outputs]]
    return with_extra_outputs(task.postprocess(own, manifest, placement, settings), outputs, index, manifest)


def extra_outputs(manifest: Manifest) -> tuple[TensorInfo, ...]:
    """Returns the outputs that the task does not read, and that results carry as they are."""
    return manifest.marked


def with_extra_outputs(
    result: Result, outputs: Mapping[str, np.ndarray], index: int, manifest: Manifest
) -> Result:
    """Copies image `index` of each extra output into the result, and returns it."""
    for tensor in extra_outputs(manifest):
        result.outputs[tensor.name] = outputs[tensor.name][index : index + 1].copy()
    return result


def detect(
    candidates: np.ndarray, info: tasks.TaskInfo, placement: Placement, settings: Postprocess
) -> Detections:
    """Returns the objects among one image's decoded candidates, without any masks."""
    task = tasks.named(info.task)
    return (task if isinstance(task, Detect) else Detect()).select(candidates, info, placement, settings)
