import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from tests.primitives import assert_close
from trtx import compare, load
from trtx.cli.demo import PHOTOGRAPH
from trtx.formats import catalog


@pytest.mark.parametrize("checkpoint", ["yolov5n.pt", "yolov8n.pt", "yolov5n.wts.xz"])
def test_three_commands_match_upstream(trtx, data, checkpoint):
    name, source = checkpoint.partition(".")[0], data / "models" / checkpoint
    if source.suffix == ".pt":
        trtx("wts", source)
    else:  # as tensorrtx writes it, with no sidecar
        Path("weights").mkdir()
        Path(f"weights/{name}.wts").write_bytes(lzma.decompress(source.read_bytes()))
    built = trtx(f"build configs/{name}.yaml")
    expected = json.loads((data / f"expected/{name}.json").read_text())
    images = [data / "images" / image for image in expected["images"]]
    ran = trtx(f"run weights/{name}.engine --json --conf {expected['conf']} --iou {expected['iou']}", *images)
    assert built.out == f"weights/{name}.engine\n"
    assert "a CPU engine and not a TensorRT one" in built.err
    assert "on the CPU" in ran.err
    for line, upstream in zip(ran.out.splitlines(), expected["images"].values(), strict=True):
        found = json.loads(line)["detections"]
        assert found[0]["label"] in ("person", "bus")
        for ours, theirs in zip(found, upstream, strict=True):
            assert ours["class"] == theirs["class"]
            assert ours["box"] == pytest.approx(theirs["box"], abs=1)
            assert ours["score"] == pytest.approx(theirs["score"], abs=0.005)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnets_match_timm_on_a_wide_image(trtx, name):
    wide = Image.open(PHOTOGRAPH).resize((701, 300))
    wide.save("wide.png")
    trtx(f"wts {name}")
    trtx(f"build {name}")
    found = json.loads(trtx(f"run weights/{name}.engine wide.png --json").out)["classes"]
    upstream = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
    assert compare(name, "wide.png", upstream, backend="cpu").first_divergence is None
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(upstream))
    with torch.no_grad():
        scores, classes = upstream(transform(wide)[None])[0].softmax(0).topk(5)
    assert [row["class"] for row in found] == classes.tolist()
    np.testing.assert_allclose([row["score"] for row in found], scores, atol=1e-3)
    names = catalog.shipped("labels")["imagenet"].read_text(encoding="utf-8").splitlines()
    assert found[0]["label"] == names[classes[0]]


def test_googles_vit_matches_transformers(trtx):
    from transformers import ViTForImageClassification, ViTImageProcessor

    published = "google/vit-base-patch16-224"
    pixels = ViTImageProcessor.from_pretrained(published)(Image.open(PHOTOGRAPH), return_tensors="pt")
    with torch.no_grad():
        expected = ViTForImageClassification.from_pretrained(published).eval()(**pixels).logits
    trtx("wts vit_base_hf")
    trtx("build vit_base_hf")
    predictor = load("weights/vit_base_hf.engine")
    assert_close(predictor.infer(pixels["pixel_values"].numpy())["logits"], expected.numpy(), 1e-4)
    scores, classes = expected[0].softmax(0).topk(5)
    found = predictor(PHOTOGRAPH).to_json()["classes"]
    assert [row["class"] for row in found] == classes.tolist()
    np.testing.assert_allclose([row["score"] for row in found], scores, atol=2e-3)
    shutil.rmtree("weights")  # over a gigabyte


def test_demo(trtx):
    ran = trtx("demo")
    assert any(word in ran.out.splitlines()[1] for word in ("cat", "tabby"))
    assert "on the CPU" in ran.err
    assert list(Path().iterdir()) == []
