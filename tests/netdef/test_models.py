"""YOLOv5 and YOLOv8 against the models that they describe."""

import numpy as np
import pytest

from trtx import netdef, reference, weights
from trtx.errors import TrtxError
from trtx.formats import catalog
from trtx.graph import BATCH
from trtx.graph.dims import IndivisibleError, evaluate, symbol
from trtx.netdef import Request

PARAMETERS = {
    "yolov5": {
        "yolov5n": 1_872_157, "yolov5s": 7_235_389, "yolov5m": 21_190_557, "yolov5l": 46_563_709,
        "yolov5x": 86_749_405,
    },
    "yolov8": {
        "yolov8n": 3_157_200, "yolov8s": 11_166_560, "yolov8m": 25_902_640, "yolov8l": 43_691_520,
        "yolov8x": 68_229_648,
    },
}  # fmt: skip


def shipped(name):
    return netdef.load(catalog.find("netdef", name))


def relative_error(ours, theirs):
    assert ours.shape == theirs.shape
    return np.abs(ours - theirs).max() / np.abs(theirs).max()


@pytest.mark.parametrize("family", PARAMETERS)
def test_parameter_counts(family):
    model, buffers = shipped(family), ("running_mean", "running_var", "anchors")
    graphs = {variant: netdef.expand(model, Request(variant)) for variant in model.variants}
    assert PARAMETERS[family] == {
        variant: sum(p.size for name, (p, _) in graph.parameters.items() if not name.endswith(buffers))
        for variant, graph in graphs.items()
    }


@pytest.mark.parametrize("family", ["yolov5", "yolov8"])
def test_yolo_matches_upstream_layer_by_layer(family, data, tmp_path):
    file = weights.read(weights.export(data / f"models/{family}n.pt", tmp_path / "model.wts"))
    graph, _ = netdef.bind(shipped(family), Request(f"{family}n", size=(64, 96)), file)
    expected = dict(np.load(data / f"expected/{family}n-layers.npz"))
    images, decoded = expected.pop("input"), expected.pop("decoded")[0]
    ours = reference.run(graph.with_outputs([*expected, "boxes"]), {"images": images})
    for name, theirs in expected.items():
        assert relative_error(ours[name], theirs) < 1e-4, name

    rows = decoded if family == "yolov5" else decoded.T
    scores = rows[:, 5:] * rows[:, 4:5] if family == "yolov5" else rows[:, 4:]
    corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    assert relative_error(ours["boxes"][0, :, :4], corners) < 1e-4
    assert relative_error(ours["boxes"][0, :, 4], scores.max(1)) < 1e-4
    np.testing.assert_array_equal(ours["boxes"][0, :, 5], scores.argmax(1))


def test_run_time_sizes():
    size = (32 * symbol("height"), 32 * symbol("width"))
    boxes = netdef.expand(shipped("yolov5"), Request(batch=BATCH, size=size))["boxes"]
    assert boxes.op.strides == (8, 16, 32)
    assert evaluate(boxes.shape, {"batch": 4, "height": 12, "width": 20}) == (4, 15120, 6)
    with pytest.raises(IndivisibleError):
        netdef.expand(shipped("yolov5"), Request(size=(16 * symbol("height"), 640)))


@pytest.mark.parametrize("family", ["yolov5", "yolov8"])
@pytest.mark.parametrize(
    ("size", "remedy"),
    [((650, 480), "640x480 or 672x480"), ((641, 639), "640x608 or 672x640"), ((8, 8), "32x32")],
)
def test_a_size_that_the_strides_do_not_divide(family, size, remedy):
    with pytest.raises(TrtxError, match="multiples of 32") as caught:
        netdef.expand(shipped(family), Request(size=size, place="mine.yaml"))
    assert (caught.value.place, caught.value.hints[-1]) == ("mine.yaml", f"use {remedy}")
