import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import models
from trtx.formats import tensorfile

RGB = np.zeros((64, 96, 3), np.uint8)
RGB[16:24, 72:80, 0] = 255
FOUND = [{"box": [68, 16, 84, 24], "score": 0.99995, "class": 1, "label": "red"}]


@pytest.fixture(autouse=True)
def engine(trtx, tmp_path):
    trtx("build --set labels=[other,red]", models.hot_cell(tmp_path))
    Image.fromarray(RGB).save("a.png")


@pytest.mark.parametrize("source", ["a.png", "a.npy", "a.tensor"])
def test_json(trtx, source):
    if source != "a.png":
        tensorfile.write(Path(source), np.float32(RGB.transpose(2, 0, 1)[None] / 255))
    assert json.loads(trtx(f"run hot.engine {source} --json").out) == {"source": source, "detections": FOUND}


def test_text_and_thresholds(trtx):
    assert trtx("run hot.engine a.png").out.split() == [
        "a.png:",
        "red",
        "1.000",
        "68.0",
        "16.0",
        "84.0",
        "24.0",
    ]
    assert "nothing found" in trtx("run hot.engine a.png --conf 1").out
    assert len(trtx("run hot.engine a.png --conf 0 --max-objects 4").out.splitlines()) == 5
    assert "iou cannot be 45" in trtx("run hot.engine a.png --iou 45", status=2).err


def test_a_label_that_the_terminal_cannot_show(trtx, monkeypatch):
    trtx("build hot.yaml --set labels=[other,\u732b]")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
        trtx("run hot.engine a.png")
    assert rb"\u732b" in terminal.buffer.getvalue()


def test_a_bad_source_does_not_stop_the_rest(trtx):
    np.save("wrong.npy", np.zeros(3))
    ran = trtx("run hot.engine gone.jpg hot.yaml wrong.npy a.png --json", status=1)
    assert json.loads(ran.out)["detections"] == FOUND
    for message in ("gone.jpg: ", "hot.yaml: is not an image", "wrong.npy: hot cannot take"):
        assert message in ran.err
    trtx("run hot.engine gone.jpg", status=2)


def test_save_replaces_no_source_and_no_other_picture(trtx):
    Image.fromarray(RGB).save("a.jpg")
    source = Path("a.jpg").read_bytes()
    trtx("run hot.engine a.png a.jpg --save .")
    assert Path("a.jpg").read_bytes() == source
    assert sorted(path.name for path in Path().glob("*.jpg")) == ["a-2.jpg", "a-3.jpg", "a.jpg"]
    trtx("run hot.engine a.png --save new/folder")
    assert np.asarray(Image.open("new/folder/a.jpg"))[20, 68].max() > 50


def test_a_network_with_no_task_prints_its_outputs(trtx):
    trtx("build", models.write(Path(), "raw", models.CLASSIFIER))
    assert np.shape(json.loads(trtx("run raw.engine a.png --json").out)["outputs"]["fc"]) == (1, 10)


def test_a_folder_of_the_files_that_people_have(trtx):
    folder = Path("f\u00f6lder")
    folder.mkdir()
    picture, exif = Image.fromarray(RGB), Image.Exif()
    exif[0x0112] = 6
    turned = picture.transpose(Image.Transpose.ROTATE_90)
    turned.save(folder / "a.JPG", exif=exif, quality=100, subsampling=0)
    turned.save(folder / "b.png", exif=exif)
    turned.save(folder / "c.webp", exif=exif, lossless=True)
    turned.save(folder / "d.tif", exif=exif)
    picture.convert("RGBA").save(folder / "e \u732b.PNG")
    Image.fromarray(RGB[..., 0]).save(folder / "f.bmp")
    Image.fromarray(RGB[..., 0].astype(np.uint16) * 257).save(folder / "g.png")
    Image.new("RGB", (1, 1), "red").save(folder / "h.png")
    Image.new("L", (70_000, 1)).save(folder / "i.png")
    large = Image.new("RGB", (7680, 4320))
    large.paste("red", (5760, 880, 6400, 1520))
    large.save(folder / "j.jpeg")
    (folder / "notes.txt").write_text("no image")
    ran = trtx("run hot.engine --json --save out", folder)
    lines = [json.loads(line) for line in ran.out.splitlines()]
    assert "".join(Path(line["source"]).name[0] for line in lines) == "abcdefghij"
    boxes = [[found["box"] for found in line["detections"]] for line in lines]
    assert boxes[:7] == [[FOUND[0]["box"]]] * 7
    assert boxes[7]
    assert boxes[9] == [[5440, 880, 6720, 1520]]
    sizes = []
    for path in sorted(Path("out").iterdir()):
        with Image.open(path) as saved:
            sizes.append(saved.size)
    assert sizes == [(96, 64)] * 7 + [(1, 1), (70_000, 1), (7680, 4320)]
    assert "0/10" in ran.err


def test_broken_files_in_a_folder_are_named_and_skipped(trtx):
    for name, progressive in (("cut.jpg", False), ("cut-progressive.jpg", True)):
        Image.fromarray(models.frame(200, 200)).save(name, progressive=progressive)
        Path(name).write_bytes(Path(name).read_bytes()[:-2000])
    Path("0.png").touch()
    ran = trtx("run hot.engine . *.none --json", status=1)
    assert json.loads(ran.out) == {"source": "a.png", "detections": FOUND}
    for message in (
        "cut.jpg: cannot be",
        "progressive.jpg: cannot be",
        "0.png: is not",
        "*.none: matches no",
    ):
        assert message in ran.err


def test_save_keeps_an_earlier_run_and_does_not_read_it(trtx):
    Image.fromarray(RGB).save("n" * 251 + ".png")
    for _ in range(2):
        assert len(trtx("run hot.engine . --json --save out").out.splitlines()) == 2
    assert len(list(Path("out").iterdir())) == 4
    refused = trtx("run hot.engine a.png --save a.png", status=2)
    assert (refused.out, "cannot be written" in refused.err) == ("", True)
