"""Darknet models, against a small interpreter of their layers that shares nothing with the importer."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import trtx
from trtx import TrtxError, weights
from trtx.cli import main

HEIGHT, WIDTH, CLASSES = 32, 64, 2
ANCHORS = [(4, 6), (9, 5), (12, 20), (30, 14)]
ACTIVATIONS = {
    "leaky": lambda x: functional.leaky_relu(x, 0.1),
    "mish": functional.mish,
    "logistic": torch.sigmoid,
    "linear": lambda x: x,
}


def conv(filters, size=3, stride=1, activation="leaky", batch_normalize=1):
    return "convolutional", {**locals(), "pad": 1}


def route(*layers, **more):
    return "route", {"layers": layers, **more}


def pool(size, stride):
    return "maxpool", {"size": size, "stride": stride}


def head(*mask, **more):
    last = conv(len(mask) * (5 + CLASSES), 1, 1, "logistic" if "new_coords" in more else "linear", 0)
    return [last, ("yolo", {"mask": mask, "anchors": sum(ANCHORS, ()), "num": 4, "classes": CLASSES, **more})]


SHORTCUT, UPSAMPLE = ("shortcut", {"from": -3, "activation": "linear"}), ("upsample", {"stride": 2})
# Each has the kinds of layer that its namesake has, in a few channels.
MODELS = {
    "yolov3": [
        conv(4), conv(8, stride=2), conv(4, 1), conv(8), SHORTCUT, conv(8, stride=2), *head(2, 3),
        route(-3), UPSAMPLE, route(-1, 4), *head(0, 1),
    ],
    "yolov3-tiny": [
        conv(4), pool(2, 2), conv(8), pool(2, 2), conv(8), pool(2, 1), conv(8), *head(2, 3),
        route(-3), UPSAMPLE, route(-1, 2), *head(1),
    ],
    "yolov4": [
        conv(8, stride=2, activation="mish"), conv(4, 1, activation="mish"), conv(8, activation="mish"),
        SHORTCUT, pool(5, 1), route(-2), pool(9, 1), route(-1, -3, -4), *head(0, 1, scale_x_y=1.2),
        route(-3), conv(8, stride=2), *head(2, 3, scale_x_y=1.05),
    ],
    "yolov4-tiny": [
        conv(8, stride=2), route(-1, groups=2, group_id=1), conv(4), conv(4), route(-1, -2), route(0, -1),
        pool(2, 2), *head(2, 3, scale_x_y=1.05), route(-3), UPSAMPLE, *head(1, 2, scale_x_y=1.05),
    ],
    "yolov4-csp": [conv(8, stride=2, activation="mish"), *head(0, 3, scale_x_y=2, new_coords=1)],
}  # fmt: skip


def decode(x, options):
    """Returns rows of x1, y1, x2, y2, score and class."""
    rows, scale, new = [], options.get("scale_x_y", 1), "new_coords" in options
    cells = torch.stack(torch.meshgrid(torch.arange(x.shape[3]), torch.arange(x.shape[2]), indexing="xy"), -1)
    for anchor, raw in zip(options["mask"], x[0].split(5 + CLASSES), strict=True):
        raw = raw.permute(1, 2, 0)
        unit = raw if new else raw.sigmoid()
        centre = (unit[..., :2] * scale - (scale - 1) / 2 + cells) * WIDTH / x.shape[3]
        half = (4 * raw[..., 2:4] ** 2 if new else raw[..., 2:4].exp()) * torch.tensor(ANCHORS[anchor]) / 2
        score, best = (unit[..., 4:5] * unit[..., 5:]).max(-1, keepdim=True)
        rows.append(torch.cat([centre - half, centre + half, score, best], -1).flatten(0, 1))
    return rows


def write(folder, name):
    """Writes the .cfg and random .weights, and returns an input, its rows, and the weights by name."""
    torch.manual_seed(0)
    x = images = torch.rand(1, 3, HEIGHT, WIDTH)
    text, named, results, rows = f"[net]\nwidth={WIDTH}\nheight={HEIGHT}\n", {}, [], []
    for index, (kind, options) in enumerate(MODELS[name]):
        text += f"\n[{kind}]\n"
        text += "".join(f"{key} = {','.join(map(str, np.ravel(value)))}\n" for key, value in options.items())
        if kind == "convolutional":
            c, k = options["filters"], options["size"]
            kernel = torch.randn(c, x.shape[1], k, k) / (k * x.shape[1] ** 0.5)
            bias, mean, (gain, variance) = *torch.randn(2, c) / 4, torch.rand(2, c) + 0.5
            x = functional.conv2d(x, kernel, None, options["stride"], k // 2)
            if options["batch_normalize"]:
                x = functional.batch_norm(x, mean, variance, gain, bias)
                stored = {"bias": bias, "weight": gain, "running_mean": mean, "running_var": variance}
                stored = {f"BatchNorm2d.{key}": values for key, values in stored.items()}
            else:
                x, stored = x + bias[:, None, None], {"Conv2d.bias": bias}
            for key, values in (stored | {"Conv2d.weight": kernel}).items():
                named[f"module_list.{index}.{key}"] = values.numpy()
            x = ACTIVATIONS[options["activation"]](x)
        elif kind == "maxpool":
            k = options["size"]
            padded = functional.pad(x, [(k - 1) // 2, k // 2] * 2, value=-torch.inf)
            x = functional.max_pool2d(padded, k, options["stride"])
        elif kind == "route":
            parts = (results[n].chunk(options.get("groups", 1), 1) for n in options["layers"])
            x = torch.cat([each[options.get("group_id", 0)] for each in parts], 1)
        elif kind == "shortcut":
            x = x + results[options["from"]]
        elif kind == "upsample":
            x = functional.interpolate(x, scale_factor=2)
        else:
            rows += decode(x, options)
        results.append(x)
    (folder / f"{name}.cfg").write_text(text)
    parts = [np.int32([0, 2, 5]), np.int64(64000), *named.values()]
    (folder / f"{name}.weights").write_bytes(b"".join(part.tobytes() for part in parts))
    return images.numpy(), torch.cat(rows).numpy(), named


def assert_rows(engine, images, expected):
    found = trtx.load(engine).infer(images)["boxes"][0]
    found = found[found[:, 4] > 1e-9]  # without the anchors that fill up a level
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_darknets_rows(name, tmp_path):
    images, expected, _ = write(tmp_path, name)
    assert_rows(trtx.build(tmp_path / f"{name}.weights", backend="cpu"), images, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("decoder", ["plugin", "layers"])
@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov4", "yolov4-csp"])
def test_tensorrt_finds_what_the_reference_finds(name, decoder, tensorrt, tmp_path):
    write(tmp_path, name)
    frame = np.random.default_rng(0).integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)
    ours, expected = (
        trtx.load(trtx.build(tmp_path / f"{name}.cfg", **settings))(frame, conf=0.05)
        for settings in (
            {"backend": "tensorrt", "precision": "fp32", "opt_level": 0, "decode": decoder},
            {"backend": "cpu"},
        )
    )
    assert len(expected.boxes) >= 5
    for box in expected.boxes[:5]:
        assert np.abs(ours.boxes - box).max(1).min() < 0.2, f"{box} is not among {ours.boxes[:10]}"


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov4", "yolov4-tiny"])
def test_rtx_builds_it(name, rtx, tmp_path):
    write(tmp_path, name)
    assert trtx.build(tmp_path / f"{name}.cfg", target="sm_89", opt_level=0).manifest.classes == CLASSES


def test_a_wts_with_tensorrtxs_names_builds_with_its_cfg(tmp_path):
    images, expected, named = write(tmp_path, "yolov3-tiny")
    weights.write(tmp_path / "old.wts", named)
    engine = trtx.build(tmp_path / "yolov3-tiny.cfg", weights=tmp_path / "old.wts", backend="cpu")
    assert_rows(engine, images, expected)


def test_files_as_training_on_windows_leaves_them(tmp_path):
    images, expected, _ = write(tmp_path, "yolov4-tiny")
    for name in ("cfg", "backup", "data"):
        (tmp_path / name).mkdir()
    text = (tmp_path / "yolov4-tiny.cfg").read_text().replace("\n\n", "\n# réglé\n")
    (tmp_path / "cfg/mine.cfg").write_text(text, "utf-8-sig", newline="\r\n")
    (tmp_path / "data/obj.names").write_text("cat\ndog\n\n", newline="\r\n")
    best = (tmp_path / "yolov4-tiny.weights").rename(tmp_path / "backup/mine_best.weights")
    assert main(["import", str(best), "-o", str(tmp_path / "out")]) == 0
    engine = trtx.build(tmp_path / "out/config.yaml", tmp_path / "a.engine", backend="cpu")
    assert (engine.manifest.labels, engine.manifest.preprocess.resize) == (("cat", "dog"), "stretch")
    assert_rows(engine, images, expected)


@pytest.mark.parametrize(
    ("suffix", "edits", "message"),
    [
        ("cfg", {b"[upsample]": b"[region]"}, r"yolov3.cfg:\d+: trtx cannot import Darknet's \[region\]"),
        ("cfg", {b"= leaky": b"= leeky"}, "activation=leeky"),
        ("cfg", {b"classes = 2": b"classes = 3"}, "need 16 channels"),
        ("cfg", {b"classes = 2": b"classes = 3", b"filters = 14": b"filters = 16"}, "fits classes=2"),
        ("cfg", {b"[net]": b"<!DOCTYPE html>"}, "is a web page"),
        ("weights", {np.int64(64000).tobytes(): b""}, "truncated"),
    ],
)
def test_a_file_that_is_wrong_is_refused_with_the_cause(suffix, edits, message, tmp_path):
    write(tmp_path, "yolov3")
    path = tmp_path / f"yolov3.{suffix}"
    for old, new in edits.items():
        path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(TrtxError, match=message):
        trtx.build(path, backend="cpu")


def test_weights_without_their_cfg_ask_for_it(tmp_path):
    write(tmp_path, "yolov3")
    (tmp_path / "yolov3.cfg").unlink()
    for name in ("yolov3", tmp_path / "yolov3.weights"):
        with pytest.raises(TrtxError, match=r"trtx build MODEL\.cfg --weights"):
            trtx.build(name, weights=tmp_path / "yolov3.weights", backend="cpu")
