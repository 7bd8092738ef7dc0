"""Real YOLO11 and YOLO26 checkpoints against upstream's own results."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as run_lengths

from tests.zoo.rows import decoding_errors, relative_error
from trtx import reference, weights
from trtx.cli import main
from trtx.compiler import config, model

NAMES = ["yolo11n-pose", "yolo26n", "yolo26n-seg"]


@pytest.fixture(scope="module")
def exported(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    return {name: weights.export(data / f"models/{name}.pt", folder / f"{name}.wts") for name in NAMES}


def detections(capsys, name, converted, folder, *arguments):
    engine = str(folder / "real.engine")
    assert main(["build", name, "--weights", str(converted), "--backend", "cpu", "-o", engine]) == 0
    capsys.readouterr()
    assert main(["run", engine, "--json", *map(str, arguments)]) == 0
    return [json.loads(line)["detections"] for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("name", NAMES)
def test_every_layer_equals_upstreams(name, data, exported):
    graph = model.bound(config.load(name, {"weights": exported[name], "size": "64x96"})).graph
    expected = dict(np.load(data / f"expected/{name}-layers.npz"))
    images, decoded = expected.pop("input"), expected.pop("decoded")
    ours = reference.run(graph.with_outputs([*expected, "boxes"]), {"images": images})
    errors = {layer: relative_error(ours[layer], theirs) for layer, theirs in expected.items()}
    errors |= decoding_errors(ours["boxes"], decoded, graph["boxes"].op)
    print(name, max(errors.values()))
    assert {layer: error for layer, error in errors.items() if not error < 1e-4} == {}


@pytest.mark.parametrize("name", NAMES)
def test_build_and_run_find_what_upstream_finds(name, data, exported, tmp_path, capsys):
    expected = json.loads((data / f"expected/{name}.json").read_text())["images"]
    images = [data / "images" / image for image in expected]
    found = detections(capsys, name, exported[name], tmp_path, *images, "--save", tmp_path / "drawn")
    for image, objects in zip(images, found, strict=True):
        assert Image.open(tmp_path / "drawn" / image.name).size == Image.open(image).size
        for ours, theirs in zip(objects, expected[image.name], strict=True):
            assert (ours["class"], ours.keys()) == (theirs["class"], {"label", *theirs})
            assert ours["box"] == pytest.approx(theirs["box"], abs=0.1)
            assert ours["score"] == pytest.approx(theirs["score"], abs=1e-3)
            if "keypoints" in theirs:
                errors = np.abs(np.subtract(ours["keypoints"], theirs["keypoints"])).max(0)
                assert (errors < [0.1, 0.1, 0.002]).all()
            if "mask" in theirs:
                overlap = run_lengths.iou([ours["mask"]], [theirs["mask"]], [0]).item()
                print(image.name, overlap)
                assert overlap > 0.99


def test_the_nms_free_head_finds_each_object_once(data, exported, tmp_path, capsys):
    expected = json.loads((data / "expected/yolo26n.json").read_text())["images"]["bus.jpg"]
    (found,) = detections(capsys, "yolo26n-nms-free", exported["yolo26n"], tmp_path, data / "images/bus.jpg")
    ours, theirs = (
        sorted(objects, key=lambda one: (one["class"], one["box"][2])) for objects in (found, expected)
    )
    assert [one["class"] for one in ours] == [one["class"] for one in theirs]
    errors = np.abs(np.subtract(*([one["box"] for one in objects] for objects in (ours, theirs))))
    assert 0.5 < errors.max() < 20  # near the other head's boxes, and not the same
