import json
import shutil

import pytest

import trtx
from tests import models
from trtx import TrtxError
from trtx.formats import files
from trtx.formats.manifest import Target, read_engine
from trtx.nvidia.engines.plan import check_target
from trtx.nvidia.nvinfer import Version


@pytest.fixture
def engine(tmp_path):
    path = models.detector(tmp_path, "labels: [a, caf\u00e9, c]\nbatch: 1:2:4")
    return trtx.build(path, tmp_path / "a.engine", backend="cpu")


def test_an_engine_and_its_manifest_can_be_moved(engine, tmp_path):
    assert read_engine(engine.path) == engine
    files.beside(engine.path).rename(tmp_path / "b.plan.json")
    assert read_engine(engine.path.rename(tmp_path / "b.plan")).manifest == engine.manifest


def test_a_truncated_plan(engine):
    engine.path.write_bytes(engine.plan[:-1])
    with pytest.raises(TrtxError, match=r"(?s)a\.engine: .*truncated.*rebuild"):
        trtx.load(engine.path)


def test_the_manifest_of_another_build(engine, tmp_path):
    other = trtx.build(models.detector(tmp_path, seed=1), tmp_path / "b.engine", backend="cpu")
    shutil.copy(files.beside(other.path), files.beside(engine.path))
    with pytest.raises(TrtxError, match=r"(?s)another build.*rebuild"):
        trtx.load(engine.path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my best.pt", r"(?s)is a model.*trtx build '.*my best\.pt'"),
        ("model.ONNX", "is a model"),
        ("detector.yaml", "is a model"),
        ("bus.jpg", "name the engine first"),
        ("clip.mp4", "name the engine first"),
        ("a.engine.json", r"(?s)is a manifest.*name .*a\.engine$"),
        ("results.json", "has no manifest"),
    ],
)
def test_another_kind_of_file_is_named_for_what_it_is(engine, tmp_path, name, message):
    (tmp_path / name).touch()
    with pytest.raises(TrtxError, match=message):
        trtx.load(tmp_path / name)


def test_missing_files(engine):
    files.beside(engine.path).unlink()
    with pytest.raises(TrtxError, match="has no manifest"):
        trtx.load(engine.path)
    with pytest.raises(TrtxError, match="no such engine"):
        trtx.load("x" * 300)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"format": 2}, "newer trtx"),
        ({"inputs": []}, "needs inputs"),
        ({"profiles": [{}]}, "cover the inputs"),
        ({"postprocess": {"conf": 2}}, "postprocess.conf"),
        ({"tensorrt": {"rtx": False, "version": "new", "gpu": None, "capabilities": []}}, "tensorrt.version"),
        ("{", "is not JSON"),
        ("[]", "not a valid manifest"),
    ],
)
def test_a_damaged_manifest(engine, edit, message):
    path = files.beside(engine.path)
    path.write_text(edit if isinstance(edit, str) else json.dumps(json.loads(path.read_bytes()) | edit))
    with pytest.raises(TrtxError, match=message) as caught:
        trtx.load(engine.path)
    assert caught.value.place == path


@pytest.mark.parametrize(
    ("found", "architecture", "message"),
    [
        (Version(False, "10.4.0"), "sm_89", "built with TensorRT 10.3.0, and this is TensorRT 10.4.0"),
        (Version(True, "10.3.0"), "sm_89", "this is TensorRT-RTX"),
        (Version(False, "10.3.0"), "sm_90", r"built for L4 \(sm_89\), and this GPU is sm_90"),
    ],
)
def test_another_tensorrt_or_gpu_says_to_rebuild(found, architecture, message):
    target = Target(rtx=False, version="10.3.0", gpu="L4", capabilities=("sm_89",))
    check_target(target, Version(False, "10.3.0"), "sm_89", "a.engine")
    with pytest.raises(TrtxError, match=f"^a.engine: .*{message}\\b.*\n  rebuild"):
        check_target(target, found, architecture, "a.engine")
