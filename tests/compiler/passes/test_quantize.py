"""Where Q/DQ goes, what the CPU makes of it, and that TensorRT does the same in INT8 kernels."""

import numpy as np
import pytest
import torch

import trtx
from tests import models
from tests.engines import real_engine
from tests.primitives import noise, written
from trtx import reference
from trtx.analysis import inspect
from trtx.analysis.difference import difference
from trtx.compiler import config, model, passes
from trtx.compiler import tensorrt as builder
from trtx.compiler.backend import Backend
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise
from trtx.compiler.passes.quantize import TensorScale
from trtx.errors import TrtxError
from trtx.formats.manifest import read_engine
from trtx.graph import ops
from trtx.nvidia import nvinfer
from trtx.nvidia.plugins import Format

UNIT = "a: ConvBNSiLU(c=64, k=3)"
NETWORKS = {
    "chain": (UNIT, "b: ConvBNSiLU(c=64, k=3, s=2)", "c as y: Conv(c=32, bias=true)"),
    "C3": (UNIT, "b as y: C3(c=64)"),
    "C2f": (UNIT, "b as y: C2f(c=64, add=true)"),
    "SPPF": (UNIT, "b as y: SPPF(c=64)"),
    "ResBlock": (UNIT, "b: ResBlock(c=64)", "c as y: CBR(c=32)"),
    "upsample": (UNIT, "b: ConvBNSiLU(c=32, k=3, s=2)", "c as y: CBR(cat(upsample(b), a), c=32)"),
}
each_network = pytest.mark.parametrize("name", NETWORKS)


def network(name):
    return written([32, 16, 16], *NETWORKS[name], precision="int8", batch=2)


def in_int8(graph, scales):
    return passes.quantize(passes.correct_biases(passes.fold_batch_norms(graph), scales), scales)


def quantized(built, keep=(), percentile=100, inputs=None):
    scales = {
        node.name: TensorScale(np.percentile(x.abs(), percentile) / 127, x.mean((0, 2, 3)).tolist())
        for node, x in reference.results(built.graph, inputs or noise(built))
    }
    graph = passes.to_int8(passes.to_half(built.graph), keep)
    graph = passes.split_slices(passes.merge_siblings(graph))
    return in_int8(graph, scales).pruned()


def convolutions(graph):
    return [node for node in graph.nodes if isinstance(node.op, ops.Conv)]


def error(actual, expected):
    return difference(actual["y"], expected["y"], "rms").relative


@each_network
def test_every_convolution_reads_int8_and_the_result_stays_close(name):
    built = network(name)
    graph, inputs = quantized(built), noise(built)
    for node in convolutions(graph):
        assert node.dtype == "int8" and isinstance(graph.by_name[node.inputs[0]].op, ops.Quantize)
    assert not any(isinstance(node.op, ops.Scale) for node in graph.nodes)
    assert 0.002 < error(reference.run(graph, inputs), reference.run(built.graph, inputs)) < 0.06


def test_only_exempt_siblings_are_merged():
    built = network("C3")
    plain, exempt, inputs = quantized(built), quantized(built, ["b.cv1", "b.cv2"]), noise(built)
    assert len(convolutions(exempt)) == len(convolutions(plain)) - 1
    assert error(reference.run(exempt, inputs), reference.run(built.graph, inputs)) < 0.06


@each_network
def test_no_quantised_tensor_is_also_read_in_fp16_or_rescaled_by_a_move(name):
    graph = quantized(network(name))
    for node in graph.nodes:
        if isinstance(node.op, ops.Quantize):
            assert [each for each in graph.nodes if node.inputs[0] in each.inputs] == [node]
            source = graph.by_name[node.inputs[0]]
            if isinstance(source.op, ops.Concat | ops.Pool | ops.Resize):
                assert {graph.by_name[each].op for each in source.inputs} == {node.op}


def test_the_simulation_is_torchs_fake_quantisation():
    built = written([8, 6, 6], "c as y: Conv(c=4, k=3, bias=false)")
    x = np.float16(noise(built, 1)["x"]).astype(np.float32)
    graph = in_int8(passes.to_int8(passes.to_half(built.graph), ()), {"x": TensorScale(1 / 64)})
    weight = torch.from_numpy(built.graph.values["c.weight"])
    steps = torch.from_numpy(ops.usable_scales(weight.abs().amax((1, 2, 3)).numpy() / 127))
    expected = torch.nn.functional.conv2d(
        torch.fake_quantize_per_tensor_affine(torch.from_numpy(x), 1 / 64, 0, -128, 127),
        torch.fake_quantize_per_channel_affine(weight, steps, torch.zeros(4, dtype=torch.int), 0, -128, 127),
        padding=1,
    )
    np.testing.assert_allclose(reference.run(graph, {"x": x})["y"], expected, atol=1e-5)


@pytest.mark.parametrize("groups", [1, 4])
def test_the_bias_takes_back_the_mean_error_of_rounded_weights(groups):
    built = written([32, 4, 4], f"c as y: Conv(c=8, g={groups})")
    means = np.arange(32, dtype=np.float32)
    inputs, marked = {"x": np.tile(means[:, None, None], (1, 1, 4, 4))}, passes.to_half(built.graph)
    plain, corrected = (
        reference.run(in_int8(passes.to_int8(marked, ()), {"x": TensorScale(1.0, given)}), inputs)
        for given in ((), means.tolist())
    )
    expected = reference.run(built.graph, inputs)
    assert error(corrected, expected) < 1e-5 < 1e-3 < error(plain, expected)


def test_a_folded_stem_computes_the_same_in_int8():
    built = written([3, 8, 8], "c as y: Conv(c=8, k=6, s=2, p=2)")
    marked, scales = passes.to_int8(passes.to_half(built.graph), ()), {"x": TensorScale(0.03, (9, -5, 2))}
    plain, folded = (in_int8(graph, scales) for graph in (marked, passes.fold_stem(marked)))
    assert folded.inputs[0].shape[1] == 12
    assert error(*(reference.run(graph, noise(built, 1)) for graph in (plain, folded))) < 1e-5


@pytest.mark.parametrize(
    ("keep", "left"), [(["b"], ["a", "c"]), (["*.conv"], ["c"]), (["a.conv", "c"], ["b"]), (["*"], [])]
)
def test_layers_are_exempted_by_name_block_or_glob(keep, left, caplog):
    graph = quantized(network("chain"), keep)
    assert [node.block for node in convolutions(graph) if node.dtype == "int8"] == left
    assert sum(isinstance(node.op, ops.Quantize) for node in graph.nodes) == len(left)
    assert ("no convolution is left" in caplog.text) == (not left)


@pytest.mark.parametrize(("glob", "message"), [("d*", "no layer matches"), ("a.act", "holds no convolution")])
def test_an_exemption_that_does_nothing_is_refused(glob, message):
    with pytest.raises(TrtxError, match=message):
        quantized(network("chain"), [glob])


@pytest.mark.parametrize(
    ("name", "blocks"),
    [("yolov5n", [0, 1, 2, 3]), ("yolov5s", [0, 1]), ("yolov8n", [0, 1, 2, 3])],
)
def test_by_default_the_narrow_start_and_the_stride_after_it_stay_fp16(name, blocks):
    graph = model.unbound(config.load(name)).graph
    kept = [graph.by_name[each] for each in passes.default_fp16(graph)]
    assert list(dict.fromkeys(node.block for node in kept)) == [f"model.{number}" for number in blocks]


@pytest.mark.parametrize(("block", "quantised"), [("C3", [True, True]), ("ResBlock", [False, True])])
def test_a_sum_reads_int8_but_from_a_convolution_that_it_is_fused_into(block, quantised):
    graph = quantized(network(block))
    (total,) = (node for node in graph.nodes if isinstance(node.op, ops.Elementwise))
    assert sorted(isinstance(graph.by_name[name].op, ops.Quantize) for name in total.inputs) == quantised


def test_only_exempt_layers_are_pinned_and_the_plugin_takes_int8s_own_layout():
    backend = Backend(nvinfer.Version(False, "8.6.0"))
    for keep, layout in (([], Format.HALF_BLOCKED), (["model.24"], Format.HALF_CHANNELS_LAST)):
        loaded = config.load("yolov5n", {"precision": "int8", "keep_fp16": ["model.0", *keep]})
        graph = optimise(model.unbound(loaded), backend)
        steps = builder.lower(graph, backend.version, channels_last=True, pin_half=True).steps
        assert {step.node.block for step in steps if step.pinned} == {"model.0", *keep}
        assert steps[-1].arguments[1].fields["trtx_format"] == [layout]


def test_a_stem_that_reads_an_unfolded_image_is_pinned_only_in_fp16(tmp_path):
    backend = Backend(nvinfer.Version(False, "8.6.0"))
    for precision, pinned in (("fp16", {"float16", None}), ("int8", {None})):
        loaded = config.load(models.detector(tmp_path), {"precision": precision})
        steps = builder.lower(optimise(model.unbound(loaded), backend), backend.version, pin_half=True).steps
        assert {step.pinned for step in steps if step.node.block == "stem"} | {None} == pinned


@each_network
def test_rtx_builds_it(name, rtx):
    built = network(name)
    assert make_engine(built, quantized(built), rtx).plan


@pytest.mark.parametrize("number", ["8.6.0", "11.1"])
def test_weights_and_inputs_each_get_a_q_and_a_dq(number):
    version = nvinfer.Version(False, number)
    steps = builder.lower(quantized(network("chain")), version).steps
    for step in (step for step in steps if step.method == "convolution_nd"):
        for tensor in (step.arguments[0], step.inputs[1]):
            assert (tensor.step.method, tensor.step.arguments[0].step.method) == ("dequantize", "quantize")
            assert len(tensor.step.arguments) == (3 if version.strongly_typed else 2)


def check_against_the_simulation(name, backend):
    """Heavy clipping sets INT8 far from FP32, so that an engine which ignored its scales would fail."""
    built = network(name)
    graph, inputs = quantized(built, percentile=90), noise(built)
    engine = make_engine(built, graph, backend)
    actual, simulated = trtx.load(engine).infer(inputs), reference.run(graph, inputs)
    apart, clipping = error(actual, simulated), error(reference.run(built.graph, inputs), simulated)
    print(f"{name}: {apart:.4f} from the simulation, which is {clipping:.4f} from FP32")
    assert apart < 0.03 < clipping / 2
    return engine, [node.name for node in convolutions(graph)]


def reading_int8(engine):
    """The given layers that, once optimised, read INT8."""
    layers = inspect.of_engine(engine).optimised
    for layer in layers:
        print(f"{layer.precision:16}{layer.kind:20}{layer.name[-150:]}")
    return {name for layer in layers if "int8" in layer.precision.split(">")[0] for name in layer.fuses}


@each_network
def test_a_stored_cpu_engine_is_the_simulation(name):
    engine, names = check_against_the_simulation(name, Backend())
    assert set(names) <= reading_int8(engine)


@pytest.fixture
def with_int8(tensorrt):
    if tensorrt.version.rtx and tensorrt.version.number.startswith("1.6"):
        pytest.skip("TensorRT-RTX 1.6 builds no INT8 convolution")
    return tensorrt


@pytest.mark.gpu
@each_network
def test_tensorrt_is_the_simulation_and_convolves_in_int8(name, with_int8):
    engine, names = check_against_the_simulation(name, with_int8)
    if not with_int8.version.strongly_typed:  # the others compile it whole, to kernels with opaque names
        assert set(names) <= reading_int8(engine)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "least"), [("yolov5n", 52), ("yolov8n", 63)])
def test_a_real_engine_convolves_in_int8(name, least, with_int8, data, tmp_path):
    engine = read_engine(real_engine(data, tmp_path, name, "--precision", "int8"))
    given = [layer for layer in engine.manifest.layers if layer.kind == "convolution_nd"]
    marked = {layer.name for layer in given if layer.inputs[0].endswith("#int8")}
    assert len(marked) >= least
    if not with_int8.version.strongly_typed:
        assert marked <= reading_int8(engine)
