"""Pretrained models in FP16 on TensorRT, against PyTorch. Run with -s to see the distances."""

import numpy as np
import pytest
import torch
from PIL import Image

import trtx
from tests.importer.pretrained import tiny
from tests.importer.pretrained.imported import imported
from tests.needs import data_folder

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("tensorrt")]


def real_dinov2(scratch):
    from transformers import AutoImageProcessor, AutoModel

    name = "facebook/dinov2-small"
    pictures = [Image.open(data_folder() / f"images/{each}.jpg") for each in ("bus", "zidane")]
    images = AutoImageProcessor.from_pretrained(name)(pictures, return_tensors="pt").pixel_values
    return f"hf:{name}", images, {"embedding": AutoModel.from_pretrained(name)(images).pooler_output}


def tiny_model(name):
    def make(scratch):
        model, processor = tiny.saved(getattr(tiny, name), scratch)
        images = torch.randn(2, *processor(Image.new("RGB", (64, 64))).pixel_values[0].shape)
        return scratch, images, {"output": tiny.OUTPUTS[name](model, images)}

    return make


def in_fp16(config, images):
    """The build's own check compares the engine's results with the reference's."""
    with trtx.load(trtx.build(config, precision="fp16", batch=len(images), opt_level=0)) as predictor:
        return predictor.infer(images)


def test_real_dinov2(tmp_path):
    config, images, expected = imported("dinov2-small", real_dinov2, tmp_path)
    ours, theirs = in_fp16(config, images)["embedding"], expected["embedding"]
    cosines = torch.cosine_similarity(torch.tensor(ours).float(), torch.tensor(theirs))
    print(f"cosines to PyTorch: {cosines.tolist()}")
    assert cosines.min() >= 0.999, f"{cosines}; ours runs from {ours.min()} to {ours.max()}"


@pytest.mark.parametrize("name", tiny.OUTPUTS)
def test_a_tiny_model(name, tmp_path):
    config, images, expected = imported(name, tiny_model(name), tmp_path)
    ((output, ours),) = in_fp16(config, images).items()
    error = np.abs(ours - expected["output"]).max() / np.abs(expected["output"]).max()
    print(f"{name}: the largest error is {error:.2g} of the largest value")
    assert error < 0.02, f"{error}; {output} runs from {ours.min()} to {ours.max()}"
