"""A kernel's weights, in the order in which its threads fetch them.

For each convolution, and each warp's 8 * N output channels: their biases in FP32, then their FP16 weights
for each tap and each 16 input channels, as the tensor cores' second operand has them.
"""

from __future__ import annotations

import numpy as np

from trtx.compiler.fusion.stages import Stage
from trtx.graph import ops


def packed_size(stage: Stage) -> int:
    return 0 if stage.pool else -(-stage.channels // 8) * (32 + 256 * stage.taps * stage.steps)


def pack(stage: Stage, n: int, values: ops.Values) -> bytes:
    weight, bias = stage.weights(values)
    if (
        stage.activation and stage.activation.kind == "silu"
    ):  # which the kernel computes from half its argument
        weight, bias = weight / 2, bias / 2
    ends = np.cumsum([part.channels for part in stage.sources])[:-1]
    parts = np.split(weight.reshape(stage.channels, -1, stage.taps), ends, axis=1)
    spare = -stage.channels % 8
    weight = np.concatenate([np.pad(x, [(0, spare), (0, -x.shape[1] % 16), (0, 0)]) for x in parts], axis=1)
    return fragments(weight, np.pad(bias, (0, spare)), n)


def fragments(weight: np.ndarray, bias: np.ndarray, n: int) -> bytes:
    """Lays out a weight of [outputs, inputs, taps], with multiples of 8 * n outputs and of 16 inputs."""
    _, inputs, taps = weight.shape
    order = (np.arange(0, len(weight), 8 * n)[:, None] + _channel_order(n)).ravel()
    with np.errstate(over="ignore"):
        # From warp, block, column, step, half, lane in the column, pair, tap
        halves = weight[order].astype(np.float16).reshape(-1, n, 8, inputs // 16, 2, 4, 2, taps)
    warps = len(halves)
    # To warp, tap and step, block, lane, the lane's four values
    halves = halves.transpose(0, 7, 3, 1, 2, 5, 4, 6).reshape(warps, -1, n, 32, 4)
    # A lane fetches its values for two blocks at once.
    pairs = [halves[:, :, first : first + 2].swapaxes(2, 3) for first in range(0, n, 2)]
    steps = np.concatenate([pair.reshape(*pair.shape[:2], -1) for pair in pairs], axis=2)
    biases = bias[order].astype(np.float32).reshape(warps, -1)
    return np.concatenate([biases.view(np.uint8), steps.reshape(warps, -1).view(np.uint8)], axis=1).tobytes()


def _channel_order(n: int) -> np.ndarray:
    """The channel of each of a warp's 8 * n columns, such that a lane's results are neighbours in memory."""
    order: list[int] = []
    while len(order) < 8 * n:
        first = len(order)
        count = next(count for count in (4, 2, 1) if first + 8 * count <= 8 * n)
        order += [
            first + column // 2 * 2 * count + 2 * block + column % 2
            for block in range(count)
            for column in range(8)
        ]
    return np.array(order)
