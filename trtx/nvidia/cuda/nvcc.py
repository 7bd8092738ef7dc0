"""The version of an nvcc, and whether the driver can run what it compiles."""

import re
import subprocess
from functools import cache

from trtx.errors import TrtxError
from trtx.nvidia.cuda import machine

_REINSTALL = "reinstall the CUDA toolkit"


@cache
def version(path: str) -> str:
    """Returns the full version, as in 12.6.68."""
    try:
        done = subprocess.run(
            [path, "--version"], capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise TrtxError(f"nvcc does not start: {error.strerror}", _REINSTALL) from error
    found = re.search(r"release [\d.]+, V([\d.]+)", done.stdout)
    if found is None:
        raise TrtxError(f"{path} does not give its version", *done.stderr.splitlines()[-2:], _REINSTALL)
    return found[1]


def check_driver(path: str) -> None:
    """Refuses an nvcc whose kernels this machine's driver cannot load."""
    driver, major = machine.driver_major(), int(version(path).split(".")[0])
    if driver and major > driver:
        raise TrtxError(
            f"nvcc {version(path)}, at {path}, is newer than the driver, which is for CUDA {driver}",
            f"put the nvcc of CUDA {driver} first on the PATH, or {machine.driver_upgrade(major)}",
        )
