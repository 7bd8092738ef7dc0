"""No output flag replaces a source or a file of another kind, and each replaces its own earlier output."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from tests import models, videos
from tests.importer import checkpoints
from tests.networks import for_tensorrt
from trtx import TrtxError, build
from trtx.nvidia import plugins
from trtx.nvidia.plugins import compiler, records

LIBRARY = records.library_name(plugins.YOLO_LAYER)
# Each command, and the files that it writes. Where the user chooses the name, it has no telling extension.
OUTPUTS = {
    "run hot.engine a.png --coco out/x": ["x"],
    "run hot.engine a.png --annotations truth.json --coco out/x": ["x"],
    "build hot.yaml -o out/x": ["x", "x.json"],
    "wts a.safetensors -o out/x": ["x", "x.json"],
    "import best.pt -o out": ["netdef.yaml", "config.yaml", "weights.wts.json"],
    "calibrate hot.yaml a.png --sample 0 -o out/x": ["x"],
    "probe hot.yaml a.png --html out/x": ["x"],
    "probe hot.yaml a.png --layer images --save out": ["images.npy", "images.png"],
    "inspect hot.yaml --html out/x": ["x"],
    "inspect hot.engine --html out/x": ["x"],
    "export triton gpu.engine --name x -o out": ["x/config.pbtxt", "x_engine/1/model.plan"],
    "plugin build --target sm_89 --tensorrt 10 -o out": [LIBRARY],
    "sample linear -o out": ["linear.npz", "linear.engine.json", "linear.wts.json"],
}
OTHERS = ["a.png", "truth.json", "hot.yaml", "hot.wts", "hot.engine", "hot.engine.json", "best.pt"]
SAME_KIND = {
    ("build", "x"): "hot.engine",
    ("build", "x.json"): "hot.engine.json",
    ("wts", "x"): "hot.wts",
    ("sample", "linear.engine.json"): "hot.engine.json",
}


@pytest.fixture(scope="module")
def made(tmp_path_factory, upstream):
    folder = tmp_path_factory.mktemp("inputs")
    engine = build(models.hot_cell(folder), folder / "hot.engine", backend="cpu", labels=["other", "red"])
    for_tensorrt(engine).save(folder / "gpu.engine")
    Image.fromarray(videos.picture(0)).save(folder / "a.png")
    safetensors.numpy.save_file({"a.weight": np.ones(2, np.float32)}, folder / "a.safetensors")
    upstream(partial(checkpoints.save, run=False), folder / "best.pt", "one_level_in_grey")
    categories = [{"id": 1, "name": "other"}, {"id": 2, "name": "red"}]
    images = [{"id": 1, "file_name": "a.png", "height": 64, "width": 96}]
    truth = {"info": {}, "categories": categories, "images": images, "annotations": []}
    (folder / "truth.json").write_text(json.dumps(truth))
    (folder / "built.so").write_bytes(b"\x7fELF")
    return folder


@pytest.fixture(autouse=True)
def inputs(made, tmp_path, monkeypatch):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(compiler, "library", lambda *_: Path("built.so"))  # nvcc takes seconds


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("line", OUTPUTS)
def test_an_output_replaces_only_its_own_kind(trtx, line):
    for name in OUTPUTS[line]:
        for other in OTHERS:
            if other == SAME_KIND.get((line.split()[0], name)):
                continue
            Path("out", name).parent.mkdir(parents=True)
            shutil.copy(other, Path("out", name))
            before = contents()
            assert "out/" in trtx(line, status=2).err
            assert contents() == before
            shutil.rmtree("out")
    trtx(line)
    assert all(Path("out", name).is_file() for name in OUTPUTS[line])
    trtx(line)


@pytest.mark.parametrize("flag", ["--save", "--yolo"])
@pytest.mark.parametrize("name", ["a.png", "hot.engine"])
def test_a_file_is_no_folder_for_results(trtx, flag, name):
    before = contents()
    assert "cannot be written" in trtx(f"run hot.engine a.png {flag} {name}", status=2).err
    assert contents() == before


def test_coco_is_refused_at_once_where_the_pictures_would_go(trtx):
    assert "out/coco.json" in trtx("run hot.engine a.png --save out --coco out", status=2).err
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["a.png", "hot.wts", "plan", "plan.json"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_timing_cache_replaces_nothing_else(trtx, rtx, name):
    trtx("build hot.yaml --target sm_89 --opt-level 0 -o plan")
    before = contents()
    trtx(f"build hot.yaml --target sm_89 --opt-level 0 -o new --timing-cache {name}", status=2)
    assert contents() == before


def test_coco_with_no_name_before_the_shells_list_of_photographs(trtx):
    shutil.copy("a.png", "b.png")
    before = contents()
    assert trtx("run hot.engine --coco a.png b.png", status=2).err.startswith("a.png: is in the way")
    assert contents() == before


def test_an_earlier_output_is_kept_while_it_is_a_source(trtx):
    trtx("run hot.engine a.png --coco x.json")
    assert "its own source" in trtx("run hot.engine a.png --coco x.json --annotations x.json", status=2).err


@pytest.mark.parametrize("lost", ["x", "x.json"])
def test_a_damaged_engine_is_built_again(trtx, lost):
    trtx("build hot.yaml -o x")
    Path("x").write_bytes(b"damaged") if lost == "x" else Path(lost).unlink()
    trtx("build hot.yaml -o x")
    assert "a.png:" in trtx("run x a.png").out


def test_a_tensorrt_plan_is_known_with_no_manifest(trtx, rtx):
    engine = build("hot.yaml", target="sm_89", opt_level=0)
    Path("x").write_bytes(engine.plan)
    assert engine.save("x").path.is_file()
    with pytest.raises(TrtxError, match="is not an engine"):
        engine.save("a.png")


def test_a_glob_run_twice_does_not_read_its_own_pictures(trtx):
    for _ in range(2):
        assert trtx("run hot.engine '**/a*' --save out").out.count(":\n") == 1
