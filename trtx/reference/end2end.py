"""On the CPU, the layers of `layout: end2end` are the runtime's own pre- and post-processing."""

import numpy as np
import torch
from torch import Tensor

from trtx.formats.manifest import Postprocess
from trtx.graph import ops
from trtx.nvidia.plugins.end2end import LetterboxCall, NmsCall
from trtx.reference.primitives import Context, compute
from trtx.tasks import masks, nms
from trtx.tasks.image.placement import Placement, place
from trtx.tasks.image.preprocess import to_tensor


def _placement(op: LetterboxCall, frames: Tensor) -> Placement:
    return place((frames.shape[1], frames.shape[2]), op.network[1:], op.preprocess)


@compute.register
def _letterbox(op: LetterboxCall, context: Context, frames: Tensor) -> Tensor:
    placement, pixels = _placement(op, frames), frames.numpy().astype(np.uint8)
    images = np.stack([to_tensor(frame, placement, op.preprocess, op.network[0]) for frame in pixels])
    return torch.from_numpy(ops.folded(images, op.fold))


@compute.register
def _nms(op: NmsCall, context: Context, frames: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    placement = _placement(op.letterbox, frames)
    found = [_of_one_frame(op, placement, *(x.numpy() for x in row)) for row in zip(*inputs, strict=True)]
    return tuple(torch.from_numpy(np.stack(each)) for each in zip(*found, strict=True))


def _of_one_frame(op: NmsCall, placement: Placement, *inputs: np.ndarray) -> list[np.ndarray]:
    candidates, (conf,), (iou,), (agnostic,), class_filter, *prototypes = inputs
    classes = tuple(np.flatnonzero(class_filter).tolist())
    # Like the plugin, this takes any threshold, so they are not validated.
    settings = Postprocess.model_construct(
        conf=conf, iou=iou, max_objects=op.max_objects, classes=classes, agnostic=bool(agnostic)
    )
    kept = nms.to_frame(nms.suppress(candidates, settings, op.rotated), placement, op.point_size, op.rotated)
    spare = (0, op.max_objects - len(kept))
    rows = np.pad(kept, [spare, (0, 0)])
    found = [np.array([len(kept)], np.int32), rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int32)]
    if op.point_size:
        found.append(rows[:, 6:].reshape(len(rows), -1, op.point_size))
    elif op.rotated:
        found.append(rows[:, 6])
    elif op.mask_words:
        capacity, counts = op.mask_words * placement.frame[0] * placement.frame[1], masks.word_counts(kept)
        words, ends = masks.decode(kept, prototypes[0], placement).words[:capacity], np.cumsum(counts)
        found.append(np.pad(words, (0, capacity - len(words))).view(np.int32))
        found.append(np.pad(np.where(ends <= capacity, ends - counts, -1), spare).astype(np.int32))
    return found
