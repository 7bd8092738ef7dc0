"""A shipped config follows what the checkpoint states, or refuses and names the command that works."""

# ruff: noqa: F811

import re
from collections import OrderedDict
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tests import models
from tests.cli.conftest import trtx  # noqa: F401
from tests.compiler import stock
from trtx import TrtxError, netdef, reference, weights
from trtx.compiler import config, following, model

LEAKY = "torch.nn.LeakyReLU(0.1)"


def bound(name, wts, **settings):
    return model.bound(config.load(name, {"weights": wts, **settings}))


def error(found, images, expected):
    (ours,) = reference.run(found.graph, {"images": images}).values()
    return np.abs((ours[..., 4] if ours.ndim == 3 else ours) - expected).max()


@pytest.fixture(scope="module")
def export(upstream, tmp_path_factory):
    """Saves a checkpoint and its .wts, and returns the .wts, an image and PyTorch's result."""

    @cache
    def run(name="yolov8n", *changes, **options):
        path = tmp_path_factory.mktemp("stock") / "best.pt"
        images, expected = upstream(partial(stock.save, path, name, changes, **options))
        return weights.export(path, path.with_suffix(".wts")), images, expected

    return run


def without_sidecar(wts):
    Path("bare.wts").symlink_to(wts)
    return Path("bare.wts").absolute()


def test_activations_epsilon_channels_and_size_are_followed_aloud(export, trtx):
    changes = ("epsilon", "one_relu")
    wts, *pair = export("yolov8n", *changes, activation=LEAKY, channels=1)
    assert error(bound("yolov8n", wts), *pair) < 1e-4
    said = trtx("build yolov8n -o a.engine --weights", wts).err
    assert re.search(r"size: +64x64, batch 1, from the checkpoint", said)
    assert "leaky_relu(slope=0.1) in 56 layers, relu in 1 layer" in said
    assert re.search(r"epsilon: +0.1 in 57 layers, from the checkpoint", said)
    assert re.search(r"channels: +1, fitted", said)
    assert "assumed" not in said


def test_an_import_takes_its_channels_from_the_first_weight(export, trtx):
    wts, *pair = export("yolov8n-cls", channels=1, imgsz=64)
    trtx("import -o mine", wts.with_suffix(".pt"))
    assert error(model.bound(config.load("mine/config.yaml")), *pair) < 1e-4
    assert error(bound("yolov8n-cls", without_sidecar(wts), size=64), *pair) < 1e-4


def test_the_users_activation_wins_with_a_warning(export, caplog):
    wts, *pair = export("yolov8n-cls", activation=LEAKY)
    assert error(bound("yolov8n-cls", wts, params={"act": "leaky_relu(slope=0.1)"}), *pair) < 1e-4
    assert not caplog.records
    assert error(bound("yolov8n-cls", wts, params={"act": "leaky_relu"}), *pair) > 1e-3
    assert "is leaky_relu(slope=0.1) in the checkpoint, and leaky_relu(slope=0.01)" in caplog.text


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({}, (64, 64)),
        ({"size": 224}, (224, 224)),
        ({"profiles": [{"size": "32x96"}]}, (32, 96)),
    ],
)
def test_the_training_size_is_used_unless_the_user_gives_one(export, settings, size):
    found = bound("yolov8n-cls", export("yolov8n-cls", activation=LEAKY)[0], **settings)
    assert found.graph.inputs[0].shape[2:] == size
    assert model.bound(found.config.for_one_image()).graph.inputs[0].shape[2:] == size


def test_the_size_in_the_users_own_config_wins(export, tmp_path):
    (tmp_path / "mine.yaml").write_text("config: 1\nnetdef: yolov8-cls\nsize: 96\n")
    found = bound(tmp_path / "mine.yaml", export("yolov8n-cls", activation=LEAKY)[0])
    assert found.graph.inputs[0].shape[2:] == (96, 96)


def test_a_training_size_is_rounded_up_to_the_stride():
    metadata = weights.Metadata(size=(90, 40))
    loaded = config.load("yolov8n")
    resized = following.with_training_size(loaded, netdef.load(loaded.netdef_path), metadata)
    assert resized.shapes[0].size[1] == (96, 64)


def test_a_netdef_that_only_extends_sets_the_slope(export, trtx):
    wts, *pair = export("yolov8n-cls", activation=LEAKY)
    Path("mine.yaml").write_text("netdef: 1\nextends: yolov8-cls\nparams:\n  act: leaky_relu(slope=0.1)\n")
    assert error(bound("mine.yaml", without_sidecar(wts), size=64), *pair) < 1e-4


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("yolov8n-cls", "softsign", "model.1.act is Softsign in the checkpoint, and silu"),
        ("yolov8n-cls", "no_activation", "model.1.act is identity in the checkpoint, and silu"),
        ("yolov8n-cls", "no_shortcut", "model.2.m.0 is not residual in the checkpoint"),
        ("yolov8n-cls", "dilated", r"model.1.conv is Conv\(s=2, p=2, d=2\) in the checkpoint"),
        ("yolov8n-cls", "fused", "seems to be fused"),
        ("yolov8n", "bilinear", r"model.10 is upsample\(mode=bilinear\) in the checkpoint"),
        ("yolov8n", "wide_pool", r"model.9.m is maxpool\(k=7, s=1, p=3\) in the checkpoint"),
    ],
)
def test_what_cannot_be_followed_is_refused_with_the_command(export, monkeypatch, name, change, cause):
    wts = export(name, change)[0]
    monkeypatch.chdir(wts.parent)
    with pytest.raises(TrtxError, match=f"(?s){cause}.*`trtx build best.pt`.*`trtx import`"):
        bound(name, wts)


def test_a_mismatch_names_the_config_that_fits_and_commands_that_work(export, trtx):
    wts = export("yolov8n-p2")[0]
    commands = re.findall(r"`trtx (build .*?)`", trtx("build yolov8n --weights", wts, status=2).err)
    assert [command.split()[1].rpartition("/")[2] for command in commands] == ["yolov8n-p2", "best.pt"]
    for command in commands:
        assert "warning" not in trtx(f"{command} --size 32").err


def test_a_compiled_module_opens(export, trtx):
    wts, *pair = export("yolov8n-cls", compiled=True)
    assert error(bound("yolov8n-cls", wts), *pair) < 1e-4
    trtx("import -o mine", wts.with_suffix(".pt"))
    assert error(model.bound(config.load("mine/config.yaml")), *pair) < 1e-4


def test_lenet_with_average_pools(trtx):
    torch.manual_seed(0)
    layers = OrderedDict(
        conv1=nn.Conv2d(1, 6, 5), relu1=nn.ReLU(), pool1=nn.AvgPool2d(2),
        conv2=nn.Conv2d(6, 16, 5), relu2=nn.ReLU(), pool2=nn.AvgPool2d(2), flatten=nn.Flatten(),
        fc1=nn.Linear(400, 120), relu3=nn.ReLU(), fc2=nn.Linear(120, 84), relu4=nn.ReLU(),
        fc3=nn.Linear(84, 10),
    )  # fmt: skip
    net, images = nn.Sequential(layers).requires_grad_(False), torch.rand(1, 1, 32, 32)
    torch.save(net, "lenet.pt")
    wts = weights.export("lenet.pt", "lenet.wts").absolute()
    assert "add --set pool=avgpool" in trtx("build lenet --weights", wts, status=2).err
    said = trtx("build lenet --weights", without_sidecar(wts)).err
    assert re.search(r"pool: +maxpool, assumed.*--set pool=", said)
    assert error(bound("lenet", wts, params={"pool": "avgpool"}), images.numpy(), net(images).numpy()) < 1e-5


@pytest.mark.parametrize(("text", "meant"), [("1.000", "1000 or 1"), ("21.843", "21843 or 21")])
def test_a_count_with_a_thousands_point_is_refused(trtx, text, meant):
    assert f"write {meant}" in trtx(f"inspect lenet --set classes={text}", status=2).err


def test_a_fraction_may_have_three_decimals(trtx):
    assert (
        trtx("inspect yolov8n-cls --set depth=1.000").out == trtx("inspect yolov8n-cls --set depth=1.0").out
    )


def test_a_bare_wts_decodes_with_its_anchor_grid(tmp_path, caplog):
    arrays = models.random_weights("yolov5n")
    pixels = np.arange(1, 19, dtype=np.float32).reshape(3, 3, 2) * 8
    weights.write(tmp_path / "old.wts", arrays | {"model.24.anchor_grid": pixels})
    anchors = bound("yolov5n", tmp_path / "old.wts").graph.values["model.24.anchors"]
    assert np.array_equal(anchors.reshape(3, 3, 2), pixels / np.reshape([8, 16, 32], (3, 1, 1)))
    assert "anchor_grid is used" in caplog.text
