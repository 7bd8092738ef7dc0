"""The script that makes the test data, against a loopback server that holds the files it downloads."""

import json
import lzma
import os
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as run_lengths

from tools import make_test_data
from trtx.weights import download

PHOTOGRAPH = 397133  # one of COCO's, with people in it


@pytest.fixture
def published(tmp_path):
    """An empty folder, and a function that runs the script with that folder in GitHub's place."""
    site = tmp_path / "site"
    site.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever).start()
        settings = {"TRTX_MIRROR": f"http://127.0.0.1:{server.server_port}", "TRTX_CACHE": tmp_path / "cache"}

        def run(folder):
            command = [sys.executable, "-m", make_test_data.__name__, folder]
            root = Path(make_test_data.__file__).parents[1]
            return subprocess.run(
                command, cwd=root, env=os.environ | settings, capture_output=True, text=True
            )

        yield site, run
        server.shutdown()


def publish(data, site):
    """Serve the real checkpoints, and COCO cut to one photograph, since fifty take a minute."""
    for location in (make_test_data.COCO, *map(download.GITHUB.get, make_test_data.MODELS)):
        (site / location).parent.mkdir(parents=True, exist_ok=True)
    for name in make_test_data.MODELS:
        (site / download.GITHUB[name]).symlink_to(data / f"models/{name}.pt")
    with zipfile.ZipFile(site / make_test_data.COCO, "w") as archive:
        for path in (data / "images/coco50/annotations").iterdir():
            coco = json.loads(path.read_text())
            coco["images"] = [image for image in coco["images"] if image["id"] == PHOTOGRAPH]
            coco["annotations"] = [one for one in coco["annotations"] if one["image_id"] == PHOTOGRAPH]
            archive.writestr(f"root/tiny_coco/annotations/{path.name}", json.dumps(coco))
        name = f"val2017/{PHOTOGRAPH:012}.jpg"
        archive.write(data / "images/coco50" / name, f"root/tiny_coco/{name}")
        for path in (data / "images/calibration").iterdir():
            archive.write(path, f"root/tiny_coco/train2017/{path.name}")


def assert_same_results(made, data, name):
    ours, theirs = (np.load(folder / f"expected/{name}-layers.npz") for folder in (made, data))
    assert list(ours) == list(theirs)
    for layer, values in theirs.items():
        np.testing.assert_allclose(ours[layer], values, atol=1e-4 * np.abs(values).max())
    ours, theirs = (json.loads((folder / f"expected/{name}.json").read_text()) for folder in (made, data))
    assert list(ours["images"]) == list(theirs["images"])
    for image, objects in theirs["images"].items():
        for found, wanted in zip(ours["images"][image], objects, strict=True):
            assert found.keys() == wanted.keys()
            for key in wanted.keys() - {"mask"}:
                np.testing.assert_allclose(found[key], wanted[key], atol=1e-4 if key == "score" else 0.01)
            if "mask" in wanted:
                assert run_lengths.iou([found["mask"]], [wanted["mask"]], [0]).item() > 0.99
    assert 0.1 < ours["coco50"]["box_map"] < ours["coco50"]["box_map50"]


def test_it_makes_the_same_data_again(data, published, tmp_path):
    (site, run), made = published, tmp_path / "new folder/data"
    publish(data, site)
    done = run(made)
    assert done.returncode == 0, done.stderr
    for pattern in ("models/*.pt", "images/*.jpg", "images/calibration/*"):
        ours, theirs = ({x.name: x.read_bytes() for x in folder.glob(pattern)} for folder in (made, data))
        assert ours == theirs
    assert len({lzma.decompress((x / "models/yolov5n.wts.xz").read_bytes()) for x in (made, data)}) == 1
    for name in make_test_data.MODELS:
        assert_same_results(made, data, name)


def test_a_failure_leaves_no_folder_and_spoils_none(data, published, tmp_path):
    _, run = published
    done = run(tmp_path / "new/data")
    assert (done.returncode, list((tmp_path / "new").iterdir())) == (2, [])
    assert "yolov5n.pt: the download failed: HTTP Error 404" in done.stderr
    (tmp_path / "new/notes.txt").write_text("mine")
    assert "already holds files" in run(tmp_path / "new").stderr
    assert (tmp_path / "new/notes.txt").read_text() == "mine"
