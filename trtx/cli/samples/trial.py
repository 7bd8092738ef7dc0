"""Makes a sample's seeded module and inputs, and compares an engine with that module."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from trtx import weights
from trtx.analysis.difference import difference
from trtx.cli.samples import digits
from trtx.cli.samples.modules import MODULES
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.manifest import Manifest
from trtx.runtime.predictor import Predictor

TOLERANCE = 1e-4


def module(name: str) -> torch.nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        made = MODULES[name]()
        for child in made.modules():
            if isinstance(child, torch.nn.BatchNorm2d):  # a new one changes nothing, and would prove nothing
                for tensor in (child.weight, child.bias, child.running_mean, child.running_var):
                    assert tensor is not None
                    tensor.data.uniform_(0.2, 1.2)
        if name == "lenet":
            digits.train(made)
    return made.eval()


def save_weights(made: torch.nn.Module, path: Path) -> None:
    """Writes weights that the sidecar marks as a sample's. It overwrites no other weights."""
    if files.is_file(path) and not weights.read(path).facts.params.get("sample"):
        raise TrtxError("holds weights that no sample wrote", "choose another folder with -o", place=path)
    arrays = {name: tensor.numpy() for name, tensor in made.state_dict().items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    weights.write(path, arrays, weights.Metadata(shapes=shapes, params={"sample": True}))


def noise(manifest: Manifest) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {name: random.standard_normal(x.opt, np.float32) for name, x in manifest.profiles[0].items()}


def differences(
    made: torch.nn.Module, predictor: Predictor, inputs: Mapping[str, np.ndarray]
) -> dict[str, tuple[tuple[int, ...], float]]:
    """Returns each output's shape and largest error against PyTorch, which is infinite if shapes differ."""
    with torch.no_grad():
        result = made(*map(torch.from_numpy, inputs.values()))
    expected = [x.numpy() for x in (result if isinstance(result, tuple) else [result])]
    return {
        name: (ours.shape, difference(ours, theirs).max_abs)
        for (name, ours), theirs in zip(predictor.infer(inputs).items(), expected, strict=True)
    }
