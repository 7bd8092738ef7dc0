"""from_module takes a model's preprocessing from its own library, and says so where it cannot."""

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
import yaml
from PIL import Image
from torch import nn
from torchvision import models

import trtx
from trtx.cli.demo import PHOTOGRAPH
from trtx.formats.manifest import Preprocess
from trtx.importer.preprocessing import choose, describe
from trtx.tasks.image.placement import place
from trtx.tasks.image.preprocess import to_tensor


def assert_same_pixels(source, transform):
    picture = Image.open(PHOTOGRAPH).convert("RGB").resize((701, 400))
    found, theirs = describe(source), transform(picture).numpy()
    preprocess = Preprocess(**found.preprocess)
    placement = place((400, 701), theirs.shape[1:], preprocess)
    ours = to_tensor(np.asarray(picture)[..., ::-1], placement, preprocess)
    assert not found.differences
    assert np.abs(ours - theirs).mean() * preprocess.divide * min(preprocess.std) < 0.1  # grey levels


def tiny(**cfg):
    module = nn.Sequential(nn.Conv2d(3, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    if cfg:
        module.pretrained_cfg = timm.get_pretrained_cfg("resnet18.a1_in1k").to_dict() | cfg
    return module


@pytest.mark.parametrize(
    "cfg", [{"crop_pct": 0.95}, {"crop_mode": "squash", "crop_pct": 1, "interpolation": "bilinear"}]
)
def test_timm(cfg):
    module = tiny(**cfg)
    assert_same_pixels(module, timm.data.create_transform(**timm.data.resolve_model_data_config(module)))


@pytest.mark.parametrize("weights", [models.ResNet50_Weights.DEFAULT, models.Swin_T_Weights.DEFAULT])
def test_torchvisions_weights_and_presets(weights):
    assert_same_pixels(weights, weights.transforms())
    assert_same_pixels(weights.transforms(), weights.transforms())


def test_a_torchvision_model_is_known_by_its_downloaded_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    module, weights = torchvision.models.squeezenet1_1(), models.SqueezeNet1_1_Weights.DEFAULT
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(module.state_dict(), tmp_path / "hub/checkpoints" / weights.url.rpartition("/")[2])
    assert describe(module) == describe(weights)
    assert describe(torchvision.models.squeezenet1_1()) is None


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViT", {}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ConvNext", {}),
        ("Bit", {"size": {"shortest_edge": 256}}),
        ("PoolFormer", {}),
        ("MobileViT", {"size": {"shortest_edge": 288}}),
        ("ViT", {"do_rescale": False, "do_normalize": False}),
    ],
)
def test_image_processors(name, settings):
    processor = getattr(transformers, f"{name}ImageProcessor")(**settings)
    assert_same_pixels(processor, lambda x: processor(x, return_tensors="pt")["pixel_values"][0])


def test_a_hugging_face_model_has_the_processor_that_was_saved_with_it(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path)
    module = transformers.ResNetForImageClassification.from_pretrained(tmp_path)
    assert describe(module) is None
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8).save_pretrained(tmp_path)
    assert describe(module).preprocess["crop"] == 0.8


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: tiny(crop_mode="squash", crop_pct=0.9), "crop_mode=squash with crop_pct=0.9"),
        (lambda: tiny(interpolation="lanczos"), "lanczos filter"),
        (lambda: transformers.LevitImageProcessor(), "in a way of its own"),
        (lambda: transformers.DetrImageProcessor(), "a size of its own"),
    ],
)
def test_what_a_config_cannot_do_is_a_warning(source, message, caplog):
    assert choose(tiny(), source(), 3, True)["mean"] == [0.485, 0.456, 0.406]
    assert message in caplog.text


def test_three_means_are_not_given_to_a_grey_model(caplog):
    assert choose(tiny(crop_pct=1), None, 1, True) is None
    assert "other channels than the input's 1" in caplog.text


@pytest.mark.parametrize(
    ("cfg", "options", "resize", "warns"),
    [
        ({}, {"task": "classify"}, None, True),
        ({}, {}, None, False),
        ({}, {"task": "classify", "preprocess": models.ResNet18_Weights.DEFAULT}, "crop", False),
        ({"crop_pct": 1}, {"task": "classify"}, "crop", False),
        ({"crop_pct": 1}, {"task": "classify", "preprocess": {"resize": "stretch"}}, "stretch", False),
    ],
)
def test_from_module_writes_it_or_warns(cfg, options, resize, warns, tmp_path, caplog):
    path = trtx.from_module(tiny(**cfg), torch.rand(1, 3, 8, 8), tmp_path, **options)
    written = yaml.safe_load(path.read_text()).get("preprocess", {})
    assert (written.get("resize"), "mean" in written) == (resize, resize == "crop")
    assert ("no preprocessing is known" in caplog.text) == warns


def test_an_object_that_describes_nothing_is_refused(tmp_path):
    with pytest.raises(trtx.TrtxError, match="preprocess is a Compose"):
        trtx.from_module(
            tiny(), torch.rand(1, 3, 8, 8), tmp_path, preprocess=torchvision.transforms.Compose([])
        )


@pytest.mark.slow
def test_a_real_mobilenet_agrees_with_timm_as_documented(data, tmp_path):
    module = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    path = trtx.from_module(module, torch.rand(1, 3, 224, 224), tmp_path, task="classify", labels="imagenet")
    predictor = trtx.load(trtx.build(path, backend="cpu"))
    pictures = sorted((data / "images/coco50/val2017").iterdir())
    with torch.no_grad():
        expected = [int(module(transform(Image.open(x).convert("RGB"))[None]).argmax()) for x in pictures]
    assert [predictor(x).classes[0] for x in pictures] == expected
    assert len(expected) == 50
