"""Sizes that are chosen at run time, and engines with several profiles."""

import json

import numpy as np
import pytest

import trtx
from tests import models
from tests.engines import real_engine
from tests.primitives import assert_close, written
from trtx import TrtxError, weights
from trtx.compiler import config, model
from trtx.compiler.backend import Backend
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise
from trtx.formats.manifest import read_engine
from trtx.runtime.sizing import Sizing
from trtx.tasks.image.frames import read_image

RANGE = "32:64x96:96"
PROFILES = "profiles:\n- {batch: '1:2:4', size: 32x64}\n- {size: '64:96:128'}\n"
SIZED = {  # each needs a shape tensor
    "reshape": "reshape(to=[2, 4, x.h, x.w])",
    "tokens": "shuffle(to=[8, x.h * x.w], second=[0, 2, 1])",
    "resize": "resize(maxpool(k=2), to=[x.w, x.h], mode=bilinear)",
    "slice": "slice(start=1, axis=3)",
    "anchors": "AnchorHead([avgpool(x, k=2), avgpool(x, k=4)], classes=3)",
    "dfl": "DflHead([avgpool(x, k=2), avgpool(x, k=4)], classes=3)",
}


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def engine_of(built, backend):
    return make_engine(built, optimise(built, backend), backend)


@pytest.mark.parametrize("size", [(32, 32), (48, 96), (96, 64)])
def test_a_range_equals_an_engine_of_that_one_size(size, tmp_path):
    path = models.detector(tmp_path)
    ranged, fixed = (trtx.load(trtx.build(path, backend="cpu", size=given)) for given in (RANGE, size))
    np.testing.assert_array_equal(*(each.infer(noise(1, 3, *size))["head"] for each in (ranged, fixed)))


@pytest.mark.parametrize(
    ("frame", "network"),
    [
        ((1080, 1920), (384, 640)),
        ((1920, 1080), (640, 384)),
        ((500, 500), (640, 640)),
        ((9, 900), (320, 640)),
    ],
)
def test_a_frame_is_letterboxed_to_its_smallest_rectangle(frame, network):
    built = model.unbound(config.load("yolov8n", {"size": "320:640:640"}))
    assert built.size_step == 32
    assert Sizing(engine_of(built, Backend()).manifest).place(frame).network == network


def test_frames_of_several_shapes_in_one_call_equal_each_alone(tmp_path):
    predictor = trtx.load(trtx.build(models.detector(tmp_path, PROFILES), backend="cpu"), conf=0.05)
    frames = [models.frame(*size) for size in [(30, 120), (30, 120), (90, 90), (200, 100), (30, 120)]]
    for together, frame in zip(predictor.batch(frames), frames, strict=True):
        assert len(together)
        np.testing.assert_allclose(together.boxes, predictor(frame).boxes, atol=1e-2)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (
            (1, 3, 256, 64),
            r"from \[1, 3, 32, 64\] to \[4, 3, 32, 64\]\n.*from \[1, 3, 64, 64\] to \[1, 3, 128",
        ),
        ((2, 3, 64, 64), r"cannot take images \[2, 3, 64, 64\]"),
        ((1, 3, 72, 64), "multiples of 16"),
    ],
)
def test_a_shape_outside_the_profiles_is_told_their_ranges(shape, message, tmp_path):
    predictor = trtx.load(trtx.build(models.detector(tmp_path, PROFILES), backend="cpu"))
    with pytest.raises(TrtxError, match=message):
        predictor.infer(noise(*shape))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size: 32:72:96", "multiples of 16\n  change 72"),
        ("size: 32:96", "yaml:4: size cannot be .*\n.*MIN:OPT:MAX"),
        ("size: 32x96:64:96", "must not fall"),
        ("profiles: [{size: 32}, {batch: 2}]", "yaml:4: some profiles have no size"),
        ("profiles: [{sise: 32}]", "yaml:4: profiles.sise is not a setting\n  did you mean size"),
    ],
)
def test_bad_ranges(text, message, tmp_path):
    path = models.detector(tmp_path)
    path.write_text(path.read_text() + text)
    with pytest.raises(TrtxError, match=message):
        trtx.build(path, backend="cpu")


def test_a_network_whose_weights_fix_its_size_says_so():
    with pytest.raises(TrtxError, match="must be fixed"):
        written([3, 8, 8], "y: Linear(flatten(), c=2)", size="8:8:16")


def test_an_option_replaces_the_setting_in_every_profile(tmp_path):
    loaded = config.load(models.detector(tmp_path, PROFILES), {"batch": 8})
    assert [(shapes.batch[0], shapes.size[2]) for shapes in loaded.shapes] == [(8, (32, 64)), (8, (128, 128))]


def sized(name, **settings):
    profiles = [{"size": "8:8x12:16", "batch": "1:1:2"}, {"size": "20:20:24", "batch": 3}]
    return written([8, 8, 8], f"y: {SIZED[name]}", profiles=profiles, precision="fp32", **settings)


@pytest.mark.parametrize("name", SIZED)
def test_shape_tensors_build(name, rtx):
    manifest = engine_of(sized(name), rtx).manifest
    assert manifest.inputs[0].shape == (-1, 8, -1, -1)
    assert name == "tokens" or any(layer.kind == "shape" for layer in manifest.layers)


@pytest.mark.gpu
@pytest.mark.parametrize("name", SIZED)
def test_shape_tensors_equal_the_reference(name, tensorrt):
    on_gpu, on_cpu = (trtx.load(engine_of(sized(name), backend)) for backend in (tensorrt, Backend()))
    for shape in [(1, 8, 8, 12), (2, 8, 16, 8), (3, 8, 20, 24), (1, 8, 12, 12)]:
        x = noise(*shape)
        assert_close(on_gpu.infer(x)["y"], on_cpu.infer(x)["y"], 5e-3 if tensorrt.version.rtx else 1e-4)


@pytest.mark.gpu
def test_one_yolo_engine_matches_the_reference_at_three_sizes(tensorrt, data, tmp_path):
    engine = read_engine(real_engine(data, tmp_path, "yolov5n", "--size", "320:640:640"))
    converted = weights.export(data / "models/yolov5n.pt", tmp_path / "real.wts")
    on_gpu = trtx.load(engine, conf=0.3)
    on_cpu = trtx.load(trtx.build("yolov5n", weights=converted, backend="cpu", size="320:640:640"), conf=0.3)
    bus, zidane = (read_image(data / f"images/{name}.jpg") for name in ("bus", "zidane"))
    frames = {(384, 640): zidane, (640, 480): bus, (640, 640): bus[200:1010]}
    for size, frame in frames.items():
        assert Sizing(engine.manifest).place(frame.shape[:2]).network == size
        found, expected = on_gpu(frame), on_cpu(frame)
        assert len(found) == len(expected) > 0
        errors = np.abs(found.boxes[:, None] - expected.boxes).max(2)
        print(json.dumps({"size": size, "px": float(errors.min(0).max())}))
        assert errors.min(0).max() <= 2
        np.testing.assert_allclose(found.scores[errors.argmin(0)], expected.scores, atol=0.02)
