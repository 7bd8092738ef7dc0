"""Finding chains, choosing among them, and putting them into the graph. None of it needs a GPU."""

from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest

from tests import models
from tests.compiler.fusion import graphs
from trtx.compiler import config, model
from trtx.compiler.backend import Backend
from trtx.compiler.fusion import building, calls, native, schedules, source, timing
from trtx.compiler.fusion.chains import Candidates
from trtx.compiler.fusion.choice import Choice, ChoiceCache, KernelChoice
from trtx.compiler.fusion.choosing import Chooser
from trtx.compiler.fusion.cost import BLOCKS
from trtx.compiler.fusion.layer import Fused, Variant
from trtx.compiler.fusion.native import Timed
from trtx.compiler.fusion.partition import Partitions
from trtx.compiler.fusion.schedules import Schedule, Workload
from trtx.compiler.fusion.tiling import Tiling
from trtx.compiler.fusion.tuning import Tuner
from trtx.compiler.optimising import optimise
from trtx.compiler.tensorrt import lower
from trtx.errors import TrtxError
from trtx.graph import ops
from trtx.nvidia.nvinfer import Version
from trtx.nvidia.plugins import Size

TRT8, TRT11 = Version(False, "8.6.0"), Version(False, "11.1.0")
NETDEF = models.DETECTOR.replace("k=6, s=4, p=1", "k=6, s=2, p=2")


def plain_schedule(group):
    return Schedule(BLOCKS[4], (Tiling(4, 4),) * len(group.chains))


def all_fused(graph):
    """In as few kernels as can be, with no cubins."""
    groups = Partitions(Candidates(graph)).best(lambda group: 1.0)
    return calls.fuse(graph, [Fused(group, {1: Variant(plain_schedule(group), b"none")}) for group in groups])


@pytest.fixture
def detector(tmp_path):
    path = models.write(tmp_path, "detector", NETDEF, "batch: 1:4:16\nsize: 32:64x96:128\n")
    return model.bound(config.load(path))


@pytest.mark.parametrize("name", ["yolov5n", "yolov8n"])
@pytest.mark.slow
def test_a_whole_yolo_can_be_fused_and_keeps_every_name(name):
    graph = graphs.shipped(name, batch="1:8:8", size="320:640:640")
    fused = all_fused(graph)
    assert {type(node.op) for node in fused.pruned().nodes} == {ops.Input, ops.Item, Fused}
    assert all(fused.by_name[node.name].shape == node.shape for node in graph.nodes)
    position = {node.name: index for index, node in enumerate(fused.nodes)}
    assert all(position[name] < position[node.name] for node in fused.nodes for name in node.inputs)


@pytest.mark.slow
def test_only_depthwise_convolutions_and_attention_are_left_of_yolo11():
    left = [
        node for node in all_fused(graphs.shipped("yolo11n")).pruned().nodes if isinstance(node.op, ops.Conv)
    ]
    assert left and all(node.op.groups > 1 for node in left)


@pytest.mark.parametrize("version", [TRT8, TRT11])
def test_a_fused_graph_is_lowered_to_plugins_with_no_casts(detector, version):
    recipe = lower(all_fused(graphs.optimised(detector)), version)
    assert {step.method for step in recipe.steps} == {"input", "plugin"}
    assert [definition.name for definition in recipe.plugins] == ["FusedBlock_TRT"]


def test_a_layer_inside_a_kernel_can_still_be_tapped(detector):
    fused = all_fused(graphs.optimised(detector))
    recipe = lower(fused.with_outputs(["stem.bn", "head"]), TRT8)
    assert {"convolution_nd", "scale_nd", "plugin"} <= {step.method for step in recipe.steps}
    assert "head" in calls.producer(fused, fused["head"].name).group.blocks
    assert calls.producer(fused, "stem.bn") is None


def test_a_run_takes_the_variant_of_the_nearest_batch(detector):
    graph = graphs.optimised(detector)
    group = Candidates(graph).group([graph["fine"].name])
    variants = {n: Variant(Schedule(BLOCKS[0], (Tiling(2, side),)), b"none") for n, side in ((1, 2), (32, 8))}
    spec = Fused(group, variants).spec(graph.values)
    assert [launch.batches for launch in spec.launches] == [(0, 5), (6, 2**31 - 1)]
    grids = [[Size.of(size).evaluate([(3, 8, 16, 24)]) for size in launch.grid] for launch in spec.launches]
    assert grids == [[24, 3], [8, 3]]
    assert 0 <= len(spec.weights) - source.weights_size(group) < 256  # both read one copy


def done(value):
    future = Future()
    future.set_result(value)
    return future


def tuner(timer):
    """One that compiles nothing."""
    shortlist = cache(lambda group, workload: done(schedules.shortlist(group, workload, graphs.H200)))
    workers = SimpleNamespace(shortlist=shortlist, cubin=lambda group, schedule: done(b""))
    return Tuner({}, workers, timer)


def test_timings_overrule_the_cost_model_and_tensorrt_keeps_what_it_does_quicker(tmp_path):
    graph = graphs.optimised(model.bound(config.load(models.write(tmp_path, "net", NETDEF))))
    candidates, stem = Candidates(graph), graph["stem"].name

    def timer(group, variant, symbols, estimate):
        return estimate * (1 if variant.schedule.block.warps == 8 else 2)

    searching = tuner(timer)
    times = dict.fromkeys([*candidates.stages, "decoding"], 10.0) | {stem: 0.01}
    chosen = searching.search(Partitions(candidates, times))
    assert {name for group in chosen for name in group.names} == candidates.stages.keys() - {stem}
    assert all(searching.schedule(group).block.warps == 8 for group in chosen)


def test_no_schedule_passes_the_gpus_shared_memory():
    candidates = Candidates(graphs.shipped("yolov5n"))
    group = candidates.group(candidates.order[7:13])
    for gpu in (graphs.GEFORCE, graphs.ORIN):
        sizes = [s.shared_bytes(group) for _, s in schedules.ranked(group, Workload.of(group, {}), gpu)]
        assert 48 * 1024 < max(sizes) <= gpu.shared_bytes


def test_a_profiles_times_go_to_the_stages_less_the_profilers_overhead(detector):
    graph = graphs.optimised(detector)
    timed = [Timed(("stem.conv", "stem.bn"), 12), Timed(("fine.conv", "coarse.conv"), 22), Timed((), 2)]
    times = native.by_stage(Candidates(graph), native.without_overhead(timed, 30))
    assert native.by_block(graph, timed)["fine"] == 11
    assert [times[graph[name].name] for name in ("stem", "fine", "coarse")] == pytest.approx([10, 10, 10])


def test_a_choice_is_kept_for_its_build_and_as_the_last_one(detector, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTX_CACHE", str(tmp_path / "cache"))
    graph = graphs.optimised(detector)
    head = next(Candidates(graph).heads())
    choice = Choice(
        kernels=(KernelChoice(stages=head.names, decodes=True, schedules={4: plain_schedule(head)}),)
    )
    ChoiceCache(graph, "gpu", "level 1").store(choice)
    assert ChoiceCache(graph, "gpu", "level 1").exact() == choice
    assert choice.kernels[0].group(Candidates(graph)) == head
    other_level, other_gpu = ChoiceCache(graph, "gpu", "level 3"), ChoiceCache(graph, "other", "level 1")
    assert (other_level.exact(), other_level.last(), other_gpu.last()) == (None, choice, None)
    for path in (tmp_path / "cache/fusion").iterdir():
        path.write_text("{")
    assert ChoiceCache(graph, "gpu", "level 1").exact() is None


@pytest.mark.parametrize(
    ("settings", "version", "architecture", "reason"),
    [
        ({}, TRT8, "sm_87", None),
        ({"precision": "int8"}, TRT11, "sm_120", None),
        ({}, TRT8, "sm_75", "8.0"),
        ({}, Version(True, "1.7.0"), "sm_89", "TensorRT itself"),
        ({"precision": "fp32"}, TRT8, "sm_90", "FP16"),
        ({"decode": "layers"}, TRT8, "sm_90", "plugins"),
        ({"opt_level": 0}, TRT8, "sm_90", "level 1"),
    ],
)
def test_which_builds_can_be_fused(detector, settings, version, architecture, reason):
    changed = replace(detector.config, settings=detector.config.settings.model_copy(update=settings))
    backend = Backend(version, SimpleNamespace(architecture=architecture, name="cuda-bindings"))
    found = building.obstacle(replace(detector, config=changed), backend)
    assert found is None if reason is None else reason in found


@pytest.mark.parametrize(
    ("line", "mode"),
    [("", "auto"), ("tuning: off", "off"), ("tuning: {fuse: off}", "off"), ("tuning: {fuse: On}", "auto")],
)
def test_the_switch_reads_as_people_write_it(tmp_path, line, mode):
    assert config.load(models.write(tmp_path, "net", NETDEF, line)).settings.tuning.fuse == mode


def test_insisting_on_fusion_where_there_can_be_none_is_an_error(tmp_path):
    bound = model.bound(config.load(models.write(tmp_path, "net", NETDEF, "tuning: {fuse: always}")))
    with pytest.raises(TrtxError, match="need TensorRT itself"):
        building.build(bound, bound.graph, Backend(), None)


@pytest.mark.parametrize(("int8", "offered"), [(1000, [("fine", "coarse", "head")]), (0.01, [])])
def test_int8_gives_way_only_to_quicker_fused_blocks(tmp_path, monkeypatch, int8, offered):
    path = models.write(tmp_path, "net", NETDEF, "precision: int8\n")
    bound = replace(model.bound(config.load(path)), weights_digest=None)  # which needs no calibration
    driver = SimpleNamespace(compiler=lambda: "NVRTC", gpu="H200", architecture="sm_90")
    backend = Backend(TRT8, driver)
    monkeypatch.setattr(timing, "describe_gpu", lambda *_: graphs.H200)
    graph = optimise(bound, backend)
    fusion = Chooser(bound, graph, backend, Candidates(graph))
    choices = fusion._instead_of_int8({1: tuner(None)}, dict.fromkeys(["fine", "coarse", "head"], int8))
    assert [choice.fp16_blocks for choice in choices] == offered
    assert all(fusion.record(choice).kernels[-1].name == "head.out#fused" for choice in choices)
    mixed = optimise(bound, backend, ["fine"]).pruned()
    assert {node.block for node in mixed.nodes if isinstance(node.op, ops.Conv) and node.dtype == "int8"} == {
        "coarse",
        "head",
    }
