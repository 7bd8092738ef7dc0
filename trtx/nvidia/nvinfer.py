"""TensorRT's Python package, and everything that differs among 8.6, 10, 11 and TensorRT-RTX.

Importing this module needs no TensorRT: `trt` loads it on first use.
"""

from __future__ import annotations

import importlib
import importlib.util
import logging
import os
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from trtx.errors import TrtxError, suggest
from trtx.nvidia import cuda
from trtx.nvidia.cuda import machine, nvrtc
from trtx.nvidia.cuda.interrupts import interruptible

log = logging.getLogger("trtx.tensorrt")

PACKAGES = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}


@dataclass(frozen=True)
class Version:
    rtx: bool
    number: str

    @property
    def major(self) -> int:
        return int(self.number.split(".")[0])

    @property
    def minor(self) -> int:
        return int(self.number.split(".")[1])

    @property
    def eight(self) -> bool:
        return not self.rtx and self.major < 10

    @property
    def strongly_typed(self) -> bool:
        """Whether the tensors' types say what runs in FP16. Otherwise a flag allows it, layer by layer."""
        return self.rtx or self.major >= 11

    @property
    def plugins(self) -> bool:
        return not self.rtx

    @property
    def python_plugins(self) -> bool:
        return self.plugins and not self.eight

    def __str__(self) -> str:
        return f"{'TensorRT-RTX' if self.rtx else 'TensorRT'} {self.number}"


def installed() -> str | None:
    """The package to use: `$TRTX_TENSORRT` (tensorrt or rtx) if set, else the first that is installed."""
    chosen = os.environ.get("TRTX_TENSORRT", "").lower()
    if chosen and chosen not in PACKAGES:
        raise TrtxError(f"TRTX_TENSORRT is {chosen}", suggest(chosen, PACKAGES))
    candidates = [PACKAGES[chosen]] if chosen else PACKAGES.values()
    return next((name for name in candidates if importlib.util.find_spec(name)), None)


def install_remedy(package: str = "tensorrt") -> str:
    """How to get the build of this package that suits the machine."""
    if machine.is_jetson():
        return (
            "use the TensorRT of JetPack 6 or later: sudo apt install nvidia-jetpack, and make the virtual "
            "environment with /usr/bin/python3 -m venv --system-site-packages"
        )
    major = machine.driver_major()
    return f"pip install {package.replace('_', '-')}{f'-cu{major}' if major in (12, 13) else ''}"


def rtx_remedy() -> str:
    """How to build for a GPU that the machine lacks. Jetson has no way, and gets an empty hint."""
    if machine.is_jetson():
        return ""
    return "or pip install tensorrt-rtx (beside TensorRT, set TRTX_TENSORRT=rtx), and use --target sm_89"


@cache
def _package() -> ModuleType:
    name = installed()
    if name is None:
        on_cpu = "to stay on the CPU, build with --backend cpu"
        raise TrtxError("TensorRT is not installed", on_cpu, install_remedy())
    try:
        package = importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise TrtxError(f"{name} is installed but does not load: {error}", *replace_remedy(name)) from error
    found = Version(name != "tensorrt", package.__version__)
    if not found.rtx and (found.major, found.minor) < (8, 6):
        raise TrtxError(f"{found} is too old; trtx needs 8.6 or later", *replace_remedy(name))
    return package


class _Lazy:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(_package(), name)


if TYPE_CHECKING:
    import tensorrt as trt
else:
    trt = _Lazy()

_any: Any = trt  # for names that only some versions have


@cache
def version() -> Version:
    return Version(_package().__name__ != "tensorrt", _package().__version__)


_errors: deque[str] = deque(maxlen=4)


@cache
def logger() -> trt.ILogger:
    """TensorRT keeps the first logger that it is given, so there is one. It feeds `logging`."""
    severity = trt.ILogger.Severity
    levels = {severity.WARNING: logging.DEBUG, severity.INFO: logging.DEBUG, severity.VERBOSE: 5}

    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)

        def log(self, severity: trt.ILogger.Severity, msg: str) -> None:
            if severity not in levels:
                _errors.append(msg.strip())
            log.log(levels.get(severity, logging.DEBUG), "%s", msg)

    return Logger()


def failure(cause: str, *hints: str, place: object = None) -> TrtxError:
    """An error with TensorRT's reasons, which it logs while returning None or False."""
    reasons = [f"TensorRT says: {message}" for message in dict.fromkeys(_errors)]
    _errors.clear()
    return TrtxError(cause, *reasons, *hints, place=place)


def _wheels(package: str) -> list[int]:
    """The CUDA major version of each of pip's builds of a package. They share files, so the last counts."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return []
    found = Path(spec.origin).parents[1].glob(f"{package}_cu[0-9][0-9]_libs-*.dist-info")
    in_order = sorted(found, key=lambda path: path.stat().st_mtime)
    return [int(path.name.removeprefix(f"{package}_cu")[:2]) for path in in_order]


def replace_remedy(package: str) -> tuple[str, ...]:
    """How to replace an installed package. Uninstalling it alone would leave its libraries in use."""
    name = package.replace("_", "-")
    parts = [f"{name}-cu{major}{part}" for major in _wheels(package) for part in ("", "-libs", "-bindings")]
    if not parts:
        return (install_remedy(package),)
    return f"pip uninstall -y {name} {' '.join(parts)}", f"then {install_remedy(package)}"


def check_driver() -> None:
    """Refuses a TensorRT from pip that was built for a newer CUDA than the driver runs."""
    name, driver = _package().__name__, machine.driver_major()
    if driver and (wheels := _wheels(name)) and wheels[-1] > driver:
        raise TrtxError(
            f"{version()} is built for CUDA {wheels[-1]}, and the driver is for CUDA {driver}",
            f"{machine.driver_upgrade(wheels[-1])}, or replace it:",
            *replace_remedy(name),
        )


def _check_gpu() -> None:
    """Without a usable driver, TensorRT crashes the process as it starts."""
    if not cuda.device_count():
        raise TrtxError(
            f"{version()} cannot start without an NVIDIA GPU, and none was found",
            "`trtx doctor` says what is missing",
        )
    check_driver()


@cache
def _warn_without_nvrtc() -> None:
    """An engine for another program needs no NVRTC, so its absence does not stop a build."""
    if cuda.device_count() and os.environ.get("TRTX_CUDA_DRIVER", "").lower() != "pycuda":
        try:
            nvrtc.find()
        except TrtxError as error:
            log.warning("trtx can build here, but cannot run an engine on images: %s", error)


def _start(kind: Any) -> Any:
    _errors.clear()
    try:
        return interruptible(lambda: kind(logger()))
    except TypeError as error:  # how the bindings report a null object
        raise failure(f"{version()} cannot start", "check that the NVIDIA driver suits it") from error


def create_builder() -> trt.Builder:
    if not version().rtx:  # which can build with no GPU
        _check_gpu()
    _warn_without_nvrtc()
    return _start(trt.Builder)


def create_runtime() -> trt.Runtime:
    _check_gpu()
    return _start(trt.Runtime)


def create_network(builder: trt.Builder) -> trt.INetworkDefinition:
    flags = _any.NetworkDefinitionCreationFlag
    if version().strongly_typed:
        return builder.create_network(1 << int(flags.STRONGLY_TYPED))
    return builder.create_network(1 << int(flags.EXPLICIT_BATCH) if version().eight else 0)


def configure(config: Any, *, half: bool, integers: bool, pinned: bool) -> None:
    """`pinned` says that some layers of a reduced-precision network have a precision of their own."""
    config.clear_flag(trt.BuilderFlag.TF32)  # it would put FP32 engines 8e-4 off PyTorch
    if not version().strongly_typed:
        for flag, wanted in (("FP16", half), ("INT8", integers), ("OBEY_PRECISION_CONSTRAINTS", pinned)):
            if wanted:
                config.set_flag(getattr(trt.BuilderFlag, flag))
    if version().eight:
        # cuBLAS and cuDNN cost a gigabyte of GPU memory, and later versions do without them too.
        config.set_tactic_sources(1 << int(_any.TacticSource.EDGE_MASK_CONVOLUTIONS))
        config.set_preview_feature(_any.PreviewFeature.PROFILE_SHARING_0806, True)


def pin(layer: Any, dtype: trt.DataType) -> None:
    layer.precision = dtype
    if dtype == trt.DataType.FLOAT:  # a result that FP16 cannot hold must not be narrowed on its way out
        layer.set_output_type(0, dtype)


def set_type(tensor: Any, dtype: trt.DataType) -> None:
    """An output's type, which a strongly typed network has already."""
    if not version().strongly_typed:
        tensor.dtype = dtype


def set_targets(config: Any, targets: Sequence[str]) -> None:
    """TensorRT-RTX builds for GPUs that the machine need not have."""
    members = _any.ComputeCapability.__members__
    known = {f"sm_{name[2:]}": value for name, value in members.items() if re.fullmatch(r"SM\d+", name)}
    config.num_compute_capabilities = len(targets)
    for index, target in enumerate(targets):
        if target not in known:
            raise TrtxError(f"{version()} cannot build for {target}", f"choose from {', '.join(known)}")
        config.set_compute_capability(known[target], index)


def plugin_creator(name: str, plugin_version: str) -> Any:
    registry: Any = _any.get_plugin_registry()
    find = registry.get_plugin_creator if version().eight else registry.get_creator
    return find(name, plugin_version, "")


def add_plugin(network: Any, creator: Any, inputs: Sequence[trt.ITensor], fields: Any) -> tuple[Any, Any]:
    """The new layer, and the plugin, which must outlive the build."""
    if version().python_plugins and isinstance(creator, _any.IPluginCreatorV3One):
        # Through the base class, which keeps a reference: 10.3 frees a plugin twice if Python collects it.
        create = _any.IPluginCreatorV3One.create_plugin
        plugin = create(creator, creator.name, fields, _any.TensorRTPhase.BUILD)
        return plugin and network.add_plugin_v3(list(inputs), [], plugin), plugin
    plugin = creator.create_plugin(creator.name, fields)
    return plugin and network.add_plugin_v2(list(inputs), plugin), plugin


def scratch_size(engine: Any) -> int:
    """Bytes of device memory that a context needs while it runs."""
    return (
        engine.device_memory_size_v2
        if hasattr(engine, "device_memory_size_v2")
        else engine.device_memory_size
    )


def create_context(engine: Any, scratch: int) -> trt.IExecutionContext | None:
    """A context that works in `scratch`, which contexts that never run at once may share."""
    if version().eight:
        context = engine.create_execution_context_without_device_memory()
    else:
        context = engine.create_execution_context(_any.ExecutionContextAllocationStrategy.USER_MANAGED)
    if hasattr(context, "set_device_memory"):
        context.set_device_memory(scratch, scratch_size(engine))
    elif context is not None:
        context.device_memory = scratch
    return context
