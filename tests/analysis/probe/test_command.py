import json
import shlex

import cv2
import numpy as np
import pytest

from tests import models
from trtx.analysis.probe import archive
from trtx.cli import main
from trtx.formats import tensorfile


@pytest.fixture
def probe(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(["probe", *map(str, words), "--backend", "cpu"])
        out, err = capsys.readouterr()
        return status, err if status == 2 else json.loads(out) if "--json" in words else out

    return run


def test_reads_and_saves_layers(probe, twin, tmp_path):
    status, found = probe(twin.config(), "fill:0.5", "--layer", "join*", "--save", "out", "--json")
    assert (status, found["first_divergence"]) == (0, None)
    names = ["join/cat", "join.conv", "join.bn", "join.act", "join"]
    assert [row["layer"] for row in found["layers"]] == names
    assert sorted(archive.read(tmp_path / "out")) == sorted(names)
    x = np.load("out/join.npy")
    figures = {"min": x.min(), "max": x.max(), "mean": pytest.approx(x.mean()), "nan": 0, "inf": 0}
    assert found["layers"][-1] == {"layer": "join", "shape": [1, 8, 16, 24], **figures}
    assert cv2.imread("out/join%2Fcat.png").std() > 0


def test_no_name_leaves_the_folder(tmp_path):
    for name in ("../x", "/x", "..", "a\\b", "C:x"):
        assert (tmp_path / archive.file_name(name, ".npy")).resolve().parent == tmp_path


def test_the_input_turns_back_into_its_picture(probe, twin):
    cv2.imwrite("frame.png", frame := models.frame(16, 24))
    flags = ["--layer", "images", "--set", "preprocess.mean=[0.1,0.2,0.3]", "--set", "preprocess.std=0.5"]
    assert probe(twin.config(), "frame.png", *flags, "--save", "a", "--format", "tensor")[0] == 0
    assert probe(twin.config(), "a/images.tensor", *flags, "--save", "b")[0] == 0
    np.testing.assert_array_equal(cv2.imread("b/images.png"), frame)


def test_a_tensor_sets_the_size_and_the_batch(probe, twin, tmp_path):
    tensorfile.write(tmp_path / "x.tensor", np.ones((2, 3, 8, 40), np.float16))
    assert probe(twin.config(), "x.tensor", "--json")[1]["layers"][-1]["shape"] == [2, 4, 8, 40]
    status, message = probe(twin.config(), "x.tensor", "--size", "16")
    assert status == 2 and "must be [2, 3, 16, 16]" in message


def test_against_a_folder_exits_1_and_writes_a_page(probe, twin, tmp_path):
    probe(twin.config(), "noise:3", "--layer", "*", "--save", "good")
    np.save("good/<script>x.npy", np.ones(1))
    assert probe(twin.config(), "noise:3", "--against", "good")[0] == 0
    assert probe(twin.config(), "noise:4", "--against", "good", "--json")[1]["first_divergence"] == "images"
    swapped = twin.config(("cat(left, right)", "cat(right, left)"))
    status, text = probe(swapped, "noise:3", "--against", "good", "--html", "page.html")
    assert status == 1 and "first divergence: join/cat" in text and "<script>x" in text
    page = (tmp_path / "page.html").read_text()
    assert "first divergence: join/cat" in page and "data:image/png;base64" in page


def test_the_printed_setting_cures_the_overflow(probe, twin):
    words = [twin.overflowing(), "noise", "--precision", "fp16"]
    status, text = probe(*words, "--html", "page.html")
    assert status == 1
    assert probe(*words, *shlex.split(text.rpartition("or give ")[2]))[0] == 0
    left = probe(*words, "--layer", "left.bn", "--json", "--save", "out")[1]["layers"][0]
    assert left["inf"] == np.isinf(np.load("out/left.bn.npy")).sum() > 0


@pytest.mark.parametrize("saved", ["head.m.*", "head"])
def test_decoding_and_nms_alone(saved, probe, tmp_path):
    config, frame = models.hot_cell(tmp_path), np.zeros((128, 192, 3), np.uint8)
    cv2.imwrite("blank.png", frame)
    frame[32:48, 80:96, 2] = 255
    cv2.imwrite("hot.png", frame)
    probe(config, "hot.png", "--layer", saved, "--save", "heads")
    (found,) = probe(config, "blank.png", "--heads", "heads", "--json")[1]["detections"]
    assert (found["box"], found["class"]) == ([72, 32, 104, 48], 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("noise --layer jion.conv", "did you mean join.conv"),
        ("fill:much", "write fill:VALUE"),
        ("noise:-1", "noise:SEED"),
        ("absent.jpg", "cannot be read"),
        ("nhwc.npy", "then an image's channels"),
        ("noise --against net.wts", "not a readable .npz"),
        ("noise --against other.npz", "no entry can be compared"),
        ("noise --against . --save .", "would overwrite it"),
        ("noise --html net.yaml", "would overwrite it"),
        ("noise --save net.wts", "cannot be written"),
        ("noise --tolerance nan", "tolerance cannot be"),
        ("noise --heads .", "no head to decode"),
    ],
)
def test_bad_input(words, message, probe, twin):
    np.save("nhwc.npy", np.ones((1, 16, 24, 3)))
    np.savez("other.npz", nothing=np.ones(1))
    status, text = probe(twin.config(), *words.split())
    assert status == 2 and message in text
