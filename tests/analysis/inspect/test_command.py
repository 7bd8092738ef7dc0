import json
import lzma
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from torch.utils.flop_counter import FlopCounterMode

from tests.primitives import written
from trtx import weights
from trtx.analysis.inspect import drawing, of_engine, text, timing
from trtx.analysis.inspect.engines import Profile
from trtx.cli import main
from trtx.compiler import config, model
from trtx.compiler.backend import Backend
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise
from trtx.nvidia import cuda
from trtx.nvidia.engines import optimised


@pytest.fixture
def inspect(capsys):
    def run(*words, code=0):
        assert main(["inspect", *map(str, words)]) == code
        out, error = capsys.readouterr()
        return error if code else json.loads(out) if "--json" in words else out

    return run


def small(backend):
    lines = "a: CBR(c=8, k=3)", "b: CBR(c=8)", "c as y: cat(a, b)"
    built = written([3, 16, 24], *lines, batch="1:2:4")
    return make_engine(built, optimise(built, backend), backend)


@pytest.fixture
def engine(tmp_path):
    return small(Backend()).save(tmp_path / "small.engine").path


def test_counts_are_pytorchs(inspect):
    theirs = torchvision.models.resnet18().eval()
    with FlopCounterMode(display=False) as counter:
        theirs(torch.zeros(1, 3, 224, 224))
    for batch in ("1", "4", "1:2:8"):
        report = inspect("resnet18", "--json", "--batch", batch)
        assert report["parameters"] == sum(p.numel() for p in theirs.parameters())
        assert report["flops"] == counter.get_total_flops()


@pytest.mark.parametrize(("name", "parameters"), [("yolov5s", 7_235_389), ("yolov8n", 3_157_200)])
def test_yolo_has_the_published_number_of_parameters(inspect, name, parameters):
    assert f"{parameters:,} parameters" in inspect(name)


def test_a_config_shows_shapes_skips_and_tensorrt_layers(inspect, tmp_path):
    flags = "--size", "64x96", "--set", "classes=3", "--html", tmp_path / "page.html"
    blocks = {block["name"]: block for block in inspect("yolov5n", "--json", *flags)["blocks"]}
    assert blocks["model.13"]["reads"] == ["model.10", "model.6"]
    assert blocks["model.13"]["shape"] == [1, 128, 4, 6]
    kinds = [call["kind"] for call in blocks["model.1"]["tensorrt"]]
    assert kinds == ["convolution_nd", "scale_nd", "activation", "elementwise"]
    assert "1×128×4×6" in (tmp_path / "page.html").read_text("utf-8")  # noqa: RUF001
    assert "model.1.conv = add_convolution_nd(model.0.act, 32, (3, 3)" in inspect("yolov5n", "--calls")
    assert "add_plugin" not in inspect("yolov5n", "--calls", "--decode", "layers")


def test_weights_show_their_entries_and_the_config_that_they_fit(inspect, tmp_path):
    graph = model.unbound(config.load("yolov5n", {"classes": 3})).graph
    weights.write(tmp_path / "best.WTS", graph.values)
    assert [
        (fit["config"], fit["params"]["classes"]) for fit in inspect(tmp_path / "best.WTS", "--json")["fits"]
    ] == [("yolov5n", 3)]
    weights.write(tmp_path / "other.wts", {"007": np.array([-1.0, 4.0]), "empty": np.zeros(0)})
    shown = inspect(tmp_path / "other.wts")
    assert re.search(r"^007 +2 +-1 +4 +1.5$", shown, re.MULTILINE)
    assert "fits no shipped config" in shown


def test_tensorrtxs_own_file_fits(inspect, data, tmp_path):
    (tmp_path / "a.wts").write_bytes(lzma.decompress((data / "models/yolov5n.wts.xz").read_bytes()))
    assert "It fits yolov5n, with classes=80" in inspect(tmp_path / "a.wts")


def test_a_cpu_engine_is_timed_in_the_reference_and_says_so(inspect, engine):
    report = inspect(engine, "--profile", "--batch", 3, "--json")
    assert report["profile"]["shapes"] == {"x": [3, 3, 16, 24]}
    rows = report["profile"]["blocks"]
    assert [(row["name"], row["layers"]) for row in rows] == [("x", 1), ("a", 3), ("b", 3), ("c", 1)]
    assert rows[1]["milliseconds"] == pytest.approx(sum(n["milliseconds"] for n in report["optimised"][1:4]))
    assert "say nothing of TensorRT" in inspect(engine, "--profile")


def test_a_config_is_built_to_be_profiled(inspect, tmp_path):
    netdef = tmp_path / "net.yaml"
    netdef.write_text("netdef: 1\ninputs: {x: [2]}\nlayers:\n  y: Linear(c=3, bias=false)\noutputs: [y]")
    weights.write(tmp_path / "a.wts", {"y.weight": np.ones(6)})
    shown = inspect(netdef, "--profile", "--backend", "cpu", "--weights", tmp_path / "a.wts")
    assert re.search(r"^y +net.yaml:4 +1 +\d", shown, re.MULTILINE)


def test_without_a_gpu_an_engine_shows_its_manifest(inspect, rtx, tmp_path, monkeypatch):
    path = small(rtx).save(tmp_path / "no-suffix").path
    monkeypatch.setattr(cuda, "device_count", lambda: 0)
    report = inspect(path, "--json", "--html", tmp_path / "page.html")
    assert report["optimised"] is None
    layers = {layer["name"]: layer for layer in report["manifest"]["layers"]}
    assert (layers["b.conv"]["kind"], layers["b.conv"]["block"]) == ("convolution_nd", "b")
    assert layers["b.conv"]["origin"][-1] == "case.yaml:6"
    assert layers["c"]["inputs"] == ["a.act", "b.act"]
    assert "no NVIDIA GPU" in inspect(path)
    assert "no NVIDIA GPU" in (tmp_path / "page.html").read_text("utf-8")
    assert "no NVIDIA GPU" in inspect(path, "--profile", code=2)


def test_fusions_are_printed_and_drawn(rtx, tmp_path):
    """The fusions and times are made up here: this is a test of their display."""
    report = of_engine(small(rtx))
    blocks = {layer.name: layer.block for layer in report.manifest.layers}
    run = [("a.conv + a.bn + a.act", 0.25), ("b.conv + c", 0.5), ("__myl_Cast", 0.25)]
    layers = optimised.timed(optimised.parse('{"Layers": []}', blocks), [run], blocks)
    profile = Profile("paper", 1, {}, 1.0, timing.by_block(layers, ["x", "a", "b", "c"]))
    report = replace(report, optimised=layers, profile=profile)
    shown = "\n".join(text.engine_text(report))
    assert re.search(r"^a.bn +scale_nd .* 1$", shown, re.MULTILINE)
    assert re.search(r"^b \+ c +1 +0.5000 +50.0%$", shown, re.MULTILINE)
    drawing.engine_page(tmp_path / "page.html", report)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<small>fused with</small> a.conv" in page
    assert "<b>(unattributed)</b>" in page
    assert page.count(">0.500<") == 1


def test_shared_sizes_and_casts_are_not_drawn_as_edges(rtx):
    lines = (
        "a: Conv(x, c=4)",
        "b: Conv(x, c=4, k=3)",
        "c: slice(a, stop=2)",
        "d: slice(b, stop=2)",
        "y: c + d",
    )
    built = written([4, 8, 8], *lines, precision="fp16", batch="1:2:4")
    drawn = drawing._graph(make_engine(built, built.graph, rtx).manifest.layers)
    halved = drawing._graph(make_engine(built, optimise(built, rtx), rtx).manifest.layers)
    expected = {node.name: node.inputs for node in built.graph.nodes}
    assert {n.name: n.inputs for n in drawn.nodes} == {n.name: n.inputs for n in halved.nodes} == expected


def test_a_manifest_without_layers_is_still_shown(inspect, engine, tmp_path):
    path = engine.with_suffix(".engine.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"layers": []}))
    assert "rebuild the engine" in inspect(engine, "--profile", "--html", tmp_path / "page.html")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("yolov5z", "did you mean yolov5"),
        ("gone.engine", "no such engine"),
        ("gone.wts", "no such weight file"),
        ("best.pt", "checkpoint"),
        ("a.wts --profile", "--profile does not apply to a weight file"),
        ("small.engine --size 64", "--size does not apply to an engine"),
        ("small.engine --profile --batch 9", "cannot take"),
        ("small.engine --profile --batch 1:2:4", "one batch"),
        ("small.engine --html small.engine.json", "overwrite its own source"),
        ("yolov5n --html .", "is a folder"),
    ],
)
def test_bad_input_is_explained(inspect, engine, monkeypatch, words, message):
    monkeypatch.chdir(engine.parent)
    assert message in inspect(*words.split(), code=2)
