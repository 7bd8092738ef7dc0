"""`trtx export triton`: the files, against tritonclient's schema, and the stages, against trtx's results."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import trtx
from tests import models, networks
from tests.networks import for_tensorrt, png
from trtx import TrtxError
from trtx.cli import main
from trtx.formats.manifest import PluginInfo, read_engine
from trtx.nvidia.nvinfer import trt
from trtx.serve.triton import pbtxt, stages
from trtx.serve.triton import repository as triton
from trtx.serve.triton.configs import Configs

AWKWARD = 'a "b" \\ }\n{ caf\u00e9'


def parsed(text):
    from google.protobuf import text_format
    from tritonclient.grpc.model_config_pb2 import ModelConfig

    return text_format.Parse(text, ModelConfig())


def configs(folder):
    return {path.parent.name: parsed(path.read_text()) for path in folder.glob("*/config.pbtxt")}


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def engine(tmp_path):
    return trtx.build(models.detector(tmp_path, "batch: 1:2:4\nlabels: [a, b, c]"), backend="cpu")


def test_the_command_writes_an_ensemble_with_dynamic_batching(engine, tmp_path, capsys):
    path, folder = for_tensorrt(engine).save(tmp_path / "my best (2).engine").path, tmp_path / "the models"
    assert main(["export", "triton", str(path), "-o", str(folder)]) == 0
    out, err = capsys.readouterr()
    assert out == f"{folder / 'my_best_2'}\n"
    assert f"tritonserver '--model-repository={folder}'" in err
    found = configs(folder)
    assert {name: (config.name, config.max_batch_size) for name, config in found.items()} == {
        f"my_best_2{end}": (f"my_best_2{end}", 4) for end in ("", "_preprocess", "_engine", "_postprocess")
    }
    plan = found["my_best_2_engine"]
    assert (plan.platform, plan.HasField("dynamic_batching")) == ("tensorrt_plan", True)
    assert [(x.name, x.dims) for x in (*plan.input, *plan.output)] == [
        ("images", [3, 64, 96]),
        ("head", [240, 6]),
    ]
    assert read_engine(folder / "my_best_2_engine/1/model.plan").plan == engine.plan
    assert (folder / "my_best_2_engine/labels.txt").read_text() == "a\nb\nc\n"


def test_names_and_labels_stay_text(tmp_path):
    assert parsed(pbtxt.dumps({"name": AWKWARD, "input": [{"name": AWKWARD}]})).input[0].name == AWKWARD
    built = trtx.build(models.classifier(tmp_path, classes=2), backend="cpu", labels=[AWKWARD, "../b"])
    triton.export(for_tensorrt(built), tmp_path / "models", "pets")
    (output,) = configs(tmp_path / "models")["pets_engine"].output
    lines = (tmp_path / "models/pets_engine" / output.label_filename).read_text("utf-8").splitlines()
    assert lines == [AWKWARD.replace("\n", " "), "../b"]


@pytest.mark.parametrize("name", ["../up", "a/b", "..", "", AWKWARD, "a\n"])
def test_a_name_cannot_leave_the_folder(name, engine, tmp_path):
    with pytest.raises(TrtxError, match="cannot name a model"):
        triton.export(for_tensorrt(engine), tmp_path / "models", name)


def test_a_network_with_no_task_is_served_alone(tmp_path, caplog):
    built = trtx.build(models.write(tmp_path, "plain", models.CLASSIFIER, "batch: 2"), backend="cpu")
    triton.export(for_tensorrt(built), tmp_path / "models")
    (config,) = configs(tmp_path / "models").values()
    assert (config.name, config.max_batch_size, config.input[0].dims) == ("plain", 0, [2, 3, 32, 32])
    assert not config.HasField("dynamic_batching")
    assert "--batch 1:4:8" in caplog.text


@pytest.mark.parametrize("layout", ["trtx", "tensorrtx"])
@pytest.mark.parametrize("name", ["yolov5", "yolov8-seg", "yolov8-pose", "yolov8-obb"])
def test_the_stages_give_trtxs_results(name, layout, tmp_path):
    predictor = trtx.load(trtx.build(networks.write(tmp_path, name), backend="cpu", batch=2, layout=layout))
    frames = [models.frame(50, 120), models.frame(90, 30, seed=1)]
    fed = stages.preprocess(predictor.manifest, {"image": np.array([[png(x)] for x in frames], object)})
    outputs = {f"output{n}": x for n, x in enumerate(predictor.infer(fed["tensor"]).values())}
    results = stages.postprocess(predictor.manifest, outputs | fed)["result"]
    expected = [[result.to_json()] for result in predictor.batch(frames)]
    assert [[json.loads(text)] for (text,) in results] == expected
    assert expected[0][0]["detections"]


def test_a_tuned_input_is_folded_and_in_fp16(rtx, tmp_path):
    path = models.write(tmp_path, "tuned", models.DETECTOR.replace("s=4, p=1", "s=2, p=2"), "batch: 1:2:4")
    built, frame = trtx.build(path, target="sm_89"), models.frame()
    with pytest.raises(TrtxError, match=r"(?s)TensorRT-RTX engine.*--backend tensorrt"):
        triton.export(built, tmp_path / "models")
    triton.export(for_tensorrt(built), tmp_path / "models")
    (tensor,) = stages.preprocess(built.manifest, {"image": np.array([[png(frame)]], object)})["tensor"]
    (taken,) = configs(tmp_path / "models")["tuned_engine"].input
    assert "TYPE_FP16" in str(taken)
    assert (tensor.dtype, list(tensor.shape), taken.dims) == (np.float16, [12, 32, 48], [12, 32, 48])
    np.testing.assert_allclose(tensor[6:9], frame[1::2, ::2, ::-1].transpose(2, 0, 1) / 255, atol=1e-3)


@pytest.mark.parametrize("name", ["yolov8-seg", "classifier"])
def test_an_end2end_engine_is_one_model_with_no_python(name, tmp_path, caplog):
    config = (
        models.classifier(tmp_path, "labels: [a, b]", classes=2)
        if name == "classifier"
        else networks.write(tmp_path, name)
    )
    built, folder = trtx.build(config, backend="cpu", batch="1:2:4", layout="end2end"), tmp_path / "models"
    assert triton.export(for_tensorrt(built), folder, "a") == folder / "a"
    (model,) = configs(folder).values()
    assert (model.platform, model.max_batch_size, model.HasField("dynamic_batching")) == (
        "tensorrt_plan",
        4,
        True,
    )
    assert (model.input[0].name, model.input[0].dims) == ("frames", [-1, -1, 3])
    assert "TYPE_UINT8" in str(model.input[0])
    tensors = (*built.manifest.inputs, *built.manifest.outputs)
    assert [(x.name, (-1, *x.dims)) for x in (*model.input, *model.output)] == [
        (x.name, x.shape) for x in tensors
    ]
    assert not any(x.label_filename for x in model.output)
    assert not {".py", ".zip"} & {path.suffix for path in folder.rglob("*")}
    assert "pip" not in caplog.text
    python = PluginInfo(name="EndToEnd_TRT", version="trtx-1", kind="python")
    with pytest.raises(TrtxError, match="rebuild it with --plugin cpp"):
        triton.export(for_tensorrt(built, plugins=(python,)), folder, "a")


def test_what_triton_cannot_load_is_refused_with_every_remedy(tmp_path):
    built = trtx.build(models.detector(tmp_path), backend="cpu", batch=4)
    with pytest.raises(TrtxError, match=r"(?s)CPU engine.*--backend tensorrt"):
        triton.export(built, tmp_path / "models")
    padded = built.manifest.inputs[0].model_copy(update={"channels_last": True})
    python = PluginInfo(name="YoloLayer_TRT", version="trtx-1", kind="python")
    with pytest.raises(
        TrtxError,
        match=r"(?s)Python plugin.*HWC8.*with --decode layers --set tuning.channels_last=false --batch",
    ):
        triton.export(for_tensorrt(built, inputs=(padded,), plugins=(python,)), tmp_path / "models")
    own = python.model_copy(update={"name": "Own"})
    with pytest.raises(TrtxError, match=r"(?s)libnvinfer-headers-dev.*rebuild it with --plugin cpp"):
        triton.export(for_tensorrt(built, plugins=(own,)), tmp_path / "models")
    assert not (tmp_path / "models").exists()


def test_it_replaces_its_own_models_and_no_others(engine, tmp_path):
    folder = tmp_path / "models"
    (folder / "b_engine").mkdir(parents=True)
    (folder / "b_engine/config.pbtxt").write_text('name: "b_engine"')
    triton.export(for_tensorrt(engine), folder, "a")
    before = tree(folder)
    with pytest.raises(TrtxError, match=r"(?s)did not write.*--name"):
        triton.export(for_tensorrt(engine), folder, "b")
    triton.export(for_tensorrt(engine), folder, "a")
    assert tree(folder) == before


def test_a_model_with_no_config_is_not_replaced(engine, tmp_path):
    plan = tmp_path / "a_engine/1/model.plan"
    plan.parent.mkdir(parents=True)
    plan.write_bytes(b"theirs")
    with pytest.raises(TrtxError, match="did not write"):
        triton.export(for_tensorrt(engine), tmp_path, "a")
    assert plan.read_bytes() == b"theirs"


def test_the_python_models_need_only_their_own_files_and_requirements(engine, tmp_path):
    triton.export(for_tensorrt(engine), tmp_path, "a")
    script = (
        "from trtx.serve.triton import stages; import sys; print(stages.__file__, *sys.modules, sep='\\n')"
    )
    archive = tmp_path / "a_preprocess/1/trtx.zip"
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(archive)}, "text": True}
    where, *imported = subprocess.check_output([sys.executable, "-c", script], **away).splitlines()
    assert where.startswith(str(archive))
    # Of trtx's other dependencies.
    assert not {"torch", "yaml", "cuda.bindings", "safetensors", "filelock", "jinja2", "tqdm", "av"} & {
        *imported
    }


@pytest.mark.gpu
def test_a_real_engines_config_describes_it(tensorrt, tmp_path):
    if tensorrt.version.rtx:
        pytest.skip("Triton does not load TensorRT-RTX engines")
    path = models.write(tmp_path, "tuned", models.DETECTOR.replace("s=4, p=1", "s=2, p=2"), "batch: 1:2:4")
    built = trtx.build(path, opt_level=0, plugin="cpp", tuning={"channels_last": False})
    triton.export(built, tmp_path / "models")
    assert (tmp_path / "models/tuned_engine/libYoloLayer_TRT.so").read_bytes()[:4] == b"\x7fELF"
    native = trtx.load(tmp_path / "models/tuned_engine/1/model.plan")._backend.plan.engine
    config = Configs(built.manifest, "tuned").by_model()["tuned_engine"]
    types = {"TYPE_FP16": trt.DataType.HALF, "TYPE_FP32": trt.DataType.FLOAT}
    for tensor in (*config["input"], *config["output"]):
        assert tuple(native.get_tensor_shape(tensor["name"])) == (-1, *tensor["dims"])
        assert native.get_tensor_dtype(tensor["name"]) == types[tensor["data_type"]]
        assert native.get_tensor_format(tensor["name"]) == trt.TensorFormat.LINEAR
