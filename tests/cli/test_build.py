import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import models
from trtx import weights
from trtx.formats.manifest import read_engine
from trtx.nvidia import nvinfer

ROOT = Path(__file__).parents[2]
needs_rtx = pytest.mark.skipif(nvinfer.installed() != "tensorrt_rtx", reason="needs tensorrt-rtx")


@pytest.fixture(autouse=True)
def detector(tmp_path):
    return models.detector(tmp_path)


def test_set_in_its_forms(trtx):
    trtx(
        "build detector.yaml --set classes=3 --set params.act=relu --set ' postprocess.conf = 0.5' "
        "--set 'labels=[a, b c, d=e]' --set 'preprocess={pad: 0, order: BGR}' --set preprocess.std=[1,2,3] "
        "--set size=16 --size 32x48 --set batch=2 --set batch=1:2:3 --precision FP16 --backend CPU"
    )
    manifest = read_engine(Path("detector.engine")).manifest
    assert manifest.labels == ("a", "b c", "d=e")
    assert (manifest.preprocess.pad, manifest.preprocess.order, manifest.preprocess.std) == (
        0,
        "bgr",
        (1, 2, 3),
    )
    assert (manifest.postprocess.conf, manifest.precision, manifest.image.max) == (
        0.5,
        "fp16",
        (3, 3, 32, 48),
    )


def test_the_engine_goes_beside_the_weights(trtx):
    Path("runs").mkdir()
    Path("detector.wts").rename("runs/best.v2.wts")
    assert trtx("build detector.yaml --weights runs/best.v2.wts").out == "runs/best.v2.engine\n"


def refusal(trtx, line):
    """The message of a build that must fail, and change no file."""
    before = {path: path.read_bytes() for path in Path().iterdir()}
    ran = trtx(line, status=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert ran.out == ""
    assert ran.err.splitlines()[-1].startswith("  "), "a remedy comes last"
    return ran.err


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "message"),
    [
        (".wts", r"(?s).{20}\Z", "", r"detector.wts:\d+: "),
        (".wts", r"\A\d+", "99", r"detector.wts.*99"),
        (".wts", r"(stem.conv.weight \d+ +)\w+", r"\1nonsense", r"detector.wts:2: "),
        (".wts", r"(stem.conv.weight \d+ +)\w+", r"\g<1>7fc00000", r"detector.wts:2: NaN.* stem.conv.weight"),
        (".wts", r"(?s).+", "version https://git-lfs.github.com/spec/v1\n", r"detector.wts.*LFS"),
        (
            ".wts",
            r"fine.bn.bias",
            "fine.bn.beta",
            r"(?s)fine.bn.bias.*no such key.*no layer uses fine.bn.beta",
        ),
        ("-net.yaml", r"fine: CBR", "fine: CRB", r"(?s)detector-net.yaml:14: .*CRB.*CBR"),
        ("-net.yaml", r"k=3, s=2\)", "k=3, s=2", r"detector-net.yaml:14: "),
        ("-net.yaml", r"k=6, s=4, p=1", "k=4, s=4, p=0", r"(?s)stem.conv.weight needs.*detector-net.yaml:13"),
        ("-net.yaml", r"  fine:", "\tfine:", r"detector-net.yaml:14: .*tab"),
        (".yaml", r"\Z", "variant: wide", r"fits narrow, not wide"),
        (".yaml", r"\Z", "params: {classes: 80}", r"fits classes=3; the config says 80"),
        (".yaml", r"\Z", "size: 65", r"detector.yaml.*multiples of 16"),
        (".yaml", r"\Z", "labels: coco", r"detector.yaml:4: there are 80 labels for 3 classes"),
        (".yaml", r"detector-net", "detectornet", r"detector.yaml:2: no file"),
        (".yaml", r"detector.wts", "gone.wts", r"gone.wts: no such weight file"),
    ],
)
def test_a_bad_file_leaves_the_engine_untouched(trtx, file, pattern, replacement, message):
    trtx("build detector.yaml")
    path = Path(f"detector{file}")
    path.write_text(re.sub(pattern, replacement, path.read_text(), count=1))
    assert re.search(message, refusal(trtx, "build detector.yaml -o detector.engine"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set classes", "is not NAME=VALUE"),
        ("--set classes=", "is not NAME=VALUE"),
        ("--set labels=[a", "--set labels:1: cannot be read as YAML"),
        ("--set conf=0.5", "did you mean postprocess.conf?"),
        ("--set clases=3", "did you mean classes?"),
        ("--set width=wide", "detector.yaml with its options: param width"),
        ("--precision fp16 --set keep_fp32=steam", "did you mean stem"),
        ("--weights ''", "cannot be read"),
        ("--weights detector.yaml", "detector.yaml:1"),
        ("-o .", "is a folder"),
        ("--backend tensorrt", "needs an NVIDIA GPU"),
        ("--backend cpu --target sm_89", "leave out one"),
        pytest.param("--target sm_1", "sm_89", marks=needs_rtx),
        pytest.param("--target sm_89 --decode plugin", "use --decode layers", marks=needs_rtx),
        pytest.param("--target sm_89 --timing-cache .", "is a folder", marks=needs_rtx),
    ],
)
def test_bad_flags(trtx, flags, message):
    assert message in refusal(trtx, f"build detector.yaml {flags}")


def test_weights_of_another_scale_are_named(trtx):
    weights.write(Path("best.wts"), models.random_weights("yolov5n"))
    assert "fits yolov5n, not yolov5s" in trtx("build yolov5s --weights best.wts", status=2).err


def test_a_gpu_with_no_tensorrt_gets_the_install_command(detector, monkeypatch):
    if nvinfer.installed() == "tensorrt":
        pytest.skip("TensorRT is installed")
    monkeypatch.setenv("TRTX_TENSORRT", "tensorrt")
    code = "from trtx import cli; from trtx.nvidia import cuda; cuda.device_count = lambda: 1"
    code += "; raise SystemExit(cli.main())"
    ran = subprocess.run(
        [sys.executable, "-c", code, "build", detector], cwd=ROOT, capture_output=True, text=True
    )
    assert ran.returncode == 2
    assert "pip install tensorrt" in ran.stderr
    assert not detector.with_suffix(".engine").exists()


@needs_rtx
def test_a_target_builds_a_real_engine_with_no_gpu(trtx):
    assert "TensorRT-RTX" in trtx("build detector.yaml --backend tensorrt --target sm_89 --batch 1:2:4").err
    engine = read_engine(Path("detector.engine"))
    target = engine.manifest.tensorrt
    assert (target.rtx, target.capabilities, engine.manifest.precision) == (True, ("sm_89",), "fp16")
    assert engine.plan[1:4] == b"trt"  # a plan's magic; loading one needs a GPU
