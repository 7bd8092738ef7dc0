"""YoloDecode in PyTorch."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from trtx.graph.yolo import DARKNET_HEADS, Section, YoloDecode


def decode(op: YoloDecode, table: Tensor | None, maps: Sequence[Tensor]) -> Tensor:
    table = torch.ones(1) if table is None else table
    return torch.cat([_level(op, table, maps, level).flatten(1, 3) for level in range(len(op.strides))], 1)


def _level(op: YoloDecode, table: Tensor, maps: Sequence[Tensor], level: int) -> Tensor:
    """Everything here is [batch, anchors, height, width, channels]."""
    batch, _, height, width = maps[level].shape

    def read(section: Section) -> Tensor:
        x = maps[section.map if section.size else level].reshape(batch, op.anchors, -1, height, width)
        return x.narrow(2, section.start, section.size).permute(0, 1, 3, 4, 2)

    box, logits, extras = map(read, op.sections(level))
    cells = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1)
    best, index = logits.max(-1, keepdim=True)
    score = best.sigmoid() * box[..., 4:].sigmoid() if op.coupled else best.sigmoid()
    if op.head == "anchor":
        centre = box[..., :2].sigmoid() * 2 - 0.5 + cells
        sides = (box[..., 2:4].sigmoid() * 2) ** 2 * table[level].view(-1, 1, 1, 2)
    elif op.head in DARKNET_HEADS:
        anchors, scale = table[level].view(-1, 1, 1, 3).split(2, -1)
        centre = (box[..., :2].sigmoid() - 0.5) * scale + 0.5 + cells
        growth = box[..., 2:4].exp() if op.head == "darknet" else (box[..., 2:4].sigmoid() * 2) ** 2
        sides = growth * anchors / op.strides[level]
    elif op.head == "grid":
        centre, sides = box[..., :2] + cells, box[..., 2:4].exp()
    else:
        distances = box.unflatten(-1, (4, op.bins)).softmax(-1) @ table.flatten() if op.head == "dfl" else box
        near, far = distances.chunk(2, -1)
        offset, sides = (far - near) / 2, far + near
        if op.angle:
            extras = extras if op.direct else (extras.sigmoid() - 0.25) * math.pi
            offset = offset * extras.cos() + offset.flip(-1) * torch.tensor([-1, 1]) * extras.sin()
        centre = cells + 0.5 + offset
    stride = op.strides[level]
    if op.keypoints:
        each = extras.unflatten(-1, op.keypoints)
        positions = ((each[..., :2] + 0.5 if op.direct else each[..., :2] * 2) + cells[:, :, None]) * stride
        extras = torch.cat([positions, each[..., 2:].sigmoid()], -1).flatten(-2)
    return torch.cat([(centre - sides / 2) * stride, (centre + sides / 2) * stride, score, index, extras], -1)
