"""examples/detect.cpp: compiled and run on a GPU, and its CPU half on the CPU engine's buffer."""

import importlib.util
import json
import os
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

import trtx
from tests import networks
from tests.engines import real_engine
from trtx.formats.manifest import read_engine
from trtx.nvidia import plugins
from trtx.nvidia.plugins import compiler

EXAMPLES = Path(__file__).parents[1] / "examples"
# detect.cpp with the engine left out: it writes the input, and reads the output, on its pipes.
WITHOUT_TENSORRT = """
#include "boxes.hpp"
int main(int, char** words) try {
    const Picture picture = read_ppm(words[1]);
    const Letterbox placed{picture, std::stoi(words[2]), std::stoi(words[3])};
    const std::vector<float> image = placed.tensor();
    std::fwrite(image.data(), 4, image.size(), stdout);
    std::fflush(stdout);
    std::vector<float> buffer(90001);
    buffer.resize(std::fread(buffer.data(), 4, buffer.size(), stdin));
    print(suppress(buffer, buffer.size() == 38001), placed);
} catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 2;
}
"""


def compile_example(program, library):
    """`library` is the path of libnvinfer.so.N. pip's has no unversioned link beside it."""
    root = os.environ.get("TENSORRT_ROOT")
    command = [
        compiler.find_nvcc(),
        "-std=c++17",
        "-w",
        EXAMPLES / "detect.cpp",
        *[f"-I{root}/include"] * bool(root),
    ]
    linking = [f"-L{library.parent}", f"-l:{library.name}", "-ldl", "-Xlinker", f"-rpath={library.parent}"]
    subprocess.run([*command, *linking, "-o", program], check=True)


@pytest.fixture(scope="module")
def on_gpu(tensorrt, tmp_path_factory):
    if tensorrt.version.rtx or not compiler.find_nvcc():
        pytest.skip("the example needs TensorRT and nvcc")
    specs = filter(None, map(importlib.util.find_spec, ("tensorrt", "tensorrt_libs")))
    folders = [*(Path(spec.origin).parent for spec in specs), *Path("/usr/lib").glob("*-linux-gnu")]
    name, program = f"libnvinfer.so.{tensorrt.version.major}", tmp_path_factory.mktemp("example") / "detect"
    compile_example(program, next(folder / name for folder in folders if (folder / name).exists()))

    def detect(engine, picture):
        libraries = plugins.write_libraries(read_engine(engine), picture.parent)
        assert libraries
        return rows(subprocess.check_output([program, engine, picture, *libraries]))

    return detect


@pytest.fixture(scope="module")
def cpu_half(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("no g++")
    program = tmp_path_factory.mktemp("example") / "half"
    command = ["g++", "-std=c++17", "-Wall", "-Werror", f"-I{EXAMPLES}", "-xc++", "-", "-o", program]
    subprocess.run(command, input=WITHOUT_TENSORRT, text=True, check=True)
    return program


@pytest.fixture
def on_cpu(cpu_half):
    def detect(engine, picture):
        predictor = trtx.load(engine)
        shape = predictor.manifest.image.min
        command = [cpu_half, picture, str(shape[3]), str(shape[2])]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
            image = np.frombuffer(program.stdout.read(4 * np.prod(shape)), np.float32).reshape(shape)
            (buffer,) = predictor.infer(image).values()
            return rows(program.communicate(buffer.tobytes())[0])

    return detect


@pytest.fixture(params=["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def example(request):
    """The backend to build for, and a function from an engine and a picture to rows of six numbers."""
    return request.param, request.getfixturevalue("on_cpu" if request.param == "cpu" else "on_gpu")


def rows(printed):
    return np.array(printed.split(), float).reshape(-1, 6)


def assert_found(found, expected, pixels, score):
    assert len(found) == len(expected) > 0
    for wanted in expected:  # scores that are nearly equal may change places
        nearest = found[np.abs(found - [*wanted["box"], wanted["score"], wanted["class"]]).sum(1).argmin()]
        assert nearest[:4] == pytest.approx(wanted["box"], abs=pixels)
        assert nearest[4:] == pytest.approx([wanted["score"], wanted["class"]], abs=score)


@pytest.mark.parametrize("name", ["yolov5", "yolov8"])
def test_it_finds_the_references_boxes(name, example, tmp_path):
    (backend, detect), config = example, networks.write(tmp_path, name, "precision: fp32\nbatch: 1:1:2")
    noise = np.random.default_rng(0).integers(0, 256, (61, 96, 3), np.uint8)
    frame = noise.repeat(2, 0).repeat(2, 1)  # which halves with no rounding
    cv2.imwrite(str(tmp_path / "a.ppm"), frame)
    engine = trtx.build(config, tmp_path / "a.engine", backend=backend, layout="tensorrtx")
    expected = trtx.load(trtx.build(config, backend="cpu"), max_objects=1000)(frame).to_json()["detections"]
    assert_found(detect(engine.path, tmp_path / "a.ppm"), expected, pixels=0.05, score=1e-3)


def test_it_finds_upstreams_boxes_with_yolov5n(example, data, tmp_path):
    backend, detect = example
    flags = ["--layout", "tensorrtx", *["--backend", "cpu"] * (backend == "cpu")]
    engine = real_engine(data, tmp_path, "yolov5n", *flags)
    upstream = json.loads((data / "expected/yolov5n.json").read_text())
    assert (upstream["conf"], upstream["iou"]) == (0.25, 0.45)
    for image, expected in upstream["images"].items():
        cv2.imwrite(str(tmp_path / "a.ppm"), cv2.imread(str(data / "images" / image)))
        assert_found(detect(engine, tmp_path / "a.ppm"), expected, pixels=2, score=0.02)
        assert len(trtx.load(engine)(tmp_path / "a.ppm")) == len(expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"P6 # note\n2 1 255\nabc", "cut short"), (b"P6 99999 1 255\n", "16384"), (b"\x89PNG", "not an 8-bit")],
)
def test_a_bad_picture_is_named(content, message, cpu_half, tmp_path):
    (tmp_path / "a.ppm").write_bytes(content)
    done = subprocess.run([cpu_half, tmp_path / "a.ppm", "8", "8"], input="", capture_output=True, text=True)
    assert (done.returncode, message in done.stderr) == (2, True)
