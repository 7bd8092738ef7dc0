"""A built-in plugin's op with several results: in the reference, the lowering, the manifest and an engine."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tests.nvidia.plugins import everything
from tests.nvidia.plugins.everything import DEFINITION, FIELDS
from trtx.compiler import config, passes
from trtx.compiler.building import make_engine
from trtx.compiler.model import Model
from trtx.compiler.tensorrt import lower
from trtx.formats import yamlfile
from trtx.graph import Graph, Parameter, TensorSpec, make_node, ops
from trtx.nvidia import nvinfer, plugins
from trtx.nvidia.plugins import built_in
from trtx.runtime import predictor

BATCH = 3


@dataclass(frozen=True)
class Everything(plugins.BuiltInCall):
    cubin: bytes = b"cubin"

    def results(self, x, ids):
        return x, ids, TensorSpec((ids.shape[0], 2, 2))

    def use(self, inputs, values, half):
        return everything.spec(self.cubin).use(DEFINITION, FIELDS)


class FixedSize(Model):
    profiles = property(lambda self: [({}, {}, {})])


@pytest.fixture(autouse=True)
def table(monkeypatch):
    monkeypatch.setattr(built_in, "BUILT_IN", (*built_in.BUILT_IN, built_in.BuiltIn(DEFINITION, "--plain")))


def network(op, ids_type="int32"):
    """The plugin between TensorRT's own layers, which read its first and last results."""
    given = everything.inputs(BATCH)
    x = make_node("x", ops.Input(given["x"].shape))
    ids = make_node("ids", ops.Constant(Parameter("ids", given["ids"].shape), ids_type))
    before = make_node("before", ops.Activation("relu"), [x])
    layer = make_node("layer", op, [before, ids])
    shifted, found = (make_node(f"item{index}", ops.Item(index), [layer]) for index in (1, 2))
    doubled = [make_node(f"{node.name}*2", ops.Elementwise("add"), [node, node]) for node in (layer, found)]
    outputs = {"y": doubled[0].name, "shifted": shifted.name, "found": doubled[1].name}
    nodes = (x, ids, before, layer, shifted, found, *doubled)
    return passes.to_half(Graph(nodes, outputs, values={"ids": given["ids"].astype(np.float32)}))


def check(actual):
    expected = everything.expected(BATCH)
    np.testing.assert_array_equal(actual["y"], 2 * np.maximum(expected["y"], 0))
    np.testing.assert_array_equal(actual["found"], 2 * expected["found"])
    np.testing.assert_array_equal(actual["shifted"], expected["shifted"].astype(np.int32), strict=True)


def test_the_reference_gives_each_result():
    torch = pytest.importorskip("torch")
    from trtx.reference import interpreter, primitives

    @primitives.compute.register
    def _(op: Everything, context, x, ids):
        table, ids = torch.from_numpy(everything.TABLE), ids.flip(1)
        gains = table[everything.GAINS_FOR_MORE :][: everything.CHANNELS, None, None]
        return x * gains, ids + 7, table[ids].reshape(-1, 2, 2)

    check(interpreter.run(network(Everything()), {"x": everything.inputs(BATCH)["x"]}))


@pytest.mark.parametrize(("version", "casts"), [("8.6.0", []), ("11.1.0", [(2, "HALF")])])
def test_only_a_strongly_typed_network_casts_a_result_to_the_nodes_precision(version, casts):
    recipe = lower(network(Everything()), nvinfer.Version(False, version))
    (layer,) = (step for step in recipe.steps if step.method == "plugin")
    made = [step.arguments for step in recipe.steps if step.method == "cast" and step.node.name == "layer"]
    assert [(x.index, dtype.name) for x, dtype in made] == casts
    (shifted,) = (output for output in recipe.outputs if output.name == "shifted")
    assert (shifted.tensor.step, shifted.tensor.index, shifted.dtype) == (layer, 1, "int32")
    assert recipe.plugins == [DEFINITION]


def test_a_layer_whose_types_are_not_its_nodes_is_refused():
    with pytest.raises(ValueError, match="but its layer states"):
        lower(network(Everything(), ids_type="float"), nvinfer.Version(False, "8.6.0"))


def test_a_row_of_the_table_is_recorded_by_name_and_found_again():
    record = plugins.record(DEFINITION, "cpp")
    assert (record.kernel, plugins.records.recorded(record, None)) == (None, DEFINITION)
    assert plugins.flag_to_avoid("Everything") == "--plain"


@pytest.mark.gpu
def test_an_engine_gives_each_result_after_it_is_saved_and_loaded(with_plugins, tensorrt, tmp_path):
    driver = tensorrt.driver
    graph = network(Everything(driver.compile(everything.CUBIN, driver.architecture)))
    stated = config.Settings(netdef="everything", precision="fp16", opt_level=0)
    loaded = config.Config(Path("everything"), stated, yamlfile.Document("everything", {}, {}), frozenset())
    engine = make_engine(FixedSize(loaded, graph, None, None, None), graph, tensorrt)
    model = predictor.load(engine.save(tmp_path / "everything.engine").path)
    for _ in range(3):  # the later runs replay a CUDA graph
        check(model.infer({"x": everything.inputs(BATCH)["x"].astype(np.float32)}))
