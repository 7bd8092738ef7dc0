"""The Python plugin as an object of the real bindings. Its kernel is in test_enqueue.py."""

import gc
import operator
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from tests.nvidia.bindings import heads
from tests.nvidia.bindings.signatures import Checked
from tests.nvidia.bindings.test_user_plugins import made
from tests.nvidia.plugins import everything
from trtx.graph import BATCH, dims
from trtx.nvidia import nvinfer
from trtx.nvidia.nvinfer import trt
from trtx.nvidia.plugins import Format
from trtx.nvidia.plugins.fields import field_collection, field_values

# The bindings fail if TensorRT calls one of these and the plugin has not overridden it.
REQUIRED = (
    "attach_to_context",
    "clone",
    "configure_plugin",
    "enqueue",
    "get_capability_interface",
    "get_fields_to_serialize",
    "get_output_data_types",
    "get_output_shapes",
    "on_shape_change",
    "set_tactic",
    "supports_format_combination",
)


def contents(collection):
    return {field.name: (field.type.name, field_values(field).tolist()) for field in collection}


def identity():
    creator, plugin = heads.creator(), heads.plugin(heads.head("anchor"), Format.FLOAT)
    gc.collect()
    assert (creator.name, creator.plugin_version) == ("YoloLayer_TRT", "trtx-1-python")
    assert (plugin.plugin_name, plugin.plugin_version) == (creator.name, creator.plugin_version)
    assert (plugin.plugin_namespace, creator.plugin_namespace, plugin.num_outputs) == ("", "", 1)
    offered = {field.name: field.type for field in creator.field_names}
    assert offered == {field.name: field.type for field in plugin.get_fields_to_serialize()}
    for capability in ("Core", "Build", "Runtime"):
        interface = plugin.get_capability_interface(getattr(trt.PluginCapabilityType, capability.upper()))
        assert isinstance(interface, getattr(trt, f"IPluginV3One{capability}"))
    for name in REQUIRED:
        assert name in vars(type(plugin)), f"{name} is not overridden"
        assert any(hasattr(base, name) for base in type(plugin).__bases__)


def fields_survive():
    for kind in ("anchor", "dfl"):
        graph = heads.head(kind, BATCH)
        given = heads.use(graph, Format.HALF).fields
        expected = {name: (array.dtype.name.upper(), array.tolist()) for name, array in given.items()}
        fields, _kept = field_collection(given)
        built = heads.create(fields)
        for array in given.values():
            array[:] = -1  # TensorRT frees the fields once the plugin is made
        loaded = heads.create(built.get_fields_to_serialize(), "RUNTIME")
        copies = map(heads.handed_over, (built.clone(), loaded.attach_to_context(None)))
        for plugin in (built, loaded, *copies):
            gc.collect()
            stored = plugin.get_fields_to_serialize()
            assert isinstance(stored, trt.PluginFieldCollection_)
            assert contents(stored) == expected
            assert plugin.spec.inputs == (Format.HALF,)


def types_and_formats():
    graph = heads.head("anchor")
    for layout in Format:
        plugin = heads.plugin(graph, layout)
        assert plugin.get_output_data_types([trt.DataType.HALF] * 3) == [trt.DataType.FLOAT]
        for offered in Format:
            tensor = trt.DynamicPluginTensorDesc()
            tensor.desc = heads.described((2, 30, 4, 4), offered)
            accepted = [plugin.supports_format_combination(index, [tensor] * 4, 3) for index in range(4)]
            assert accepted == [offered == layout] * 3 + [offered == Format.FLOAT]


def output_shapes():
    """Only TensorRT can make an IDimensionExpr, so plain integers take their place."""
    assert len(trt.DimsExprs(3)) == 3
    nvinfer.trt.DimsExprs = lambda rank: [None] * rank
    operations = {trt.DimensionOperation.SUM: operator.add, trt.DimensionOperation.PROD: operator.mul}
    integers = SimpleNamespace(constant=int, operation=lambda kind, a, b: operations[kind](a, b))
    for kind, candidates in (("anchor", 945), ("dfl", 315)):
        for batch in (7, BATCH):
            graph = heads.head(kind, batch)
            inputs = [dims.evaluate(node.shape, {"batch": 7}) for node in graph.inputs]
            plugin = heads.plugin(graph, Format.FLOAT)
            assert plugin.get_output_shapes(inputs, [], integers) == [[7, candidates, 6]]


def a_spec_is_followed():
    """The plugin was stored and made again. Plain integers stand for TensorRT's dimensions."""
    spec = everything.spec(b"cubin")
    _, plugin = made(everything.DEFINITION, spec.use(everything.DEFINITION, everything.FIELDS).fields)
    np.testing.assert_array_equal(plugin.spec.encode(), spec.encode())
    assert heads.handed_over(plugin.clone()).shared is plugin.shared
    assert [dtype.name for dtype in plugin.get_output_data_types([])] == ["HALF", "INT32", "FLOAT"]
    shapes = [(3, 5, 3, 7), (3, 4), (3, 5, 3, 7), (3, 4), (3, 2, 2)]
    tensors = [trt.DynamicPluginTensorDesc() for _ in shapes]
    for position, (tensor, shape) in enumerate(zip(tensors, shapes, strict=True)):
        tensor.desc, tensor.max = heads.described(shape, spec.format(position, 2)), trt.Dims(shape)
    assert all(plugin.supports_format_combination(position, tensors, 2) for position in range(5))
    assert not plugin.supports_format_combination(0, tensors[1:], 2)
    assert (plugin.num_outputs, plugin.get_workspace_size(tensors[:2], tensors[2:])) == (3, 48)
    nvinfer.trt.DimsExprs = lambda rank: [None] * rank
    operations = {"SUM": operator.add, "FLOOR_DIV": operator.floordiv}
    integers = SimpleNamespace(constant=int, operation=lambda kind, a, b: operations[kind.name](a, b))
    assert plugin.get_output_shapes(shapes[:2], [], integers) == list(map(list, shapes[2:]))


def outlives_its_build():
    """10.3 corrupts the heap when Python collects a plugin."""
    fields, _kept = field_collection({"classes": np.array([3], np.int32)})
    _, plugin = nvinfer.add_plugin(Checked(trt.INetworkDefinition), heads.creator(), [], fields)
    alive = weakref.ref(plugin)
    del plugin
    gc.collect()
    assert alive() is not None


@pytest.mark.parametrize(
    "check",
    [identity, fields_survive, types_and_formats, output_shapes, a_spec_is_followed, outlives_its_build],
)
def test_plugin(bindings, check):
    bindings.call(check)
