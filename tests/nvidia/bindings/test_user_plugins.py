"""A user's plugin as the Python plugin of the real bindings, and our calls for it and for a library's."""

import operator
from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from tests.nvidia.bindings import heads
from tests.nvidia.bindings.signatures import Checked
from tests.nvidia.bindings.test_calls import build
from trtx.compiler import passes
from trtx.compiler import tensorrt as builder
from trtx.graph import BATCH, Graph, dims, make_node, ops
from trtx.nvidia import nvinfer, plugins
from trtx.nvidia.cuda import open_driver
from trtx.nvidia.nvinfer import trt
from trtx.nvidia.plugins import Format
from trtx.nvidia.plugins.fields import field_collection, field_values


def made(definition, fields, alias=None):
    """The creator, and a plugin that was made, stored and made again, as when an engine is loaded."""
    from trtx.nvidia.plugins.python_plugin import Creator

    creator = Creator(definition, plugins.registered_version(definition.version, "python"), alias)
    given, _kept = field_collection(fields)
    create = trt.IPluginCreatorV3One.create_plugin
    built = create(creator, "layer", given, trt.TensorRTPhase.BUILD)
    return creator, create(creator, "layer", built.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME)


def made_from_onnx_attributes():
    definition = plugins.load("customScalar")["customScalar"].definition
    creator, plugin = made(definition, {"scale": np.int64([3])}, alias="1")
    assert (creator.plugin_version, plugin.plugin_version) == ("1", f"{definition.version}-python")
    stored = {field.name: field_values(field) for field in plugin.get_fields_to_serialize()}
    assert {name: (x.dtype.name, x.tolist()) for name, x in stored.items()} == {"scale": ("float32", [3])}
    assert plugin.spec.inputs == (Format.FLOAT,)
    assert len(plugin.get_output_shapes([trt.DimsExprs(3)], [], None)[0]) == 3


def offered_to_the_parser():
    nvinfer.trt.get_plugin_registry = lambda: Checked(trt.IPluginRegistry, get_creator=lambda *_: True)
    with plugins.offered(plugins.load("Equal")["Equal"].definition, "sm_90", "python") as recorded:
        assert (recorded.kind, recorded.kernel.inputs) == ("python", 2)
    assert Checked.seen >= {"IPluginRegistry.register_creator", "IPluginRegistry.deregister_creator"}
    trt.get_plugin_registry().load_library("libother.so")


def divided_shapes():
    """Only TensorRT can make an IDimensionExpr, so plain integers take their place."""

    @trtx.plugin("TRTX_KERNEL {}", shape=lambda a, b: (a[0], b[1] // 2 + 1))
    def halved(a, b):
        return a

    shapes = [(BATCH, 5), (BATCH, 4 * dims.symbol("width"))]
    _, plugin = made(halved.definition, halved.fields(shapes, {}, Format.FLOAT))
    nvinfer.trt.DimsExprs = lambda rank: [None] * rank
    operations = {"SUM": operator.add, "PROD": operator.mul, "FLOOR_DIV": operator.floordiv}
    integers = SimpleNamespace(constant=int, operation=lambda kind, a, b: operations[kind.name](a, b))
    assert plugin.get_output_shapes([(3, 5), (3, 28)], [], integers) == [[3, 15]]


def calls():
    script, x = plugins.script("Equal"), make_node("x", ops.Input((BATCH, 3)))
    types = ("float16", "float32", "float64", "int8", "int16", "int32", "int64")
    settings = (("text", "char", "abc"), *((name, name, (1, 2)) for name in types))
    library = plugins.LibraryCall(plugins.Library("Other", "1", "libother.so"), settings, x.shape)
    for op, creator, method in (
        (
            plugins.PluginCall(script, "Equal", (), x.shape),
            made(script.plugins()["Equal"].definition, {})[0],
            3,
        ),
        (library, Checked(trt.IPluginCreator, field_names=None), 2),
    ):
        graph = Graph((x, make_node("y", op, [x, x])), {"y": "y"})
        for typed in (graph, passes.to_half(graph)):
            assert f"INetworkDefinition.add_plugin_v{method}" in build(
                builder.lower(typed, nvinfer.version()), creator
            )


def checks():
    for check in (made_from_onnx_attributes, offered_to_the_parser, calls, divided_shapes):
        check()


def test_plugins(bindings):
    bindings.call(checks)


def enqueue(definition, fields, arrays):
    plugin = heads.handed_over(made(definition, fields)[1].attach_to_context(None))
    result, driver = np.zeros(arrays[0].shape, np.float32), open_driver(0, "cuda-bindings")
    inputs = [heads.described(array.shape, plugin.spec.inputs[0]) for array in arrays]
    with driver.current():
        stream = driver.stream()
        *sources, target = (driver.allocate(array.nbytes) for array in (*arrays, result))
        for source, array in zip(sources, arrays, strict=True):
            driver.upload(source.pointer, array, stream)
        outputs, pointers = [heads.described(result.shape, Format.FLOAT)], [x.pointer for x in sources]
        plugin.enqueue(inputs, outputs, pointers, [target.pointer], 0, stream.handle)
        driver.download(result, target.pointer, stream)
        driver.synchronize(stream)
    return result


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "given", "layout"),
    [
        ("customScalar", {"scalar": 1.5, "scale": -2}, Format.FLOAT),
        ("customLeakyReLU", {"alpha": 0.25}, Format.HALF),
        ("Equal", {}, Format.HALF),
    ],
)
def test_enqueue_matches_the_reference(bindings, name, given, layout):
    plugin, shape, random = plugins.load(name)[name], (2, 3, 50), np.random.default_rng(0)
    dtype = np.float32 if layout == Format.FLOAT else np.float16
    arrays = [(random.integers(-4, 5, shape) / 4).astype(dtype) for _ in plugin.inputs]
    fields = plugin.fields([shape] * len(arrays), plugin.settings(given), layout)
    actual = bindings.call(enqueue, plugin.definition, fields, arrays)
    np.testing.assert_array_equal(actual, plugin.compute(arrays, plugin.settings(given), shape))
