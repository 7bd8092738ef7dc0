"""`trtx doctor`, on this machine and on broken installs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from trtx.cli import main
from trtx.nvidia import cuda, nvinfer
from trtx.nvidia.plugins import compiler

NAMES = ["trtx", "driver", "GPU", "kernels", "TensorRT", "compiler", "headers", "cache"]


def examined(**environment):
    done = subprocess.run(
        [sys.executable, "-m", "trtx", "doctor", "--json"],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Traceback" in done.stdout + done.stderr) == (0, False), done.stderr
    checks = json.loads(done.stdout)["checks"]
    assert [check["name"] for check in checks] == NAMES
    return {c["name"]: " ".join(["ok" if c["ok"] else "NO", c["found"], *c["remedy"]]) for c in checks}


def test_this_machine(capsys):
    assert main(["doctor"]) == 0
    lines = {line.split()[1]: line for line in capsys.readouterr().out.splitlines() if line[0] != " "}
    assert list(lines) == NAMES
    assert lines["GPU"].startswith("ok" if cuda.device_count() else "NO")
    assert (str(nvinfer.version()) if nvinfer.installed() else "not installed") in lines["TensorRT"]


def test_a_bare_machine_is_told_what_to_install(tmp_path):
    (tmp_path / "file").touch()
    found = examined(PATH=tmp_path, CUDA_HOME=tmp_path, TRTX_CACHE=tmp_path / "file", TRTX_TENSORRT="trt")
    assert found["compiler"].startswith("NO nvcc was not found install the CUDA toolkit")
    assert "libnvinfer-headers-dev" in found["headers"]
    assert "set TRTX_CACHE" in found["cache"]
    assert "TRTX_TENSORRT is trt" in found["TensorRT"]


@pytest.mark.parametrize(
    ("package", "said"),
    [
        ("raise ImportError('libnvinfer.so.10: wrong ELF class')", "wrong ELF class"),
        ("import os; os.kill(os.getpid(), 9)", "it crashes"),
        ("", "__version__"),
    ],
    ids=["library", "crash", "empty"],
)
def test_a_broken_install_is_reported(package, said, tmp_path):
    (tmp_path / "tensorrt.py").write_text(package)
    (tmp_path / "nvcc").touch(0o755)
    found = examined(PYTHONPATH=tmp_path, PATH=tmp_path, TRTX_TENSORRT="tensorrt")
    assert found["TensorRT"].startswith("NO")
    assert said in found["TensorRT"]
    assert "pip install tensorrt" in found["TensorRT"]
    assert "nvcc does not start" in found["compiler"]


@pytest.mark.skipif(not compiler.find_nvcc(), reason="no nvcc")
def test_headers_are_found_where_the_plugins_compiler_looks(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/NvInferVersion.h").write_text(
        "#define NV_TENSORRT_MAJOR 99\n#define NV_TENSORRT_MINOR 1\n"
    )
    assert "TensorRT 99.1" in examined(TENSORRT_ROOT=tmp_path, TRTX_TENSORRT="tensorrt")["headers"]


@pytest.mark.gpu
def test_a_working_gpu_machine(tensorrt):
    found = examined()
    assert [name for name in ("driver", "GPU", "kernels", "TensorRT") if found[name][:2] != "ok"] == [], found
    assert f"0: {tensorrt.driver.gpu}, {tensorrt.driver.architecture}" in found["GPU"]
    assert found["TensorRT"] == f"ok {tensorrt.version}"
    print(*found.values(), sep="\n")
    assert "unset it" in examined(CUDA_VISIBLE_DEVICES="")["GPU"]
