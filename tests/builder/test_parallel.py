import subprocess

import pytest

import trtx
from tests.primitives import assert_close, case, noise, written
from trtx import TrtxError, builder, config, model, nvinfer, reference
from trtx.builder import parallel
from trtx.builder.parts import parts
from trtx.building import Backend, make_engine, optimise
from trtx.graph import ops


def convolutions(graph):
    return [
        (graph.by_name[node.inputs[0]].shape, node.op.weight.shape, node.op.stride, bool(node.op.bias))
        for node in graph.nodes
        if isinstance(node.op, ops.Conv)
    ]


@pytest.mark.parametrize("name", ["yolov5n", "yolov8n", "resnet18"])
def test_every_kind_of_convolution_has_a_part_before_any_has_two(name):
    graph = optimise(model.unbound(config.load(name)), Backend(nvinfer.Version(False, "8.6.0"))).pruned()
    kinds = set(convolutions(graph))
    shares = [convolution for part in parts(graph) for convolution in convolutions(part)]
    assert set(shares[: len(kinds)]) == kinds
    assert len(shares) < len(convolutions(graph))


def test_only_parts_that_repeat_another_are_left_out():
    lines = ["a: CBR(c=8)", "same: CBR(c=8)", "other: CBR(c=8, act=silu)", "wide as y: CBR(c=8, k=3)"]
    split = parts(written([8, 6, 6], *lines).graph.pruned())
    assert [part.nodes[1].name for part in split] == ["a.conv", "wide.conv", "other.conv"]


def test_rtx_builds_the_parts(rtx):
    built = case("C2f", batch="1:2:4")
    settings = builder.Settings(built.profiles, targets=rtx.targets)
    for part in parts(optimise(built, rtx).pruned()):
        assert builder.build_plan(builder.lower(part, rtx.version, taps=part.outputs), settings)


@pytest.fixture
def filling(rtx, tmp_path, monkeypatch):
    """A cache to fill for a GPU that no machine has, so that the two other processes fail; and those two."""
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1])
    built = case("C2f", batch=2)
    settings = builder.Settings(built.profiles, targets=rtx.targets, timing_cache=tmp_path / "cache")
    recipe = builder.lower(optimise(built, rtx), rtx.version)
    return parallel.filling_cache(recipe, settings, 999, 3), started


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
def test_the_parts_of_processes_that_fail_are_built_by_the_rest(filling, caplog):
    caplog.set_level("INFO", parallel.__name__)
    with filling[0] as finish:
        finish(nvinfer.create_builder())
    count = len(parts(case("C2f").graph.pruned()))
    assert caplog.text.count("timing kernels") == count > 2
    assert caplog.text.count("not timed ahead") == 2


def test_a_build_that_fails_stops_its_processes(filling):
    with pytest.raises(TrtxError, match="no nvcc"), filling[0]:
        raise TrtxError("no nvcc")
    assert [process.returncode for process in filling[1]] == [-9, -9]


@pytest.mark.gpu
def test_a_build_with_jobs_gives_the_same_network(tensorrt, tmp_path, caplog):
    built = case(
        "ResBlock", precision="fp32", batch="1:2:4", opt_level=1, jobs=2, timing_cache=tmp_path / "cache"
    )
    engine, inputs = make_engine(built, optimise(built, tensorrt), tensorrt), noise(built)
    assert "not timed ahead" not in caplog.text
    assert_close(trtx.load(engine).infer(inputs)["y"], reference.run(built.graph, inputs)["y"], 5e-3)
