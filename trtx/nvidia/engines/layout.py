"""How an input lies in device memory. Shapes given here are the netdef's, before any folding."""

import numpy as np

from trtx.formats.manifest import TensorInfo
from trtx.graph import dims, ops


def engine_shape(tensor: TensorInfo, shape: tuple[int, ...]) -> tuple[int, ...]:
    return dims.evaluate(ops.Input(shape, tensor.fold).shape(), {})


def stored_shape(tensor: TensorInfo, shape: tuple[int, ...]) -> tuple[int, ...]:
    if not tensor.channels_last:
        return engine_shape(tensor, shape)
    batch, channels, height, width = engine_shape(tensor, shape)
    return batch, height, width, -(-channels // 8) * 8


def strides(tensor: TensorInfo, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    """Elements between images, channels, rows and pixels."""
    _, first, second, third = stored_shape(tensor, shape)
    if tensor.channels_last:
        return first * second * third, 1, second * third, third
    return first * second * third, second * third, third, 1


def pack(tensor: TensorInfo, array: np.ndarray) -> np.ndarray:
    """The array as the engine reads it."""
    stored = np.zeros(stored_shape(tensor, array.shape), tensor.dtype)
    array = ops.folded(array, tensor.fold)
    with np.errstate(over="ignore"):
        if tensor.channels_last:
            stored[..., : array.shape[1]] = array.transpose(0, 2, 3, 1)
        else:
            stored[...] = array
    return stored
