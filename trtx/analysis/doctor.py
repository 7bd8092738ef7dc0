"""What this machine has of all that trtx can use, and what to install for the rest."""

import ctypes
import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trtx.errors import TrtxError
from trtx.formats import files
from trtx.nvidia import cuda, nvinfer
from trtx.nvidia.cuda import machine, nvcc, nvrtc
from trtx.nvidia.plugins import compiler

TIMEOUT = 120  # seconds for each program that is run
_NO_PLUGIN = "only C++ plugins need it: --decode layers builds YOLO without"
_LOAD_TENSORRT = """
import json, sys
from dataclasses import astuple
from trtx import TrtxError
from trtx.nvidia import cuda, nvinfer
try:
    version = nvinfer.version()
    nvinfer.check_driver()
    if cuda.device_count():
        nvinfer.create_runtime()
except TrtxError as error:
    print(json.dumps({"error": [error.cause, *error.hints]}))
except Exception as error:
    sys.exit(str(nvinfer.failure(repr(error))))
else:
    print(json.dumps({"version": astuple(version)}))
"""


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    found: str
    remedy: tuple[str, ...] = ()


def findings(release: str) -> Iterator[Finding]:
    """Runs each check in turn. `release` is trtx's own version."""
    this = _Machine()
    checks: dict[str, Callable[[], str]] = {
        "trtx": lambda: f"{release}, on {this.python()}",
        "driver": this.driver,
        "GPU": this.gpus,
        "kernels": this.kernels,
        "TensorRT": this.tensorrt,
        "compiler": this.nvcc,
        "headers": this.headers,
        "cache": this.cache,
    }
    for name, check in checks.items():
        try:
            yield Finding(name, True, check())
        except TrtxError as error:
            yield Finding(name, False, str(TrtxError(error.cause, place=error.place)), error.hints)
        except Exception as error:  # a broken install can raise anything, and the other checks still count
            yield Finding(name, False, f"cannot be checked: {error!r}", ("reinstall it",))


class _Machine:
    """Each check describes what it found, or raises a TrtxError. Some use what earlier ones learned."""

    def __init__(self) -> None:
        self.version: nvinfer.Version | None = None

    @cached_property
    def library(self) -> ctypes.CDLL:
        library = machine.libcuda()
        assert library is not None
        return library

    def python(self) -> str:
        system = f"{platform.system()} {platform.machine()}{', Jetson' if machine.is_jetson() else ''}"
        return f"Python {platform.python_version()}, {system}"

    def driver(self) -> str:
        found = machine.driver_version()
        if machine.libcuda() is None:
            raise TrtxError("not found", _driver_remedy())
        if found is None:
            stubs = "take CUDA's stubs folder off LD_LIBRARY_PATH"
            raise TrtxError("libcuda is a stub", stubs, _driver_remedy())
        return "for CUDA up to {}.{}".format(*found)

    def gpus(self) -> str:
        if machine.driver_version() is None:
            raise TrtxError("none can be seen without the driver")
        if not cuda.device_count():
            hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
            raise TrtxError(
                f"none: CUDA starts with status {self.library.cuInit(0)}",
                "" if hidden is None else f"CUDA_VISIBLE_DEVICES is {hidden!r}; unset it to see every GPU",
                "check `nvidia-smi`, and restart the machine if the driver has just been upgraded",
            )
        return "; ".join(map(self._gpu, range(cuda.device_count())))

    def _gpu(self, index: int) -> str:
        device, major, minor, size = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
        name = ctypes.create_string_buffer(256)
        self.library.cuDeviceGet(ctypes.byref(device), index)
        self.library.cuDeviceGetName(name, len(name), device)
        self.library.cuDeviceTotalMem_v2(ctypes.byref(size), device)
        for part, attribute in ((major, 75), (minor, 76)):  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
            self.library.cuDeviceGetAttribute(ctypes.byref(part), attribute, device)
        return f"{index}: {name.value.decode()}, sm_{major.value}{minor.value}, {size.value / 2**30:.0f} GiB"

    def kernels(self) -> str:
        """Compiles one kernel, since the letterbox and NMS are compiled at run time."""
        source = 'extern "C" __global__ void nothing() {}'
        if not cuda.device_count():
            found = nvrtc.find("sm_80")
            found.compile(source, "sm_80")
            return f"compile, with {found}"
        driver = cuda.open_driver()
        with driver.current():
            name = driver.compiler()
            driver.load(driver.compile(source, driver.architecture), "nothing")
        return f"compile and load, with {name} and {driver.name}"

    def tensorrt(self) -> str:
        package = nvinfer.installed()
        if package is None:
            raise TrtxError("not installed", nvinfer.install_remedy())
        # In a process of its own, since one that does not suit the driver can crash.
        search = f"import sys; sys.path[:] = {sys.path!r}"
        printed = _run([sys.executable, "-c", search + _LOAD_TENSORRT], *nvinfer.replace_remedy(package))
        answer = json.loads(printed.splitlines()[-1])
        if "error" in answer:
            raise TrtxError(*answer["error"])
        self.version = nvinfer.Version(*answer["version"])
        return str(self.version)

    def nvcc(self) -> str:
        path = compiler.find_nvcc()
        if path is None:
            raise TrtxError("nvcc was not found", "install the CUDA toolkit, or set CUDA_HOME", _NO_PLUGIN)
        _preprocess("", "install a g++ that this CUDA toolkit supports, or reinstall the toolkit")
        try:
            nvcc.check_driver(path)
        except TrtxError as error:
            raise TrtxError(error.cause, *error.hints, _NO_PLUGIN) from error
        return f"nvcc {nvcc.version(path)}, at {path}"

    def headers(self) -> str:
        if self.version and not self.version.plugins:
            return "not needed: TensorRT-RTX has no plugins"
        if compiler.find_nvcc() is None:
            raise TrtxError("cannot be looked for without nvcc", compiler.HEADERS_REMEDY)
        source = "#include <NvInferVersion.h>\nNV_TENSORRT_MAJOR NV_TENSORRT_MINOR\n"
        major, minor = _preprocess(source, compiler.HEADERS_REMEDY, _NO_PLUGIN).split()[-2:]
        if self.version and major != str(self.version.plugin_abi):
            raise TrtxError(f"are TensorRT {major}.{minor}'s, not {self.version}'s", compiler.HEADERS_REMEDY)
        return f"of TensorRT {major}.{minor}"

    def cache(self) -> str:
        path = files.cache_path("kernels", suffix="")
        try:
            files.check_writable(path)
        except TrtxError as error:
            raise TrtxError(error.cause, "set TRTX_CACHE to a writable folder") from error
        return str(path.parents[1])


def _driver_remedy() -> str:
    if machine.is_jetson():
        return "install JetPack 6 or later, and in Docker add --runtime nvidia"
    return "install NVIDIA's driver, and in Docker add --gpus all; until then, trtx runs on the CPU"


def _preprocess(source: str, *remedy: str) -> str:
    """Runs nvcc's preprocessor, with the search path that a plugin is compiled with."""
    root = os.environ.get("TENSORRT_ROOT")
    includes = [f"-I{Path(root, 'include').resolve()}"] if root else []
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "check.cu")).write_text(source, encoding="utf-8")
        text = _run([str(compiler.find_nvcc()), "-E", "-w", *includes, str(path)], *remedy)
    return re.sub(r"(?m)^#.*", "", text)


def _run(command: list[str], *remedy: str) -> str:
    """Runs a program and returns what it prints. Its failure is an error that quotes its last words."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=TIMEOUT, check=False
        )
    except OSError as error:
        raise TrtxError(f"{name} does not start: {error.strerror}", *remedy) from error
    except subprocess.TimeoutExpired as error:
        raise TrtxError(f"{name} gave no answer in {TIMEOUT} s", *remedy) from error
    if done.returncode < 0:
        raise TrtxError(f"it crashes: {signal.strsignal(-done.returncode)}", *remedy)
    if done.returncode:
        missing = re.search(r"(\S+): No such file", done.stderr)
        words = " ".join(done.stderr.split())[-300:] or f"{name} exits with {done.returncode}"
        raise TrtxError(f"{missing[1]} was not found" if missing else words, *remedy)
    return done.stdout
