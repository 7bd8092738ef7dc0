"""examples/detect.cpp: run on a GPU; elsewhere compiled, and run as far as it gets without TensorRT."""

import json
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks import cpp
from tests.engines import real_engine
from tests.headers import ROOTS, needs_headers
from trtx.nvidia.plugins import compiler


@needs_headers
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
@pytest.mark.parametrize("root", ROOTS)
def test_cmake_builds_it_and_bad_input_is_named(root, tmp_path):
    # TensorRT's library is left out: every run below ends before the first call to it.
    unlinked = [
        "-DTENSORRT_LIBRARY:STRING=m",
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--defsym=createInferRuntime_INTERNAL=0",
    ]
    strict = ["-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror", f"-DCMAKE_PREFIX_PATH={root}"]
    subprocess.run(["cmake", "-S", cpp.EXAMPLES, "-B", tmp_path, *unlinked, *strict], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    whole = b"P6 # note\n1 1 255\nabc"
    for content, words, message in (
        (whole[:-1], "a.ppm a.ppm 0.25 0.45", "a.ppm is cut short"),
        (b"P6 99999 1 255\n", "a.ppm a.ppm 0.25 0.45", "16384"),
        (b"\x89PNG", "a.ppm a.ppm 0.25 0.45", "not an 8-bit"),
        (whole, "a.ppm a.ppm 0,25 0.45", "from 0 to 1, not 0,25"),
        (whole, "absent a.ppm 0.25 0.45", "absent cannot be read"),
        (whole, ". a.ppm 0.25 0.45", ". cannot be read"),
        (whole, "a.ppm a.ppm 0.25 0.45 ./absent.so", "absent.so"),
        (whole, "a.ppm a.ppm", "usage"),
    ):
        Path(tmp_path, "a.ppm").write_bytes(content)
        done = subprocess.run(["./detect", *words.split()], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.gpu
def test_it_finds_upstreams_boxes_and_refuses_a_frame_out_of_range(tensorrt, data, tmp_path):
    if tensorrt.version.rtx or not compiler.find_nvcc():
        pytest.skip("the example needs TensorRT and nvcc")
    cpp.program()  # before the build, which takes far longer
    flags = ["--layout", "end2end", "--plugin", "cpp", "--set", "tuning.fuse=always"]
    engine, picture = real_engine(data, tmp_path, "yolov5n", *flags), tmp_path / "a.ppm"
    upstream = json.loads((data / "expected/yolov5n.json").read_text())
    assert (upstream["conf"], upstream["iou"]) == (0.25, 0.45)
    for image, expected in upstream["images"].items():
        cv2.imwrite(str(picture), cv2.imread(str(data / "images" / image)))
        done = cpp.detect(engine, picture)
        assert done.returncode == 0, done.stderr
        found, told = np.array(done.stdout.split(), float).reshape(-1, 6), f"{image}\n{done.stdout}{expected}"
        assert len(found) == len(expected) > 0, told
        for wanted in expected:  # scores that are nearly equal may change places
            nearest = found[
                np.abs(found - [*wanted["box"], wanted["score"], wanted["class"]]).sum(1).argmin()
            ]
            assert nearest[:4] == pytest.approx(wanted["box"], abs=2), told
            assert nearest[4:] == pytest.approx([wanted["score"], wanted["class"]], abs=0.02), told

    cv2.imwrite(str(picture), np.zeros((8, 3841, 3), np.uint8))
    done = cpp.detect(engine, picture)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert "8x3841 (height x width), and the engine takes from 1x1 to 2160x3840" in done.stderr
