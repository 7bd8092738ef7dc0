"""Compiles a plugin's C++ library with the user's nvcc and TensorRT headers, once."""

import logging
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from trtx.errors import TrtxError
from trtx.formats import files
from trtx.nvidia.cuda import nvcc, nvrtc
from trtx.nvidia.plugins.definition import Definition

log = logging.getLogger(__name__)

HEADERS_REMEDY = (
    "install TensorRT's headers (libnvinfer-headers-dev, or include/ of github.com/NVIDIA/TensorRT at your "
    "version's tag) and, unless the compiler finds them, set TENSORRT_ROOT to the folder that holds include/"
)
_OPTIONS = ("--shared", "-O3", "--std=c++17", "-w", "-Xcompiler=-fPIC,-fvisibility=hidden")


def find_nvcc() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which("nvcc") or shutil.which(str(toolkit / "bin" / "nvcc"))


def options(definition: Definition) -> tuple[str, ...]:
    """Returns nvcc's options for this plugin's library, on any machine."""
    return _OPTIONS + definition.nvcc_options


def library(definition: Definition, tensorrt_major: int, architecture: str) -> Path:
    """Returns the shared library for this TensorRT and GPU (`sm_90`), from the cache or newly compiled."""
    source, program = definition.library_source, find_nvcc()
    # A library's name is a digest of what was compiled, and then one of how.
    what = files.cache_path("plugins", source, tensorrt_major, architecture, suffix="")
    if program is None:  # as in a container that was given the cache and no toolkit
        if cached := list(what.parent.glob(f"{what.name}*.so")):
            return max(cached, key=lambda path: path.stat().st_mtime)
        raise TrtxError(
            f"{definition.name} cannot be compiled without nvcc", "install the CUDA toolkit, or set CUDA_HOME"
        )
    how = files.cache_path("plugins", nvcc.version(program), options(definition), suffix=".so")
    path = what.with_name(f"{what.name}-{how.name}")
    if not path.exists():
        files.write_bytes(path, _compile(program, definition, tensorrt_major, architecture))
    return path


def library_to_load(definition: Definition, tensorrt_major: int, architecture: str) -> Path:
    """Returns the shared library for this process, whose driver must be able to run it."""
    if program := find_nvcc():
        nvcc.check_driver(program)
    return library(definition, tensorrt_major, architecture)


def check(definition: Definition, architecture: str) -> None:
    """Compiles the kernel with NVRTC, as the Python plugin will. That needs no GPU, nvcc or headers."""
    nvrtc.find(architecture).compile(definition.device_source, architecture)


def _compile(program: str, definition: Definition, tensorrt_major: int, architecture: str) -> bytes:
    name, source = definition.name, definition.library_source
    log.info("compiling %s with %s", name, program)
    root = os.environ.get("TENSORRT_ROOT")
    with files.refusing(Path("the temporary folder")), tempfile.TemporaryDirectory() as folder:
        Path(folder, "plugin.cu").write_text(source, encoding="utf-8")
        command = [
            *(program, *options(definition)),
            *(f"--gpu-architecture={architecture}", f"-DTRTX_TENSORRT_MAJOR={tensorrt_major}"),
            *([f"-I{Path(root, 'include').resolve()}"] if root else []),
            *("plugin.cu", "-ldl", "-o", "plugin.so"),
        ]
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", check=False
        )
        if done.returncode == 0:
            return Path(folder, "plugin.so").read_bytes()
    if "NvInferRuntime.h: No such" in done.stderr or "another version of TensorRT" in done.stderr:
        raise TrtxError(
            f"{name} cannot be compiled without TensorRT {tensorrt_major}'s headers", HEADERS_REMEDY
        )
    raise TrtxError(f"{name} does not compile", *done.stderr.strip().splitlines()[:20])
