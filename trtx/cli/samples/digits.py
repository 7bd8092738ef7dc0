"""Draws digits that look handwritten, and trains a LeNet on them."""

import cv2
import numpy as np
import torch

SIDE = 32
STEPS, BATCH = 200, 32
RATE, MOMENTUM = 0.04, 0.9
_FINE = 4  # they are drawn this many times too large, and shrunk

# The pen's path for each digit, as points `xy` on a grid from 0 to 8. A bar parts two ways to write it.
_PATHS = (
    "40 11 03 05 17 48 77 85 83 71 40",
    "40 44 48 | 22 40 44 48 | 12 40 48 08 88",
    "02 11 40 71 82 74 46 08 48 88",
    "01 40 71 72 54 34 54 85 77 48 07",
    "68 64 60 33 06 46 86 | 10 03 05 45 85 65 61 68",
    "70 10 04 43 74 86 67 38 07",
    "70 40 12 05 17 48 77 86 74 43 05",
    "00 40 80 54 38",
    "44 13 11 40 71 73 44 05 07 48 87 85 44",
    "83 45 14 02 11 40 71 83 76 48 18 | 72 44 03 01 40 71 74 68",
)


def draw(digit: int, random: np.random.Generator) -> np.ndarray:
    """Returns [SIDE, SIDE] bytes that show a light digit on a dark ground."""
    path = random.choice(_PATHS[digit].split("|"))
    points = np.array([[int(x), int(y)] for x, y in path.split()]) / 8 - 0.5
    points += random.normal(0, 0.035, points.shape)
    warp = np.diag(random.uniform((0.3, 0.5), (0.65, 0.85))) + random.normal(0, 0.06, (2, 2))
    pixels = (points @ warp + random.normal(0.5, 0.04, 2)) * SIDE * _FINE
    canvas = np.zeros((SIDE * _FINE, SIDE * _FINE), np.uint8)
    ink, width = int(random.integers(160, 256)), int(random.integers(_FINE, 5 * _FINE))
    cv2.polylines(canvas, [pixels.astype(np.int32)], False, (ink,), width)
    return cv2.resize(canvas, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def train(module: torch.nn.Module) -> None:
    """Runs SGD with momentum. It is written out, as importing torch.optim takes longer than training."""
    random, parameters = np.random.default_rng(0), list(module.parameters())
    for weight in (x for x in parameters if x.ndim > 1):
        torch.nn.init.kaiming_normal_(weight)
    speeds = list(map(torch.zeros_like, parameters))
    for step in range(STEPS):
        digits = random.integers(10, size=BATCH)
        images = torch.from_numpy(np.stack([draw(digit, random) for digit in digits])[:, None]) / 255
        module.zero_grad()
        torch.nn.functional.cross_entropy(module(images), torch.from_numpy(digits)).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 2.0)
        for parameter, speed in zip(parameters, speeds, strict=True):
            assert parameter.grad is not None
            speed.mul_(MOMENTUM).add_(parameter.grad)
            parameter.data -= RATE * (1 - step / STEPS) * speed
