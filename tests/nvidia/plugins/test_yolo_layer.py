"""YoloLayer_TRT's kernel against the reference, and its library against the compiler."""

from itertools import product

import numpy as np
import pytest

from tests.nvidia.bindings.heads import FLOATS, laid_out
from tests.primitives import assert_close
from trtx import TrtxError
from trtx.graph import BATCH, Graph, Parameter, dims, make_node, ops
from trtx.graph.yolo import YoloDecode
from trtx.nvidia.plugins import Format, LayerSpec, compiler, yolo_layer
from trtx.nvidia.plugins.launch import Launcher, Operand

SIZES = [(8, 12), (4, 6), (1, 3)]


def head(kind, classes, batch=3, sizes=SIZES):
    if kind != "dfl":
        table, channels = Parameter("table", (3, 4, 2 if kind == "anchor" else 3)), [4 * (5 + classes)]
    else:
        table, channels = Parameter("table", (1, 16, 1, 1)), [64, classes]
    shapes = [(batch, count, *size) for count in channels for size in sizes]
    maps = [make_node(f"map{index}", ops.Input(shape)) for index, shape in enumerate(shapes)]
    decode = make_node("y", YoloDecode(kind, classes, (8, 16, 64), table), maps)
    values = {"table": np.random.default_rng(0).uniform(0.5, 9, table.shape).astype(np.float32)}
    return Graph((*maps, decode), {"y": "y"}, values=values)


@pytest.mark.parametrize("definition", [yolo_layer.YOLO_LAYER, yolo_layer.DARKNET_LAYER])
def test_nvrtc_compiles_it(definition):
    bindings = pytest.importorskip("trtx.nvidia.cuda.with_bindings")
    assert bindings.compile_source(definition.device_source, "sm_87").startswith(b"\x7fELF")


def test_its_shape_is_written_in_terms_of_its_inputs():
    height = dims.symbol("height")
    graph = head("anchor", 1, BATCH, [(2 * height, 5), (height, 5), (1, 3)])
    use = yolo_layer.use(graph["y"].op, graph.values, [node.shape for node in graph.inputs], Format.FLOAT)
    batch, candidates, columns = [1, 1, 1, 0], [3, 20, 1, 2, 20, 1, 10, 12, 0], [1, 6, 0]
    assert use.fields["trtx_shape"].tolist() == [3, *batch, *candidates, *columns]


def test_missing_headers_are_named(tmp_path, monkeypatch):
    if compiler.find_nvcc() is None:
        pytest.skip("nvcc is not installed")
    monkeypatch.setenv("TRTX_CACHE", str(tmp_path))
    with pytest.raises(TrtxError, match=r"(?s)TensorRT 99's headers.*TENSORRT_ROOT"):
        compiler.library(yolo_layer.YOLO_LAYER, 99, "sm_90")


@pytest.mark.gpu
@pytest.mark.parametrize("layout", FLOATS)
@pytest.mark.parametrize(
    ("kind", "classes"), [*product(["anchor", "dfl"], [1, 3, 80, 150]), ("darknet", 3), ("new_coords", 80)]
)
def test_the_kernel_equals_the_reference(driver, kind, classes, layout):
    from trtx import reference

    graph, random = head(kind, classes), np.random.default_rng(1)
    # Quarters are exact in FP16, and make many classes tie.
    inputs = {
        node.name: (random.integers(-40, 24, node.shape) / 4).astype(np.float32) for node in graph.inputs
    }
    expected = reference.run(graph, inputs)["y"]
    use = yolo_layer.use(graph["y"].op, graph.values, [x.shape for x in inputs.values()], layout)
    packed, actual = [laid_out(x, layout) for x in inputs.values()], np.empty_like(expected)
    with driver.current():
        stream = driver.stream()
        *buffers, output = (driver.allocate(array.nbytes) for array in (*packed, actual))
        for buffer, array in zip(buffers, packed, strict=True):
            driver.upload(buffer.pointer, array, stream)
        operands = [
            Operand(b.pointer, x.shape, layout) for b, x in zip(buffers, inputs.values(), strict=True)
        ]
        launch = Launcher(driver, use.definition, LayerSpec.from_fields(use.fields), use.fields)
        launch(operands, [Operand(output.pointer, actual.shape)], stream)
        driver.download(actual, output.pointer, stream)
        driver.synchronize(stream)
    assert_close(actual[..., :4], expected[..., :4], 1e-5)
    np.testing.assert_allclose(actual[..., 4], expected[..., 4], rtol=1e-5)
    np.testing.assert_array_equal(actual[..., 5], expected[..., 5])
