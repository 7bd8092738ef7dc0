import numpy as np
import pytest

import trtx
from tests import models
from trtx import TrtxError, weights


def test_a_build_in_memory_writes_nothing(tmp_path, monkeypatch):
    path = models.detector(tmp_path)
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.iterdir())
    engine = trtx.build(path, backend="cpu")
    assert (engine.path, engine.manifest.tensorrt, engine.manifest.precision) == (None, None, "fp32")
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(("settings", "pixels"), [({"decode": "layers"}, 1e-3), ({"precision": "fp16"}, 1)])
def test_other_routes_give_the_same_candidates(tmp_path, settings, pixels):
    path, x = models.detector(tmp_path), np.random.default_rng(0).random((1, 3, 64, 96))
    plain, other = (trtx.load(trtx.build(path, backend="cpu", **s)).infer(x)["head"] for s in ({}, settings))
    np.testing.assert_allclose(other[..., :4], plain[..., :4], atol=pixels)
    np.testing.assert_allclose(other[..., 4], plain[..., 4], atol=pixels / 100)


@pytest.mark.parametrize(
    ("name", "classes"), [("yolov8n", 1), ("yolov8n", 10), ("yolov8n", 150), ("yolov5n", 3)]
)
@pytest.mark.slow
def test_a_custom_model_builds_with_the_stock_config(tmp_path, name, classes):
    weights.write(tmp_path / "best.wts", models.random_weights(name, classes=classes))
    engine = trtx.build(name, backend="cpu", weights=tmp_path / "best.wts", size="64x96")
    found = trtx.load(engine, conf=0)(models.frame())
    assert engine.manifest.labels is None
    assert found.classes.max() < classes
    assert found.labels == [str(index) for index in found.classes]


@pytest.mark.parametrize("name", ["detector.yaml", "detector-net.yaml", "detector.wts"])
def test_an_engine_never_replaces_its_sources(tmp_path, name):
    path = models.detector(tmp_path)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(TrtxError, match="overwrite its own source"):
        trtx.build(path, tmp_path / name, backend="cpu")
    assert (tmp_path / name).read_bytes() == before
