"""tensorrtx's output buffer, read back as the candidates that YoloDecode describes."""

import numpy as np

from trtx.formats.manifest import Buffer


def candidates(values: np.ndarray, buffer: Buffer, task: str) -> np.ndarray:
    """From one image's buffer. A keypoint that the engine hid scores 0."""
    flat = values.ravel()
    records = flat[1:].reshape(-1, buffer.width)[: int(flat[0])]
    rows = np.hstack([records[:, :6], records[:, buffer.columns(task)]])
    if buffer.family == "yolov5" or task == "obb":
        centre, half = records[:, :2], records[:, 2:4] / 2
        rows[:, :4] = np.hstack([centre - half, centre + half])
    if task == "pose":
        rows[:, 8::3] = np.maximum(rows[:, 8::3], 0)
    return rows
