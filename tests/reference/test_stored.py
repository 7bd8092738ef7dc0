import numpy as np
import pytest
import safetensors.numpy

from tests import models
from trtx import TrtxError
from trtx.compiler import config, model, passes
from trtx.reference import interpreter, stored


@pytest.mark.parametrize(
    "rewrite",
    [lambda graph: graph, passes.decode_with_layers, lambda graph: passes.to_half(graph, (), False)],
    ids=["plain", "layers", "half"],
)
def test_a_stored_graph_computes_the_same(tmp_path, rewrite):
    graph = rewrite(model.bound(config.load(models.detector(tmp_path, "batch: 1:2:4"))).graph).pruned()
    loaded = stored.loads(stored.dumps(graph))
    inputs = {"images": np.random.default_rng(0).random((3, 3, 64, 96), np.float32)}
    assert [(n.name, n.op, n.shape, n.dtype) for n in loaded.nodes] == [
        (n.name, n.op, n.shape, n.dtype) for n in graph.nodes
    ]
    np.testing.assert_array_equal(
        interpreter.run(loaded, inputs)["head"], interpreter.run(graph, inputs)["head"]
    )


@pytest.mark.parametrize(
    ("metadata", "message"), [({"trtx_cpu_engine": "3"}, "newer trtx"), (None, "not a CPU engine")]
)
def test_other_safetensors_files_are_refused(metadata, message):
    with pytest.raises(TrtxError, match=message):
        stored.loads(safetensors.numpy.save({"a": np.zeros(1)}, metadata))
