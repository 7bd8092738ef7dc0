import json
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFont
from pycocotools.coco import COCO

from tests import models, videos
from trtx import tasks
from trtx.formats import tensorfile
from trtx.tasks import masks
from trtx.tasks.formats import coco_records, yolo_lines
from trtx.tasks.image.placement import unmoved
from trtx.tasks.segment import Instances


@pytest.fixture
def photos(trtx, tmp_path):
    trtx("build --set labels=[other,red]", models.hot_cell(tmp_path))
    for index, name in enumerate(("a/x.png", "b/x.bmp", "b/x.png")):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(videos.picture(index)).save(Path("in", name))
    Image.new("RGB", (9, 7)).save("in/blank.png")


def test_yolo_labels_mirror_the_folders_and_replace_nothing(trtx, photos):
    assert "its labels are in labels/b/x-2.txt" in trtx("run hot.engine in --yolo labels").err
    assert {str(path): path.read_text() for path in Path("labels").rglob("*.txt")} == {
        "labels/a/x.txt": "1 0.125 0.3125 0.166667 0.125\n",
        "labels/b/x.txt": "1 0.208333 0.3125 0.166667 0.125\n",
        "labels/b/x-2.txt": "1 0.291667 0.3125 0.166667 0.125\n",
        "labels/blank.txt": "",
    }
    assert "already holds labels" in trtx("run hot.engine in --yolo labels", status=2).err


def test_coco_is_a_data_set_that_eval_and_pycocotools_read(trtx, photos):
    trtx("run hot.engine in --coco found.json")
    scored = json.loads(trtx("eval hot.engine --images in --annotations found.json --conf 0.5 --json").out)
    assert (scored["box_map"], scored["images"]) == (pytest.approx(1), 4)
    found = COCO("found.json")
    assert found.imgs[4] == {"id": 4, "file_name": "blank.png", "height": 7, "width": 9}
    assert (found.anns[2]["bbox"], found.cats[found.anns[2]["category_id"]]["name"]) == (
        [12, 16, 16, 8],
        "red",
    )


def test_coco_results_take_the_ids_of_the_annotations(trtx, photos):
    images = [{"id": 70, "file_name": "a\\x.png"}, {"id": "007", "file_name": "b/x.png"}]
    categories = [{"id": 3, "name": "Red"}, {"id": 9, "name": "other"}]
    Path("truth.json").write_text(json.dumps({"images": images, "categories": categories, "annotations": []}))
    trtx("run hot.engine in/*/x.png --coco found.json --annotations truth.json")
    unlisted = trtx("run hot.engine in --coco found.json --annotations truth.json", status=2)
    assert "x.bmp: is not an image of truth.json" in unlisted.err
    trtx("run hot.engine in/a --coco truth.json --annotations truth.json", status=2)
    trtx("run hot.engine gone.png --coco found.json", status=2)
    results = COCO("truth.json").loadRes("found.json").anns.values()
    assert [(x["image_id"], x["category_id"], x["bbox"][0]) for x in results] == [(70, 3, 4), ("007", 3, 20)]


def test_no_label_or_source_leads_out_of_the_folder(trtx, photos, tmp_path):
    Path("labels.txt").write_text(f"../../up\n{tmp_path}/absolute\n")
    trtx("build hot.yaml --set labels=labels.txt")
    before = set(Path().rglob("*"))
    trtx("run hot.engine in/a/../b/x.bmp ./in/b/../a --save out/1/2 --yolo out/3/4")
    written = sorted(str(path) for path in set(Path().rglob("*")) - before if path.is_file())
    assert written == ["out/1/2/x-2.jpg", "out/1/2/x.jpg", "out/3/4/a/x.txt", "out/3/4/b/x.txt"]


def test_only_objects_in_images_are_written(trtx, photos):
    trtx("build", models.classifier(Path()))
    assert "finds none" in trtx("run classifier.engine in --yolo labels", status=2).err
    assert "a.npy: is a tensor" in trtx("run hot.engine a.npy --coco found.json", status=2).err


def detections(task, box, extras=(), point_size=0, prototypes=None):
    rows = np.float32([[*box, 0.5, 2, *extras]])
    found = None if prototypes is None else masks.decode(rows, prototypes, unmoved((50, 100)))
    info = SimpleNamespace(task=task, labels=None, point_size=point_size)
    return Instances(rows, info, found) if found else tasks.named(task).result(rows, info)


def test_a_mask_in_two_parts():
    mask = np.zeros((50, 100), bool)
    mask[5:25, 10:30] = mask[20:40, 60:90] = True
    found = detections("segment", (0, 0, 100, 50), [1], prototypes=np.float32([mask]) - 0.5)
    (record,), (line,) = coco_records(found), yolo_lines(found, 50, 100, 0)
    assert (record["area"], record["segmentation"]["size"]) == (mask.sum(), [50, 100])
    polygon = np.float32(line.split()[1:]).reshape(-1, 2) * (100, 50)
    filled = cv2.fillPoly(np.zeros((50, 100), np.uint8), [polygon.astype(np.int32)], 1)
    assert filled[mask].all()
    assert filled[~mask].sum() <= 31  # the bridge


def test_an_empty_mask_is_its_box():
    found = detections("segment", (10, 10, 30, 20), [1], prototypes=-np.ones((1, 50, 100), np.float32))
    assert yolo_lines(found, 50, 100, 0) == ["2 0.1 0.2 0.3 0.2 0.3 0.4 0.1 0.4"]


def test_keypoints():
    found = detections("pose", (10, 10, 30, 20), [20, 15, 0.9, 25, 5, 0.1], 3)
    assert coco_records(found)[0]["keypoints"] == [20, 15, 2, 25, 5, 1]
    assert yolo_lines(found, 50, 100, 3) == ["2 0.2 0.3 0.2 0.2 0.2 0.3 2 0.25 0.1 0"]
    found = detections("pose", (10, 10, 30, 20), [20, 15], 2)
    assert yolo_lines(found, 50, 100, 2) == ["2 0.2 0.3 0.2 0.2 0.2 0.3"]


def test_a_turned_box():
    found = detections("obb", (10, 10, 30, 20), [np.pi / 2])
    (record,) = coco_records(found)
    assert (record["bbox"], record["area"]) == ([15, 5, 10, 20], 200)
    assert record["segmentation"] == [[25, 5, 25, 25, 15, 25, 15, 5]]
    assert yolo_lines(found, 50, 100, 0) == ["2 0.25 0.1 0.25 0.5 0.15 0.5 0.15 0.1"]


def test_several_inputs(trtx):
    two = "netdef: 1\ninputs: {a: [2], b: [2]}\nlayers:\n  y: a - b\n  z: BN()\noutputs: [y, z]"
    trtx("build", models.write(Path(), "two", two))
    np.save("x.npy", [[5, 7]])
    tensorfile.write(Path("y=1.tensor"), np.float32([[1, 2]]))
    np.savez("both.npz", b=[[1, 2]], a=[[5, 7]])
    ran = trtx("run two.engine both.npz b=y=1.tensor a=x.npy b=x.npy a=y=1.tensor --json")
    assert [(line["source"], line["outputs"]["y"]) for line in map(json.loads, ran.out.splitlines())] == [
        ("both.npz", [[4, 5]]),
        ("b=y=1.tensor a=x.npy", [[4, 5]]),
        ("b=x.npy a=y=1.tensor", [[-4, -5]]),
    ]
    np.savez("text.npz", a=[["1", "2"]], b=[[1, 2]])
    refused = trtx("run two.engine y=1.tensor text.npz a=x.npy c=x.npy", status=2).err
    for message in ("give an .npz, or a=FILE b=FILE", "not real numbers", "takes a, b, and was given a, c"):
        assert message in refused


def test_the_font_is_the_one_that_is_named(trtx, photos):
    Path("other.ttf").write_bytes(ImageFont.load_default(12).font_bytes)
    trtx("run hot.engine in/a --save usual")
    trtx("run hot.engine in/a --save other --font other.ttf")
    assert Path("usual/x.jpg").read_bytes() != Path("other/x.jpg").read_bytes()
    assert "gone.ttf" in trtx("run hot.engine in --save out --font gone.ttf", status=2).err
    assert "add --save" in trtx("run hot.engine in --font other.ttf", status=2).err
