"""Imports TensorRT's Python package when it is first used."""

import importlib
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from trtx.errors import TrtxError
from trtx.nvidia.nvinfer.installing import install_remedy, installed, replace_remedy
from trtx.nvidia.nvinfer.versions import Version


@cache
def package() -> ModuleType:
    name = installed()
    if name is None:
        on_cpu = "to stay on the CPU, build with --backend cpu"
        raise TrtxError("TensorRT is not installed", on_cpu, install_remedy())
    try:
        module = importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise TrtxError(f"{name} is installed but does not load: {error}", *replace_remedy(name)) from error
    found = Version(name != "tensorrt", module.__version__)
    if not found.supported:
        raise TrtxError(f"{found} is too old; trtx needs 8.6 or later", *replace_remedy(name))
    return module


class _Lazy:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(package(), name)


if TYPE_CHECKING:
    import tensorrt as trt
else:
    trt = _Lazy()


@cache
def version() -> Version:
    return Version(package().__name__ != "tensorrt", package().__version__)
