"""The wheel, built from the source distribution as a release is, and used away from the checkout."""

import os
import subprocess
import sys
import tarfile
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import trtx
from tests import models
from trtx import weights

ROOT = Path(__file__).parents[1]
SHIPPED = {"trtx": "trtx", "configs": "trtx/configs", "netdefs": "trtx/netdefs"}


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    output(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    (path,) = folder.glob("*.whl")
    return path


def test_the_wheel_holds_the_package_and_its_data(wheel):
    expected = {
        f"{target}/{path.relative_to(ROOT / source).as_posix()}"
        for source, target in SHIPPED.items()
        for path in (ROOT / source).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == expected
    assert held >= {
        "trtx/analysis/cat.jpg",
        "trtx/configs/labels/coco.txt",
        "trtx/configs/yolov5s.yaml",
        "trtx/netdefs/blocks/yolo.yaml",
        "trtx/nvidia/plugins/yolo_layer.cu",
        "trtx/tasks/kernels/nms.cu",
    }


def test_the_source_distribution_leaves_out_stray_folders(wheel):
    with tarfile.open(next(wheel.parent.glob("*.tar.gz"))) as archive:
        folders = {name.split("/")[1] for name in archive.getnames() if name.count("/") > 1}
    assert folders == {*SHIPPED, "benchmarks", "docs", "examples", "tests", "tools"}


def test_tensorrt_comes_only_through_extras(wheel):
    with zipfile.ZipFile(wheel) as archive:
        metadata = message_from_bytes(archive.read(f"trtx-{trtx.__version__}.dist-info/METADATA"))
    requirements = [Requirement(line) for line in metadata.get_all("Requires-Dist")]

    def wanted(extra):
        machine = {"extra": extra, "sys_platform": "linux", "platform_machine": "x86_64"}
        chosen = (r for r in requirements if r.marker is None or r.marker.evaluate(machine))
        return {(r.name, *sorted(r.extras)) for r in chosen}

    nvrtc = ("cuda-bindings", "all")
    assert wanted("tensorrt") - wanted("") == {("tensorrt",), nvrtc}
    assert wanted("rtx") - wanted("") == {("tensorrt-rtx",), nvrtc}
    assert wanted("tensorrt-cu12") - wanted("") == {("tensorrt-cu12",), ("nvidia-cuda-nvrtc-cu12",)}
    assert wanted("rtx-cu12") - wanted("") == {("tensorrt-rtx-cu12",), ("nvidia-cuda-nvrtc-cu12",)}
    assert wanted("pycuda") - wanted("") == {("pycuda",)}


def test_the_installed_command_builds_and_runs_a_shipped_model(wheel, tmp_path):
    site = tmp_path / "site"
    output(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = "from trtx.formats import catalog; print(catalog.ROOT)"
    assert Path(output(sys.executable, "-c", where, **away).strip()) == site / "trtx"

    arrays = models.random_weights("yolov5n", size=64)
    for name in arrays:  # every cell then holds class 15, whatever it sees
        if name.startswith("model.24.m."):
            arrays[name][:] = 0
            if name.endswith("bias"):
                arrays[name].reshape(3, 85)[:, [4, 5 + 15]] = 10
    weights.write(tmp_path / "random.wts", arrays)
    command = site / "bin/trtx"
    output(command, "build", "yolov5n", "--weights", "random.wts", "--size", "64", "--backend", "cpu", **away)
    assert "cat" in output(command, "run", "random.engine", site / "trtx/analysis/cat.jpg", **away).replace(
        "cat.jpg", ""
    )
