"""NVRTC, CUDA's run-time compiler, in a version that suits the driver and the GPU.

cuda-bindings loads the newest NVRTC that it finds. torch installs CUDA 13's whatever the driver, and a
CUDA 12 driver cannot load its cubins. So the library is chosen here, and called through ctypes.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from trtx.errors import TrtxError
from trtx.nvidia.cuda import machine
from trtx.nvidia.cuda.interface import COMPILE_OPTIONS

# By major version, newest first: pip's package, and its folder in site-packages.
_WHEELS = {
    13: ("'nvidia-cuda-nvrtc==13.*'", "nvidia/cu13"),
    12: ("nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc"),
}
_FIRST_ARCHITECTURE_OF_13 = 75


class Nvrtc:
    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)
        major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        self._call("Version", ctypes.byref(major), ctypes.byref(minor))
        self._call("GetNumSupportedArchs", ctypes.byref(count))
        numbers = (ctypes.c_int * count.value)()
        self._call("GetSupportedArchs", numbers)
        self.version = (major.value, minor.value)
        self.architectures = {f"sm_{number}" for number in numbers}

    def __str__(self) -> str:
        return "NVRTC {}.{}".format(*self.version)

    def compile(self, source: str, architecture: str) -> bytes:
        """Returns a cubin. It needs no GPU."""
        # Unlike nvcc, NVRTC takes a generic lambda inside a kernel for host code unless it is told.
        own = (f"--gpu-architecture={architecture}", "--device-as-default-execution-space")
        options = [option.encode() for option in (*own, *COMPILE_OPTIONS)]
        program, array = ctypes.c_void_p(), (ctypes.c_char_p * len(options))(*options)
        self._call("CreateProgram", ctypes.byref(program), source.encode(), b"trtx.cu", 0, None, None)
        try:
            if self._library.nvrtcCompileProgram(program, len(options), array):
                log = self._read("ProgramLog", program).decode(errors="replace")
                raise TrtxError("a CUDA kernel does not compile", *log.rstrip("\0\n").splitlines())
            return self._read("CUBIN", program)
        finally:
            self._library.nvrtcDestroyProgram(ctypes.byref(program))

    def _read(self, part: str, program: ctypes.c_void_p) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"Get{part}Size", program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self._call(f"Get{part}", program, buffer)
        return buffer.raw

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"nvrtc{name}")(*arguments):
            raise TrtxError(f"nvrtc{name} failed with status {status}", "reinstall NVRTC")


def find(architecture: str | None = None) -> Nvrtc:
    """The newest NVRTC whose cubins the driver loads and that knows this GPU (`sm_90`), if one is named."""
    driver = machine.driver_major()
    majors = [major for major in _WHEELS if driver is None or major <= driver]
    if not majors:
        raise TrtxError(f"the driver is for CUDA {driver}, and trtx needs 12", machine.driver_upgrade(12))
    unsuited = []
    for major in majors:
        for compiler in _installed(major):
            if architecture is None or architecture.rstrip("af") in compiler.architectures:
                return compiler
            unsuited.append(str(compiler))
    old_gpu = architecture is not None and int(architecture[3:].rstrip("af")) < _FIRST_ARCHITECTURE_OF_13
    major = 12 if old_gpu else majors[0]
    if unsuited:
        cause = f"{unsuited[0]} cannot compile for {architecture}"
    elif driver:
        cause = f"no NVRTC was found that suits the driver, which is for CUDA {driver}"
    else:
        cause = "NVRTC was not found"
    if machine.is_jetson():
        raise TrtxError(cause, "install JetPack's CUDA: sudo apt install nvidia-jetpack")
    raise TrtxError(cause, f"pip install --upgrade {_WHEELS[major][0]}")


def _installed(major: int) -> Iterator[Nvrtc]:
    """Loads each copy in turn: pip's, conda's, the CUDA toolkit's, the loader's, and then any other."""
    windows = sys.platform == "win32"
    name = f"nvrtc64_{major}0_0.dll" if windows else f"libnvrtc.so.{major}"
    roots = [Path(folder, _WHEELS[major][1]) for folder in sys.path]
    roots += [Path(sys.prefix, "Library" if windows else "")]
    roots += [Path(os.environ[key]) for key in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(key)]
    roots += [Path("/usr/local/cuda"), *sorted(Path("/usr/local").glob(f"cuda-{major}*"), reverse=True)]
    folders = ("bin", "bin/x64", "bin/x86_64") if windows else ("lib", "lib64")
    paths = (root / folder / name for root in roots for folder in folders)
    for path in (*(str(path.absolute()) for path in paths if os.access(path, os.R_OK)), name):
        with suppress(OSError):
            yield _load(path)
    with suppress(ImportError, RuntimeError):  # NVIDIA's search knows more places, but takes no version
        from cuda.pathfinder import load_nvidia_dynamic_lib

        found = _load(load_nvidia_dynamic_lib("nvrtc").abs_path)
        if found.version[0] == major:
            yield found


@cache
def _load(path: str) -> Nvrtc:
    # NVRTC opens its builtins by name, and not every build of it looks in its own folder.
    if Path(path).is_absolute():
        for builtins in Path(path).parent.glob("*nvrtc-builtins*"):
            if builtins.suffix not in (".a", ".lib") and ".alt" not in builtins.name:
                ctypes.CDLL(str(builtins))
    return Nvrtc(path)
