import numpy as np
import pytest

import trtx
from tests import models
from trtx import TrtxError, weights
from trtx.compiler import config, model
from trtx.formats import catalog


def bound(path, **settings):
    return model.bound(config.load(path, settings))


@pytest.mark.slow
@pytest.mark.parametrize("name", catalog.shipped("config"))
def test_shipped_default_labels_fit_their_models(name):
    loaded = config.load(name)
    assert model.unbound(loaded).labels == loaded.read_labels("default_labels")


@pytest.mark.parametrize(
    ("stated", "stored", "default", "expected"),
    [("abc", "def", "ghi", "abc"), ("", "def", "ghi", "def"), ("", "", "ghi", "ghi"), ("", "de", "gh", "")],
)
def test_label_precedence(tmp_path, stated, stored, default, expected):
    path = models.detector(tmp_path)
    facts = weights.Facts(labels=tuple(stored) or None)
    weights.write(tmp_path / "detector.wts", models.random_weights(path), facts)
    found = bound(path, labels=list(stated) or None, default_labels=list(default))
    assert found.labels == (tuple(expected) or None)


def test_classes_and_anchors_come_from_bare_weights(tmp_path):
    found = bound(models.detector(tmp_path, "default_labels: coco", classes=7, anchors=4))
    head = found.graph["head"].op
    assert (head.classes, head.anchors, found.task, found.labels) == (7, 4, "detect", None)


def test_ranges_follow_the_batch_and_size(tmp_path):
    (profile,) = bound(models.detector(tmp_path), batch="1:2:4", size="32x48").ranges
    shapes = profile["images"]
    assert (shapes.min, shapes.opt, shapes.max) == ((1, 3, 32, 48), (2, 3, 32, 48), (4, 3, 32, 48))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("labels: [a, b]", "yaml:4: there are 2 labels for 3 classes"),
        ("task: classify", r"yaml:4: task classify needs a first output of \[batch,classes\]"),
        ("variant: Wide", "yaml:4: .* has no variant Wide\n  did you mean wide"),
        ("params:\n  clases: 3", "yaml:5: .* has no param clases\n  did you mean classes"),
        ("params:\n  conf: 0.1", "yaml:5: .* has no param conf\n  did you mean postprocess.conf"),
        ("params: {classes: 3, wide}", "yaml:4: .* has no param wide"),
        ("batch: 1:1:4096\nsize: 1024", "yaml:4: images would be .* past the limit"),
    ],
)
def test_settings_that_do_not_suit_the_netdef(tmp_path, text, message):
    path = models.detector(tmp_path)
    path.write_text(path.read_text() + text)
    with pytest.raises(TrtxError, match=message):
        bound(path)


def test_three_means_for_one_channel_are_refused(tmp_path):
    path = models.classifier(tmp_path, "params: {channels: 1}")
    with pytest.raises(TrtxError, match="one channel"):
        bound(path, preprocess={"mean": [0.1, 0.2, 0.3]})


def test_two_deviations_for_three_channels_are_refused(tmp_path):
    with pytest.raises(TrtxError, match="has 3 channels, and std has 2 values"):
        bound(models.classifier(tmp_path), preprocess={"std": [1, 2]})


@pytest.mark.parametrize("source", ["labels", "default_labels", "weights"])
def test_a_detector_that_decodes_its_own_boxes_keeps_its_labels(tmp_path, source):
    netdef = (
        "netdef: 1\ninputs: {x: [3, 8, 8]}\nlayers:\n  row: Conv(x, c=6, k=8, p=0, bias=true)\n"
        "  boxes: reshape(to=[1, 6])\noutputs: [boxes]\n"
    )
    stated = "" if source == "weights" else f"{source}: [cat, dog]"
    path = models.write(tmp_path, "own", netdef, f"task: detect\n{stated}")
    arrays = {"row.weight": np.zeros(6 * 3 * 64), "row.bias": np.array([1, 1, 5, 5, 0.9, 1])}
    weights.write(tmp_path / "own.wts", arrays, weights.Facts(labels=None if stated else ("cat", "dog")))
    engine = trtx.build(path, tmp_path / "own.engine", backend="cpu")
    assert engine.manifest.classes == 2
    assert trtx.load(engine.path)(np.zeros((8, 8, 3), np.uint8)).labels == ["dog"]
