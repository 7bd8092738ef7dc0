"""mypy against stubs of the real bindings, which reaches the lines that test_calls.py does not run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import trtx

PACKAGE = Path(trtx.__file__).parent
# Stubs lack the bindings' conversions, such as tuple to Dims, so argument types are left to test_calls.py.
CODES = ("attr-defined", "call-arg", "name-defined", "syntax")
MISTAKES = """
from trtx.nvidia.nvinfer import trt
def mistaken(config: trt.IBuilderConfig) -> None:
    config.max_workspace_size = 1
    config.set_flag(trt.BuilderFlag.STRICT_TYPES)
    config.set_timing_cache()
"""


def write_stubs(bindings, folder):
    command = [sys.executable, "-m", "pybind11_stubgen", "tensorrt", "--ignore-all-errors", "-o", folder]
    environment = os.environ | {"PYTHONPATH": str(bindings.folder)}
    subprocess.run(command, env=environment, check=True, capture_output=True)
    path = folder / "tensorrt/tensorrt.pyi"
    # C++ allows a parameter named `in`, and a required one after an optional one.
    text = re.sub(r"(?<=, )in:", "inputs:", path.read_text())
    path.write_text(re.sub(r"(= None, channel_axis: [\w.]+)", r"\1 = ...", text))


def test_only_planted_names_are_unknown(bindings, tmp_path):
    write_stubs(bindings, tmp_path)
    (tmp_path / "planted.py").write_text(MISTAKES)
    sources = [path for path in PACKAGE.rglob("*.py") if re.search(r"\btrt\b", path.read_text())]
    options = ["--config-file=", "--follow-imports=skip", "--ignore-missing-imports", "--no-site-packages"]
    command = [sys.executable, "-m", "mypy", *options, "planted.py", *sources]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    errors = [line for line in report.splitlines() if line.endswith(tuple(f"[{code}]" for code in CODES))]
    ours = [line for line in errors if not line.startswith("tensorrt/")]
    assert [line.partition(": ")[0] for line in ours] == ["planted.py:4", "planted.py:5", "planted.py:6"], (
        report
    )
