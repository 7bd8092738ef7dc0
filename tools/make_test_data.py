"""Make the folder of real checkpoints, photographs and upstream's results that the tests read.

From the repository's root: python -m tools.make_test_data [FOLDER]
"""

import argparse
import hashlib
import importlib.util
import lzma
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from tests.needs import data_folder
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.weights import download

MODELS = ("yolov5n", "yolov8n", "yolo11n-pose", "yolo26n", "yolo26n-seg")
# Fifty photographs each of COCO's val2017 and train2017 (Lin et al., 2014), with their annotations.
COCO = "lizhogn/tiny_coco_dataset/archive/68523ddd6c27f9ba5d2f0caf7f6fe95cc2c99311.zip"
CALIBRATION_IMAGES = 32
# The SHA-256 of what tensorrtx's own yolov5/gen_wts.py writes for yolov5n.pt.
TENSORRTX_WTS = "857ddb0f810a4be7844b207dc1fe54e2f147268b41d3e0d8c50300ed59361867"


def copy_coco(images: Path) -> None:
    archive = download.from_github(COCO)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            shutil.unpack_archive(archive, scratch)
        except (shutil.ReadError, zipfile.BadZipFile) as error:
            raise TrtxError("is not a whole ZIP archive", "delete it and try again", place=archive) from error
        (source,) = Path(scratch).glob("*/tiny_coco")
        shutil.copytree(source / "val2017", images / "coco50/val2017")
        unused = shutil.ignore_patterns("*train2017*", "captions*")
        shutil.copytree(source / "annotations", images / "coco50/annotations", ignore=unused)
        (images / "calibration").mkdir()
        for path in sorted(source.glob("train2017/*.jpg"))[:CALIBRATION_IMAGES]:
            shutil.copy(path, images / "calibration")


def fill(folder: Path) -> None:
    models, images, expected = folder / "models", folder / "images", folder / "expected"
    for part in (models, images, expected):
        part.mkdir(parents=True)
    for name in MODELS:
        shutil.copy(download.fetch(name), models / f"{name}.pt")
    copy_coco(images)

    from tests.upstream import isolate

    isolate(str(folder.parent))
    from ultralytics.utils import ASSETS

    from tools import upstream_results

    for name in ("bus.jpg", "zidane.jpg"):
        shutil.copy(ASSETS / name, images)
    wts = upstream_results.tensorrtx_wts(models / "yolov5n.pt")
    if hashlib.sha256(wts).hexdigest() != TENSORRTX_WTS:
        raise TrtxError(
            "is not the yolov5n.pt that the tests were written for",
            "delete it, check TRTX_MIRROR, and try again",
            place=download.fetch("yolov5n"),
        )
    (models / "yolov5n.wts.xz").write_bytes(lzma.compress(wts, preset=0))
    for name in MODELS:
        print(f"running upstream's {name}", file=sys.stderr)
        upstream_results.write_expected(models / f"{name}.pt", images, expected)


def make(folder: Path) -> None:
    """Make the folder whole or not at all, so that the tests never meet half of it."""
    for package in ("torchvision", "ultralytics", "yolov5"):
        if not importlib.util.find_spec(package):
            raise TrtxError(
                f"{package} is not installed", "install what docs/development.md lists under Tests"
            )
    with files.refusing(folder):
        if folder.exists() and any(folder.iterdir()):
            raise TrtxError("already holds files", "delete it, or name another folder", place=folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            fill(Path(scratch, "data"))
            Path(scratch, "data").replace(folder)


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.make_test_data", description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=data_folder(), help="default: %(default)s")
    folder = parser.parse_args().folder.expanduser().resolve()
    try:
        make(folder)
    except TrtxError as error:
        print(error, file=sys.stderr)
        return 2
    print(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
