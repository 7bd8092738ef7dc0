"""Our builder and runtime, run with every call held against the real bindings' signatures."""

import logging
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.nvidia.bindings import heads
from tests.nvidia.bindings.signatures import Checked, check
from tests.primitives import CASES
from tests.zoo.sizes import DISTINCT
from trtx.compiler import config, model, passes
from trtx.compiler import tensorrt as builder
from trtx.compiler.backend import Backend
from trtx.compiler.end2end.wrapping import Interface
from trtx.compiler.optimising import optimise
from trtx.compiler.tensorrt.network import Network
from trtx.compiler.tensorrt.recipe import Member, Weights
from trtx.errors import TrtxError
from trtx.formats import manifest
from trtx.graph import BATCH
from trtx.nvidia import cuda, nvinfer, plugins
from trtx.nvidia.cuda import Memory, Stream
from trtx.nvidia.engines import profiling
from trtx.nvidia.engines.plan import Context, Plan
from trtx.nvidia.nvinfer import trt

PROFILE = ({"batch": 1}, {"batch": 2}, {"batch": 4})


def use_registry(creator):
    def get_creator(*arguments):
        check("get_creator", trt.IPluginRegistry.get_creator, arguments)
        return creator

    nvinfer.trt.get_plugin_registry = lambda: Checked(trt.IPluginRegistry, get_creator=get_creator)


def build(recipe, creator=None, **settings):
    """The members that a build uses."""
    use_registry(creator or heads.creator())
    Network._check_shape = lambda self, step: None  # only a real network has shapes
    for step in recipe.steps:  # one value has the same type as millions, and is quicker to convert
        step.arguments = tuple(
            replace(x, array=x.array.flat[:1]) if isinstance(x, Weights) and x.array is not None else x
            for x in step.arguments
        )
    versions = {definition.name: definition.version for definition in recipe.plugins}
    settings = builder.Settings([PROFILE], plugin_versions=versions, **settings)
    builder.build_plan(recipe, settings, Checked(trt.Builder))
    return Checked.seen


def build_configs():
    backend = Backend(nvinfer.version())
    # FP16 with a run-time batch makes the most kinds of call. The primitives take all four pairs.
    cases = [(name, "1:2:4", "fp16") for name in DISTINCT]
    cases += [(name, 1, "fp32") for name in ("yolov5n", "yolo11n-seg", "rtdetr_r18vd", "vit_base_hf")]
    for name, batch, precision in cases:
        loaded = config.load(name, {"batch": batch, "precision": precision})
        graph = optimise(model.unbound(loaded), backend)
        build(builder.lower(graph, backend.version, channels_last=loaded.settings.tuning.channels_last))
    int8 = model.unbound(config.load("yolov5n", {"precision": "int8"}))
    return build(builder.lower(optimise(int8, backend), backend.version, channels_last=True, pin_half=True))


def test_every_shipped_netdef(bindings):
    seen = bindings.call(build_configs)
    assert {"INetworkDefinition.add_plugin_v3", "IConvolutionLayer.stride_nd"} <= seen
    assert "INetworkDefinition.add_quantize" in seen


def build_end2end():
    loaded = config.load("resnet18", {"layout": "end2end", "end2end.frames": 64, "batch": "1:2:4"})
    unbound = model.unbound(loaded)
    graph = Interface(unbound).wrap(optimise(unbound, Backend(nvinfer.version())))
    return build(builder.lower(graph, nvinfer.version(), channels_last=True), Checked(trt.IPluginCreator))


def test_layout_end2end(bindings):
    seen = bindings.call(build_end2end)
    assert (
        "IIdentityLayer.set_output_type" if bindings.major == 10 else "INetworkDefinition.add_cast"
    ) in seen


def build_primitives():
    for case in CASES.values():
        for graph in (case(2), case(BATCH)):
            for typed in (graph, passes.to_half(graph)):
                build(builder.lower(typed, nvinfer.version()))
                build(builder.lower(passes.decode_with_layers(typed), nvinfer.version()))
    return Checked.seen


def test_every_primitive(bindings):
    seen = bindings.call(build_primitives)
    assert {"INetworkDefinition.add_topk", "INormalizationLayer.epsilon", "ISliceLayer.set_input"} <= seen


def build_with_every_setting(cache):
    logging.getLogger("trtx").setLevel(logging.INFO)  # for the progress monitor
    graph = passes.decode_with_layers(passes.to_half(CASES["DflHead"](BATCH)))
    for _ in range(2):  # the second finds the first's timings
        recipe = builder.lower(graph, nvinfer.version())
        build(recipe, opt_level=0, workspace=1 << 30, aux_streams=0, timing_cache=cache)
    cpp = Checked(trt.IPluginCreator)
    return build(builder.lower(heads.head("dfl"), nvinfer.version()), cpp)


def test_every_setting_and_the_cpp_plugin(bindings, tmp_path):
    seen = bindings.call(build_with_every_setting, tmp_path / "timings")
    assert seen >= {
        "IBuilderConfig.progress_monitor",
        "IBuilderConfig.set_memory_pool_limit",
        "INetworkDefinition.add_plugin_v2",
        "IOptimizationProfile.set_shape",
        "ITimingCache.combine",
    }
    assert ("IBuilderConfig.set_flag" in seen) == (bindings.major == 10)  # 11 has no FP16 flag


def load_and_run():
    cuda.device_count = lambda: 1

    def runtime(*arguments):
        check("Runtime", real_runtime.__init__, arguments)
        return Checked(real_runtime)

    real_runtime, nvinfer.trt.Runtime = trt.Runtime, runtime
    use_registry(heads.creator())
    sizes = [manifest.Range(min=(n, 3), opt=(n, 3), max=(n, 3)) for n in (1, 2)]
    definition = plugins.yolo_layer.YOLO_LAYER
    described = manifest.Manifest(
        model="example",
        plan_sha256=manifest.digest(b"plan"),
        tensorrt=manifest.Target(
            rtx=False, version=nvinfer.version().number, gpu=None, capabilities=("sm_90",)
        ),
        precision="fp32",
        inputs=(manifest.TensorInfo(name="x", shape=(-1, 3), dtype="float32"),),
        outputs=(manifest.TensorInfo(name="y", shape=(-1, 3), dtype="float32"),),
        profiles=tuple({"x": size} for size in sizes),
        plugins=(manifest.PluginInfo(name=definition.name, version=definition.version, kind="python"),),
    )
    driver = SimpleNamespace(architecture="sm_90", current=nullcontext, allocate=lambda n: Memory(256, n))
    plan, stream = Plan(manifest.Engine(b"plan", described), driver), Stream(1, None)
    Context(plan, {"x": (2, 3)}, plan.scratch(), stream).enqueue(stream)
    profiling.information(plan)
    return Checked.seen


def test_loading_and_running(bindings):
    assert bindings.call(load_and_run) >= {
        "IPluginRegistry.register_creator",
        "EngineInspector.get_engine_information",
        "IExecutionContext.set_device_memory",
        "IExecutionContext.set_optimization_profile_async",
        "IExecutionContext.execute_async_v3",
    }


def test_a_builder_that_cannot_start_is_explained(bindings):
    with pytest.raises(TrtxError, match=f"TensorRT {bindings.major}.* cannot start"):
        bindings.call(nvinfer.create_builder)


def converted_weights():
    arrays = {dtype: np.ones((2, 3), dtype) for dtype in ("float32", "float16", "int32")}
    weights = {dtype: trt.Weights(array) for dtype, array in arrays.items()}
    return {dtype: (found.dtype.name, found.size, found.nbytes) for dtype, found in weights.items()}


def test_weights_keep_their_type_and_size(bindings):
    """10.3's bindings are older than NumPy 2, and get some arrays wrong under it."""
    expected = {"float32": ("FLOAT", 6, 24), "float16": ("HALF", 6, 12), "int32": ("INT32", 6, 24)}
    assert bindings.call(converted_weights) == expected


MISTAKES = {
    "no INetworkDefinition.add_soft_max": {"method": "soft_max"},
    "add_softmax does not take": {"arguments": ("x",)},
    "no ISoftMaxLayer.axis": {"attributes": {"axis": 1}},
    "axes does not take": {"attributes": {"axes": 1.5}},
    "num_inputs cannot be set": {"attributes": {"num_inputs": 1}},
    "no attribute 'BILINEAR'": {"attributes": {"axes": Member("InterpolationMode", "BILINEAR")}},
}


def complaints():
    found = []
    for mistake in MISTAKES.values():
        recipe = builder.lower(passes.decode_with_layers(heads.head("dfl")), nvinfer.version())
        vars(next(step for step in recipe.steps if step.method == "softmax")).update(mistake)
        with pytest.raises(AttributeError) as caught:
            build(recipe)
        found.append(str(caught.value))
    return found


def test_mistakes_are_caught(bindings):
    for expected, complaint in zip(MISTAKES, bindings.call(complaints), strict=True):
        assert expected in complaint
