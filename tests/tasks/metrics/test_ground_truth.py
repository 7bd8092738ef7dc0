"""mIoU, AbsRel, PSNR and exact matches, against values worked by hand, in the forms that data sets have."""

from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from trtx import TrtxError, tasks
from trtx.formats.manifest import Manifest
from trtx.tasks.metrics.pairing import paired

TRUTH = np.uint8([[0, 0, 1, 1], [2, 2, 255, 255]])
FOUND = SimpleNamespace(classes=np.uint8([[0, 1, 1, 1], [2, 2, 0, 3]]))
METRES = np.float32([[1, 2, 4], [5, 8, 0]])


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch("in/a.jpg")
    Path("truth").mkdir()


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def score(task, result, annotations=Path("truth"), classes=4, size=None, **options):
    manifest = Manifest.model_construct(model="tiny", classes=classes, labels=("a",))
    metric = tasks.named(task).metric(manifest, Path("in"), annotations, **options)
    metric.add(metric.paths[0], size, result)
    return metric.summary()


def test_images_find_their_ground_truth(caplog):
    expected = {
        "in/a.jpg": "truth/a.png",
        "in/city/b_leftImg8bit.png": "truth/city/b_gtFine_labelTrainIds.png",
        "in/0801x4.png": "truth/0801.png",
        "in/day/c.jpg": "truth/day/c_mask.PNG",
        "in/night/c.jpg": "truth/night/c_mask.png",
    }
    touch(*expected, *expected.values(), "truth/city/b_gtFine_color.png", "in/alone.jpg")
    found = paired(Path("in"), Path("truth"), [".png"], "maps")
    assert {str(image): str(truth) for image, truth in found.items()} == expected
    assert "1 of 6 images have no ground truth" in caplog.text
    with pytest.raises(TrtxError, match="a folder of maps"):
        paired(Path("in"), None, [".png"], "maps")


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "I;16"])
def test_mean_iou_leaves_out_ignored_pixels_and_absent_classes(mode):
    picture = Image.fromarray(TRUTH.astype(np.uint16) if mode == "I;16" else TRUTH)
    if mode == "P":
        picture.putpalette(bytes(range(255, -1, -1)) * 3)
    picture.convert(mode).save("truth/a.png")
    assert score("semantic", FOUND) == pytest.approx(
        {"miou": (1 / 2 + 2 / 3 + 1) / 3, "pixel_accuracy": 5 / 6}
    )


def test_class_maps_of_other_conventions():
    cv2.imwrite("truth/a.png", TRUTH + 1)
    assert score("semantic", FOUND, reduce_labels=True)["pixel_accuracy"] == pytest.approx(5 / 6)
    with pytest.raises(TrtxError, match="--reduce-labels"):
        score("semantic", SimpleNamespace(classes=FOUND.classes % 3), classes=3)
    cv2.imwrite("truth/a.png", np.uint8([[0, 0, 255, 255]]))
    found = SimpleNamespace(classes=np.uint8([[0, 1, 1, 1]]))
    assert score("semantic", found, classes=2)["miou"] == pytest.approx((1 / 2 + 2 / 3) / 2)
    with pytest.raises(TrtxError, match="is 4 wide and 1 high"):
        score("semantic", FOUND)
    cv2.imwrite("truth/a.png", np.uint8([[[0, 0, 128]]]))
    with pytest.raises(TrtxError, match="holds colours"):
        score("semantic", FOUND)


@pytest.mark.parametrize("suffix", [".png", ".npy", ".pfm", ".tif"])
def test_depth_is_aligned_unless_it_is_metric(suffix):
    options = {"depth_scale": 1000} if suffix == ".png" else {}
    if suffix == ".npy":
        np.save("truth/a.npy", METRES)
    else:
        cv2.imwrite(f"truth/a{suffix}", np.uint16(METRES * 1000) if options else METRES)
    for kind, depth in {"inverse": 3 / np.maximum(METRES, 1) + 7, "relative": 3 * METRES - 7}.items():
        found = score("depth", SimpleNamespace(kind=kind, depth=depth))
        assert found == pytest.approx({"abs_rel": 0, "delta1": 1}, abs=1e-5)
    off = SimpleNamespace(kind="metric", depth=METRES * [[1.1], [1.5]])
    assert score("depth", off, **options) == pytest.approx({"abs_rel": 1.3 / 5, "delta1": 0.6})
    if options:
        with pytest.raises(TrtxError, match="--depth-scale"):
            score("depth", off)


def test_psnr_equals_opencv_s():
    truth, found = np.random.default_rng(0).integers(0, 256, (2, 13, 17, 3), np.uint8)
    cv2.imwrite("truth/a.png", truth)
    truth, found = truth[:12, :16], found[:12, :16]
    luma = [cv2.cvtColor(np.float32(x[2:-2, 2:-2]), cv2.COLOR_BGR2GRAY) * (219 / 255) for x in (truth, found)]
    right = {"psnr": cv2.PSNR(truth, found), "psnr_y": cv2.PSNR(*luma)}
    assert score("restore", SimpleNamespace(image=found), size=(6, 8)) == pytest.approx(right, abs=1e-3)
    assert score("restore", SimpleNamespace(image=truth), size=(6, 8))["psnr"] == 100


@pytest.mark.parametrize(
    "rows",
    [
        'a.jpg\tHi, "b.png"',
        'a.jpg Hi, "b.png"\r\n',
        '\ufefffile,words\n"a.jpg","Hi, ""b.png"""\n',
        'a.jpg, "Hi, \\"b.png\\""',
        'file words\na.jpg Hi, "b.png"',
        'file\twords\t\na.jpg\tHi, "b.png"\t\n',
        'words;file\n;\n"Hi, ""b.png""";a.jpg\n',
        ',file,words,\n0,a.jpg,"Hi, ""b.png""",\n',
    ],
)
def test_texts_are_read_from_rows(rows):
    (path := Path("rows.txt")).write_bytes(rows.encode())
    assert score("text", SimpleNamespace(text='Hi, "b.png"'), path) == {"exact": 1, "alphanumeric": 1}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("file,words,note\na.jpg,Hi,checked", ":1: gives titles to 3 columns"),
        ("file,words\n\na.jpg,Hi, there", ":3: has more cells than titles"),
        ("file,words\na,Hi", ":2: is not an image and its text"),
        ("file,words\na.jpg," + "x" * 200_000, ":2: is not a table's row"),
    ],
    ids=["a third column", "a bare comma", "no image", "a huge cell"],
)
def test_a_table_of_texts_that_could_be_misread_is_refused(rows, message):
    (path := Path("rows.csv")).write_text(rows)
    with pytest.raises(TrtxError, match=message):
        score("text", SimpleNamespace(text="Hi"), path)


def test_texts_are_read_from_beside_the_images():
    Path("in/a.gt.txt").write_text("It's\n")
    assert score("text", SimpleNamespace(text="its"), None) == {"exact": 0, "alphanumeric": 1}
    assert score("text", SimpleNamespace(text="it"), None) == {"exact": 0, "alphanumeric": 0}
