"""Imported models and their results, kept in `$TRTX_TEST_IMPORTED` for a machine without transformers."""

import os
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from trtx import weights
from trtx.importer.pretrained import naming
from trtx.importer.pretrained.importing import import_pretrained


def kept_in(name, fallback):
    return Path(os.environ.get("TRTX_TEST_IMPORTED", fallback), name)


def imported(name, make, fallback):
    """Return a model's config, a batch of images, and PyTorch's outputs by name.

    `make(scratch)` returns what to import, those images and those outputs. It is called only if the model is
    not there yet. The weights are kept in FP16.
    """
    folder = kept_in(name, fallback)
    if not (folder / "expected.npz").exists():
        with tempfile.TemporaryDirectory() as scratch:
            source, images, expected = make(Path(scratch))
            config = import_pretrained(naming.parse(source), folder, size=tuple(images.shape[-2:]))
        _halve(config)
        np.savez(folder / "expected.npz", images=images, **{key: y.detach() for key, y in expected.items()})
    stored = dict(np.load(folder / "expected.npz"))
    return folder / "config.yaml", stored.pop("images"), stored


def _halve(config):
    wts = config.with_name("weights.wts")
    found = weights.read(wts)
    arrays = {key: x.reshape(found.facts.shapes[key]) for key, x in found.arrays.items()}
    halves = {key: x.astype(np.float16) if np.abs(x).max() < 65504 else x for key, x in arrays.items()}
    save_file(halves, config.with_name("weights.safetensors"))
    config.write_text(config.read_text("utf-8").replace("weights.wts", "weights.safetensors"), "utf-8")
    for path in config.parent.glob("weights.wts*"):
        path.unlink()
