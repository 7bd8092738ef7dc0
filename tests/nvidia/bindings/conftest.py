"""NVIDIA's real Python bindings for TensorRT 10.3 and 11, and its lean runtimes 10.16 and 11.4.

`bindings` are linked against a library whose few entry points return null. That gives true names, signatures
and plugin base classes, but no builder, engine or registry. `lean` is a real TensorRT without the builder,
whose plugin registry works with no GPU. Nothing in this folder builds or runs an engine.

The wheels come from pip, or from the folder `$TRTX_TEST_WHEELS` on a machine with no network.
"""

import multiprocessing
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

from tests.needs import unavailable

WHEELS = {10: ("tensorrt_cu12_bindings", "10.3.0"), 11: ("tensorrt_cu13_bindings", "11.4.*")}
LEAN_WHEELS = {10: ("tensorrt_lean_cu12", "10.16.*"), 11: ("tensorrt_lean_cu13", "11.4.*")}
LIBRARIES = ("nvinfer", "nvinfer_plugin", "nvonnxparser")
ENTRY_POINTS = (
    "createInferBuilder_INTERNAL",
    "createInferRefitter_INTERNAL",
    "createInferRuntime_INTERNAL",
    "createNvOnnxParser_INTERNAL",
    "createNvOnnxParserRefitter_INTERNAL",
    "getBuilderPluginRegistry",
    "getNvOnnxParserVersion",
    "getPluginRegistry",
    "initLibNvInferPlugins",
)


class Unavailable(Exception):
    pass


@dataclass(frozen=True)
class Bindings:
    major: int
    folder: Path  # holds the package `tensorrt`

    def call(self, function, *arguments):
        """The function's result in a new process, where `tensorrt` is these bindings."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), self.activate) as process:
            return process.submit(function, *arguments).result()

    def activate(self):
        sys.path.insert(0, str(self.folder))
        os.environ["TRTX_TENSORRT"] = "tensorrt"


def command(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    if done.returncode:
        raise Unavailable(f"{' '.join(map(str, words))} failed: {done.stderr[-500:]}")


def extract_wheel(name, version, target):
    folder = os.environ.get("TRTX_TEST_WHEELS")
    with tempfile.TemporaryDirectory() as scratch:
        if not folder:
            folder = scratch
            command(sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, f"{name}=={version}")
        python = "py3" if name.endswith("_libs") else f"cp3{sys.version_info.minor}"
        pattern = f"{name}-{version}-{python}-*.whl"
        path = next(Path(folder).glob(pattern), None)
        if path is None:
            raise Unavailable(f"{folder} has no {pattern}")
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(target)


def unpack_bindings(major, target):
    if not shutil.which("gcc"):
        raise Unavailable("they need gcc")
    extract_wheel(*WHEELS[major], target)
    package = (target / "tensorrt_bindings").rename(target / "tensorrt")
    source = "".join(f"void* {name}(void) {{ return 0; }}\n" for name in ENTRY_POINTS)
    for library in LIBRARIES:  # the bindings look in their own folder first
        path = package / f"lib{library}.so.{major}"
        command("gcc", "-shared", "-fPIC", "-xc", "-", "-o", path, input=source)


def unpack_lean(major, target):
    """Unpack a lean runtime, and give its package and its library the names of the full TensorRT's."""
    name, version = LEAN_WHEELS[major]
    for part in ("libs", "bindings"):
        extract_wheel(f"{name}_{part}", version, target)
    (target / "tensorrt.py").write_text(
        "from tensorrt_lean_bindings import *\nfrom tensorrt_lean_bindings import __version__\n"
    )
    (target / f"libnvinfer.so.{major}").symlink_to(f"tensorrt_lean_libs/libnvinfer_lean.so.{major}")


def installed(request, unpack, name, version):
    """Unpack the wheels once, into pytest's cache, which every worker and later run shares."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        unavailable(f"{name} is tested only on Linux on x86-64")
    label = f"{name}-{version.rstrip('.*')}-{sys.implementation.cache_tag}"
    cache = getattr(request.config, "cache", None)
    folder = cache.mkdir(label) if cache else request.getfixturevalue("tmp_path_factory").mktemp(label)
    try:
        with FileLock(folder / "lock"), tempfile.TemporaryDirectory(dir=folder) as scratch:
            if not (folder / "site").exists():
                unpack(request.param, Path(scratch, "site"))
                Path(scratch, "site").rename(folder / "site")
    except Unavailable as reason:
        unavailable(f"no {name} {version}: {reason}")
    return Bindings(request.param, folder / "site")


@pytest.fixture(scope="session", params=WHEELS, ids="bindings{}".format)
def bindings(request):
    return installed(request, unpack_bindings, *WHEELS[request.param])


@pytest.fixture(scope="session", params=LEAN_WHEELS, ids="lean{}".format)
def lean(request):
    return installed(request, unpack_lean, *LEAN_WHEELS[request.param])
