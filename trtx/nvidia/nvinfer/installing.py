"""Which TensorRT is installed, and how to install one that suits the machine."""

import importlib.util
import os
from pathlib import Path

from trtx.errors import TrtxError, suggest
from trtx.nvidia.cuda import machine

PACKAGES = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}


def installed() -> str | None:
    """Names the package to use: `$TRTX_TENSORRT` (tensorrt or rtx) if set, else the first installed."""
    chosen = os.environ.get("TRTX_TENSORRT", "").lower()
    if chosen and chosen not in PACKAGES:
        raise TrtxError(f"TRTX_TENSORRT is {chosen}", suggest(chosen, PACKAGES))
    candidates = [PACKAGES[chosen]] if chosen else PACKAGES.values()
    return next((name for name in candidates if importlib.util.find_spec(name)), None)


def install_remedy(package: str = "tensorrt") -> str:
    """Says how to get the build of this package that suits the machine."""
    if machine.is_jetson():
        return (
            "use the TensorRT of JetPack 6 or later: sudo apt install nvidia-jetpack, and make the virtual "
            "environment with /usr/bin/python3 -m venv --system-site-packages"
        )
    major = machine.driver_major()
    return f"pip install {package.replace('_', '-')}{f'-cu{major}' if major in (12, 13) else ''}"


def rtx_remedy() -> str:
    """Says how to build for a GPU that the machine lacks. Jetson has no way, and gets an empty hint."""
    if machine.is_jetson():
        return ""
    return "or pip install tensorrt-rtx (beside TensorRT, set TRTX_TENSORRT=rtx), and use --target sm_89"


def wheels(package: str) -> list[int]:
    """Lists the major CUDA of each of pip's builds of a package. They share files, so the last counts."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return []
    found = Path(spec.origin).parents[1].glob(f"{package}_cu[0-9][0-9]_libs-*.dist-info")
    in_order = sorted(found, key=lambda path: path.stat().st_mtime)
    return [int(path.name.removeprefix(f"{package}_cu")[:2]) for path in in_order]


def replace_remedy(package: str) -> tuple[str, ...]:
    """Says how to replace an installed package. Uninstalling it alone would leave its libraries in use."""
    name = package.replace("_", "-")
    parts = [f"{name}-cu{major}{part}" for major in wheels(package) for part in ("", "-libs", "-bindings")]
    if not parts:
        return (install_remedy(package),)
    return f"pip uninstall -y {name} {' '.join(parts)}", f"then {install_remedy(package)}"
