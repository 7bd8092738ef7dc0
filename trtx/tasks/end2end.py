"""Writes the inputs of an engine of `layout: end2end`, and reads its outputs. docs/end2end.md lists both."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from trtx import tasks
from trtx.errors import TrtxError
from trtx.formats.manifest import Manifest, Postprocess
from trtx.tasks.classify import Classes
from trtx.tasks.detect import Detect
from trtx.tasks.image.placement import Size
from trtx.tasks.masks import Masks, word_counts
from trtx.tasks.results import Result
from trtx.tasks.segment import Instances

log = logging.getLogger(__name__)

FRAMES = "frames"
SETTINGS = ("conf", "iou", "agnostic", "class_filter")
RESULTS = ("count", "boxes", "scores", "classes", "keypoints", "angles", "masks", "mask_starts")


def check_size(manifest: Manifest, size: Size) -> None:
    """Refuses a frame that the engine does not take."""
    shapes = manifest.profiles[0][FRAMES]
    if (shapes.min[0], *size, 3) not in shapes:
        low, high = ("x".join(map(str, shape[1:3])) for shape in (shapes.min, shapes.max))
        takes = f"only {low}" if low == high else f"from {low} to {high}"
        raise TrtxError(
            f"the frame is {size[0]}x{size[1]} (height x width), and {manifest.model} takes {takes}",
            "resize it, or rebuild the engine with other --frames",
        )


def nearest_size(manifest: Manifest, size: Size) -> Size:
    """Returns the size of frame that the engine takes which is most like this one."""
    if manifest.end2end is None:
        return size
    shapes = manifest.profiles[0][FRAMES]
    height, width = np.clip(size, shapes.min[1:3], shapes.max[1:3]).tolist()
    return height, width


def input_shapes(manifest: Manifest, batch: int, size: Sequence[int]) -> dict[str, tuple[int, ...]]:
    """Returns every input's shape, for frames of this height and width."""
    return {x.name: (batch, *((*size, 3) if x.name == FRAMES else x.shape[1:])) for x in manifest.inputs}


def inputs_for(
    manifest: Manifest, frames: np.ndarray, settings: Sequence[Postprocess] = ()
) -> dict[str, np.ndarray]:
    """Returns every input for a batch of frames. Those beyond `settings` take the manifest's."""
    each = [*settings, *[manifest.postprocess] * (len(frames) - len(settings))]
    classes = np.arange(manifest.classes or 1)
    values = {
        FRAMES: frames,
        "conf": [[one.conf] for one in each],
        "iou": [[one.iou] for one in each],
        "agnostic": [[one.agnostic] for one in each],
        "class_filter": [np.isin(classes, classes if one.classes is None else one.classes) for one in each],
    }
    return {tensor.name: np.asarray(values[tensor.name], tensor.dtype) for tensor in manifest.inputs}


def result_of(
    outputs: Mapping[str, np.ndarray], manifest: Manifest, size: Size, limits: Postprocess
) -> Result:
    """Makes the result of a frame of this size. The outputs have no batch axis, and will be overwritten."""
    task, scores, classes = tasks.named(manifest.task), outputs["scores"], outputs["classes"]
    if not isinstance(task, Detect):
        return Classes(classes[: limits.top].astype(np.int64), scores[: limits.top].copy(), manifest.labels)
    count = min(int(outputs["count"][0]), limits.max_objects)
    parts = (
        outputs[name] for name in ("boxes", "scores", "classes", "keypoints", "angles") if name in outputs
    )
    rows = np.concatenate([x.reshape(len(x), -1)[:count] for x in parts], 1, dtype=np.float32)
    if "masks" not in outputs:
        return task.result(rows, manifest)
    counts, fits = word_counts(rows), outputs["mask_starts"][:count] >= 0
    if not fits.all():
        log.warning(
            "the masks of the last %d of a frame's %d objects do not fit the engine's output, and are empty; "
            "raise conf, or rebuild it with --set end2end.mask_words=%d",
            *(count - fits.sum(), count, -(-counts.sum() // (size[0] * size[1]))),
        )
    words, held = np.zeros(counts.sum(), np.uint32), counts[fits].sum()
    words[:held] = outputs["masks"][:held].view(np.uint32)
    return Instances(rows, manifest, Masks(size, words))
