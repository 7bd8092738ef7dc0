"""Small models with random weights. Each function writes its files in a folder and returns the config."""

import numpy as np

from trtx import weights
from trtx.compiler import config, model

DETECTOR = """\
netdef: 1
use: [blocks/yolo]
params: {classes: 3, anchors: 2, width: 8, act: silu}
variants:
  narrow: {}
  wide: {width: 16}
fit: [classes, anchors]
defaults:
  CBR: {act: act, eps: 1e-3}
inputs:
  images: [3, 64, 96]
layers:
  stem: CBR(images, c=width, k=6, s=4, p=1)
  fine: CBR(c=width, k=3, s=2)
  coarse: CBR(c=2 * width, k=3, s=2)
  head: AnchorHead([fine, coarse], classes=classes, anchors=anchors)
outputs: [head]
"""
CLASSIFIER = """\
netdef: 1
params: {classes: 10, channels: 3}
fit: [classes]
inputs:
  images: [channels, 32, 32]
layers:
  stem: CBR(images, c=8, k=3, s=2)
  fc: Linear(mean(axes=[2, 3]), c=classes)
outputs: [fc]
"""
HOT_CELL = """\
netdef: 1
use: [blocks/yolo]
inputs:
  images: [3, 64, 96]
layers:
  cells: avgpool(images, k=8)
  head: AnchorHead([cells], classes=2, anchors=1)
outputs: [head]
"""


def random_weights(config_name, seed=0, **settings):
    """Arrays for every parameter of a config, scaled so that activations neither fade nor blow up."""
    graph = model.unbound(config.load(config_name, settings)).graph
    random = np.random.default_rng(seed)

    def draw(name, shape):
        if name.endswith(("running_var", "bn.weight", "anchors")):
            return random.uniform(0.5, 2, shape)
        return random.normal(0, (2 / np.prod(shape[1:])) ** 0.5 if len(shape) > 1 else 0.2, shape)

    return {name: draw(name, p.shape).astype(np.float32) for name, (p, _) in graph.parameters.items()}


def write(folder, name, netdef, more="", seed=0, **settings):
    """NAME.yaml, NAME-net.yaml and a bare NAME.wts. `more` starts on the config's line 4."""
    (folder / f"{name}-net.yaml").write_text(netdef)
    path = folder / f"{name}.yaml"
    path.write_text(f"config: 1\nnetdef: {name}-net.yaml\nweights: {name}.wts\n{more}")
    weights.write(folder / f"{name}.wts", random_weights(path, seed, **settings))
    return path


def detector(folder, more="", **settings):
    return write(folder, "detector", DETECTOR, more, **settings)


def classifier(folder, more="", **settings):
    return write(folder, "classifier", CLASSIFIER, f"task: classify\n{more}", **settings)


def hot_cell(folder):
    """Finds a 16 wide, 8 high box of class 1 on each 8x8 cell, scoring sigmoid(20 * red - 10)."""
    path = write(folder, "hot", HOT_CELL)
    kernel = np.zeros((7, 3), np.float32)
    kernel[4, 0] = 20
    bias = np.float32([0, 0, 0, 0, -10, -30, 30])
    arrays = {"head.m.0.weight": kernel, "head.m.0.bias": bias, "head.anchors": np.float32([2, 1])}
    weights.write(folder / "hot.wts", arrays)
    return path


def frame(height=64, width=96, seed=0):
    """BGR noise in blocks, so that frames differ even after they are scaled down."""
    blocks = np.random.default_rng(seed).integers(0, 256, (height // 7 + 1, width // 7 + 1, 3), np.uint8)
    return np.ascontiguousarray(blocks.repeat(7, 0).repeat(7, 1)[:height, :width])
