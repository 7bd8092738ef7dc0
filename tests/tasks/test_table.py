"""A task is one module and one line of the table, and nothing else in the package knows its name."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import trtx
from tests.tasks.toy import Brightness
from trtx import TrtxError, tasks
from trtx.cli import main
from trtx.serve.triton.configs import Configs
from trtx.tasks.drawing import colour

PACKAGE = Path(trtx.__file__).parent
NETDEF = "netdef: 1\ninputs: {x: [3, 8, 8]}\nlayers:\n  y: relu(x)\n  z: x + 1\noutputs: [y]\n"


@pytest.fixture
def toy(monkeypatch, tmp_path):
    monkeypatch.setitem(tasks.TASKS, "brightness", Brightness())
    monkeypatch.chdir(tmp_path)
    Path("net.yaml").write_text(NETDEF)
    Path("toy.yaml").write_text("config: 1\nnetdef: net.yaml\ntask: brightness\n")
    Path("in").mkdir()
    Image.new("RGB", (64, 64), (102, 102, 102)).save("in/50.png")  # which is really 40%


def test_a_new_task_builds_runs_draws_and_is_evaluated(toy, capsys):
    pytest.importorskip("torch")

    def command(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    command("build toy.yaml -o toy.engine --backend cpu")
    assert command("run toy.engine in --save drawn").out == "in/50.png:\n  brightness 0.40\n"
    with Image.open("drawn/50.jpg") as picture:
        assert picture.getpixel((8, 4)) == pytest.approx(colour(0), abs=12)
        assert picture.getpixel((56, 4)) == pytest.approx((102, 102, 102), abs=12)
    assert json.loads(command("run toy.engine in --json").out) == {"source": "in/50.png", "brightness": 0.4}
    score = json.loads(command("eval toy.engine --images in --json").out)
    assert score == {"mean_error": pytest.approx(0.1), "images": 1, "skipped": 0}
    assert "finds none" in command("run toy.engine in --yolo labels", status=2).err


def test_a_new_task_carries_extra_outputs_and_is_served(toy):
    pytest.importorskip("torch")
    engine = trtx.build("toy.yaml", backend="cpu", outputs="z")
    assert trtx.load(engine)("in/50.png").outputs["z"] == pytest.approx(1.4)
    assert "toy_postprocess" in Configs(engine.manifest, "toy").by_model()


def test_a_new_task_checks_netdefs(toy):
    Path("net.yaml").write_text(NETDEF.replace("[3, 8, 8]", "[3]"))
    with pytest.raises(TrtxError, match=r"toy.yaml:3: task brightness needs .* y is \[1,3\]"):
        trtx.build("toy.yaml", backend="cpu")


def test_a_new_task_checks_onnx_models(toy):
    from tests.compiler.onnx.models import model, prepared

    fits = model("(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Relu(x) }")
    edited, _, export = prepared(fits, task="brightness")
    assert (export.task, [node.op_type for node in edited.graph.node]) == ("brightness", ["Relu"])
    with pytest.raises(TrtxError, match=r"task brightness needs .* y is \[1,3\]"):
        prepared(model("(float[1,3] x) => (float[1,3] y) { y = Relu(x) }"), task="brightness")


def test_an_unknown_task_is_refused_with_the_known_ones(toy):
    with pytest.raises(TrtxError, match="detect"):
        trtx.build("toy.yaml", backend="cpu", task="detcet")


def test_a_task_refuses_an_output_of_another_type(toy):
    Path("net.yaml").write_text(NETDEF.replace("relu(x)", "cast(x, to=int32)"))
    with pytest.raises(TrtxError, match="needs y to be float, not int32"):
        trtx.build("toy.yaml", backend="cpu")


@pytest.mark.gpu
def test_a_task_with_no_gpu_stage_runs_on_tensorrt(toy, tensorrt):
    engine = trtx.build("toy.yaml", precision="fp32", opt_level=0)
    assert trtx.load(engine)("in/50.png").value == pytest.approx(0.4, abs=1e-4)


@pytest.mark.slow
def test_no_module_outside_tasks_names_a_task():
    """weights/ may record the task that a checkpoint states, but not test it."""
    found = []
    for path in PACKAGE.rglob("*.py"):
        folder = path.relative_to(PACKAGE).parts[0]
        if folder == "tasks":
            continue
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        if folder == "weights":
            nodes = [x for node in nodes if isinstance(node, ast.Compare | ast.Match) for x in ast.walk(node)]
        if folder == "importer":  # it writes configs, where `depth` is also a key and a netdef's param
            keys = [key for node in nodes if isinstance(node, ast.Dict) for key in node.keys]
            nodes = [node for node in nodes if getattr(node, "value", None) != "depth" or node not in keys]
        found += [
            f"{path.relative_to(PACKAGE)}:{node.lineno}"
            for node in nodes
            if isinstance(node, ast.Constant) and node.value in tasks.TASKS
        ]
    assert not found


def test_importing_the_tasks_is_light():
    code = "import sys, trtx.tasks.postprocess; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True).split()
    assert not {"torch", "cuda", "tensorrt", "tensorrt_rtx", "trtx.nvidia", "trtx.netdef"} & set(modules)
