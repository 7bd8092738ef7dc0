from pathlib import Path

import numpy as np
import pytest

from trtx import netdef
from trtx.errors import TrtxError
from trtx.formats import catalog
from trtx.netdef import Request
from trtx.weights import Facts, Weights

YOLOV5, YOLOV8 = (netdef.load(catalog.find("netdef", name)) for name in ("yolov5", "yolov8"))


def bare(model, variant=None, **params):
    graph = netdef.expand(model, Request(variant, params))
    arrays = {name: np.ones(p.size, np.float32) for name, (p, _) in graph.parameters.items()}
    return Weights(Path("best.wts"), arrays)


def refusal(model, weights, variant=None, **params):
    with pytest.raises(TrtxError) as caught:
        netdef.bind(model, Request(variant, params), weights)
    return caught.value


@pytest.mark.parametrize("classes", [1, 10, 70, 80, 150])
def test_yolov8_classes_come_from_the_counts(classes):
    graph, request = netdef.bind(YOLOV8, Request("yolov8n"), bare(YOLOV8, "yolov8n", classes=classes))
    assert request.params == {"classes": classes}
    assert all(graph.values[name].shape == p.shape for name, (p, _) in graph.parameters.items())


# 4 * (5 + 1) channels are also 3 * (5 + 3), and 5 * (5 + 46) are the stock 255.
@pytest.mark.parametrize(("anchors", "classes"), [(4, 80), (4, 1), (5, 46), (1, 2), (3, 3), (8, 1)])
def test_yolov5_anchors_come_from_the_counts(anchors, classes):
    weights = bare(YOLOV5, "yolov5n", classes=classes, anchors=anchors)
    for key in ("model.24.anchor_grid", "model.24.strides", "model.0.bn.num_batches_tracked"):
        weights.arrays[key] = np.ones(1, np.float32)
    assert netdef.bind(YOLOV5, Request("yolov5n"), weights)[1].params == {
        "classes": classes,
        "anchors": anchors,
    }


def test_an_edited_head_needs_no_rule(tmp_path):
    text = YOLOV5.path.read_text().replace("  2: C3", "  2 as p2: C3").replace("[p3, p4", "[p2, p3, p4")
    (tmp_path / "p2.yaml").write_text(text)
    model = netdef.load(tmp_path / "p2.yaml")
    graph, _ = netdef.bind(model, Request("yolov5n"), bare(model, "yolov5n", classes=2, anchors=4))
    head = graph["boxes"].op
    assert (head.strides, head.classes, head.anchors) == ((4, 8, 16, 32), 2, 4)


@pytest.mark.slow
def test_the_variant_that_fits_is_named():
    weights = bare(YOLOV5, "yolov5m", classes=3)
    error = refusal(YOLOV5, weights, "yolov5s")
    assert "fits yolov5m, not yolov5s" in error.hints[-1]
    assert "mismatches in all" in error.hints[-2]
    assert len(error.hints) < 16
    assert netdef.fitting(YOLOV5, weights) == [Request("yolov5m", {"classes": 3, "anchors": 3})]
    assert netdef.fitting(YOLOV8, weights) == []


def test_an_explicit_param_is_not_overruled():
    error = refusal(YOLOV5, bare(YOLOV5, "yolov5s", classes=19), "yolov5s", classes="80")
    assert error.cause == "model.24.m.0.weight needs 32,640 values [255,128,1,1]; best.wts has 9,216"
    assert error.hints[0] == f"called from {YOLOV5.layers[-1].value.place}"
    assert error.hints[-1] == "best.wts fits classes=19; the config says 80"


def test_stated_params_are_used(write):
    model = write("y: Conv(c=2 * ceil(n / 2))", more="params: {n: 2}\nfit: [n]")
    weights = Weights(Path("a.wts"), bare(model, n=5).arrays, Facts(params={"n": 5, "other": 1}))
    assert netdef.bind(model, Request(), weights)[1].params == {"n": 5}


@pytest.mark.parametrize("default", ["true", "false"])
@pytest.mark.parametrize("biased", [True, False])
def test_a_switch_comes_from_which_weights_there_are(write, default, biased):
    model = write("y: Conv(c=n, bias=biased)", more=f"params: {{n: 2, biased: {default}}}\nfit: [n, biased]")
    weights = bare(model, n=5, biased=biased)
    assert netdef.bind(model, Request(), weights)[1].params == {"n": 5, "biased": biased}
    assert f"fits biased={str(biased).lower()};" in refusal(model, weights, biased=not biased).hints[-1]


@pytest.fixture
def small(write):
    return write("a: Conv(c=2, k=[1, 3])", "y: BN()", more="ignore: [spare.*]")


def test_missing_and_unused_keys_are_reported_together(small):
    weights = bare(small)
    weights.arrays["spare.0"] = weights.arrays["z.bias"] = weights.arrays.pop("y.bias")
    error = refusal(small, weights)
    assert (error.place.line, error.cause) == (5, "y.bias needs 2 values [2]; best.wts has no such key")
    assert "no layer uses z.bias" in error.hints[0]
    assert error.hints[1] == "2 mismatches in all: 1 missing, 1 unused"


def test_a_stated_shape_must_agree(small):
    weights = Weights(Path("a.wts"), bare(small).arrays, Facts(shapes={"a.weight": (2, 4, 3, 1)}))
    error = refusal(small, weights)
    assert (error.place.line, error.cause) == (4, "a.weight needs 24 values [2,4,1,3]; a.wts has [2,4,3,1]")


def test_a_negative_variance(small):
    weights = bare(small)
    weights.arrays["y.running_var"][1] = -0.5
    error = refusal(small, weights)
    assert (error.place.line, error.cause) == (5, "y.running_var holds a variance of -0.5 in best.wts")


def test_fused_and_prefixed_weights_get_hints(small):
    arrays = bare(small).arrays
    fused = {"a.weight": arrays["a.weight"], "a.bias": arrays["y.bias"]}
    assert "fused" in refusal(small, Weights(Path("a.wts"), fused)).hints[-1]
    prefixed = {f"net.{name}": array for name, array in arrays.items()}
    assert "start with `net.`" in refusal(small, Weights(Path("a.wts"), prefixed)).hints[-1]
