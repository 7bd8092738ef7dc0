"""The Python plugin's kernel on a GPU. The test makes the calls that TensorRT would, with its real types."""

import numpy as np
import pytest

from tests.nvidia.bindings import heads
from trtx.nvidia.cuda import open_driver
from trtx.nvidia.plugins import Format

pytestmark = pytest.mark.gpu


def enqueue(kind, layout, maps):
    """The output of a plain launch, and that of a CUDA graph of it."""
    graph = heads.head(kind)
    built = heads.plugin(graph, layout)
    loaded = heads.create(built.get_fields_to_serialize(), "RUNTIME")
    plugin = heads.handed_over(loaded.attach_to_context(None))
    arrays = [heads.laid_out(values, layout) for values in maps]
    results = np.zeros((2, *graph["decode"].shape), np.float32)
    inputs = [heads.described(values.shape, layout) for values in maps]
    outputs = [heads.described(results[0].shape, Format.FLOAT)]
    plugin.on_shape_change(inputs, outputs)
    driver = open_driver(0, "cuda-bindings")
    with driver.current():
        stream = driver.stream()
        sources = [driver.allocate(array.nbytes) for array in arrays]
        targets = [driver.allocate(result.nbytes) for result in results]
        for source, array in zip(sources, arrays, strict=True):
            driver.upload(source.pointer, array, stream)

        def launch(target, stream):
            pointers = [source.pointer for source in sources]
            plugin.enqueue(inputs, outputs, pointers, [target.pointer], 0, stream.handle)

        launch(targets[0], stream)
        driver.capture(lambda stream: launch(targets[1], stream), stream)(stream)
        for result, target in zip(results, targets, strict=True):
            driver.download(result, target.pointer, stream)
        driver.synchronize(stream)
    return results


@pytest.mark.parametrize("layout", heads.FLOATS, ids=lambda layout: layout.name)
@pytest.mark.parametrize("kind", ["anchor", "dfl"])
def test_enqueue_matches_the_reference(bindings, kind, layout):
    from trtx import reference  # not at the top, where each subprocess would import torch

    graph = heads.head(kind)
    random = np.random.default_rng(0)
    # FP16 holds these values exactly, so one reference and one tolerance suit every format.
    maps = {x.name: random.normal(0, 2, x.shape).astype(np.float16).astype(np.float32) for x in graph.inputs}
    expected = reference.run(graph, maps)["boxes"]
    plain, replayed = bindings.call(enqueue, kind, layout, list(maps.values()))
    np.testing.assert_allclose(plain[..., :4], expected[..., :4], rtol=1e-4, atol=2e-3)
    np.testing.assert_allclose(plain[..., 4], expected[..., 4], atol=1e-5)
    np.testing.assert_array_equal(plain[..., 5], expected[..., 5])
    np.testing.assert_array_equal(replayed, plain)
