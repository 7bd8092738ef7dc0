"""Brings samples of any depth to eight bits."""

import numpy as np

from trtx.errors import TrtxError

_OVERSHOOT = 0.1  # the share of their range by which resampling may push floats outside it
_DARKEST_PEAK = 32  # floats that peak between 1 and this are more likely a measurement than a picture


def to_uint8(samples: np.ndarray, place: object) -> np.ndarray:
    """Scales by the range that the samples use, since cameras store 10 to 14 bits in 16 and do not say so."""
    if samples.dtype == np.uint8:
        return samples
    low, peak = samples.min().item(), samples.max().item()
    if samples.dtype.kind == "f":
        for white, darkest in ((1, 0), (255, _DARKEST_PEAK)):
            if low >= -white * _OVERSHOOT and darkest <= peak <= white * (1 + _OVERSHOOT):
                return rescale(samples, white)
    if low >= 0 and peak < 1 << 16 and (samples.dtype.kind != "f" or not (samples % 1).any()):
        bits = next(bits for bits in (8, 10, 12, 14, 16) if peak < 1 << bits)
        return (samples.astype(np.uint16, copy=False) >> (bits - 8)).astype(np.uint8)
    raise TrtxError(
        f"its {samples.dtype.name} values run from {low:g} to {peak:g}, so black and white are unknown",
        "scale them to 8 bits, as was done for training",
        place=place,
    )


def rescale(samples: np.ndarray, white: int) -> np.ndarray:
    """Maps the range from 0 to `white` onto 0 to 255."""
    return np.rint(samples * np.float32(255 / white)).clip(0, 255).astype(np.uint8)
