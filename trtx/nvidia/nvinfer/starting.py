"""Starts a Builder or a Runtime once the machine is known to suit it, and turns its log into errors."""

from __future__ import annotations

import logging
import os
from collections import deque
from functools import cache
from typing import Any

from trtx.errors import TrtxError
from trtx.nvidia import cuda
from trtx.nvidia.cuda import machine, nvrtc
from trtx.nvidia.cuda.interrupts import interruptible
from trtx.nvidia.nvinfer import library
from trtx.nvidia.nvinfer.installing import replace_remedy, wheels
from trtx.nvidia.nvinfer.loading import package, trt, version

log = logging.getLogger("trtx.tensorrt")

_errors: deque[str] = deque(maxlen=4)


@cache
def logger() -> trt.ILogger:
    """Returns the one logger, which feeds `logging`. TensorRT keeps the first that it is given."""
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
    """Makes an error with TensorRT's reasons, which it logs while returning None or False."""
    reasons = [f"TensorRT says: {message}" for message in dict.fromkeys(_errors)]
    _errors.clear()
    return TrtxError(cause, *reasons, *hints, place=place)


def forget_errors() -> None:
    """Keeps what a call logged, though it succeeded, from being given as the reason for a later failure."""
    _errors.clear()


def check_driver() -> None:
    """Refuses a TensorRT that was built for a newer CUDA than the driver runs."""
    name, driver = package().__name__, machine.driver_major()
    if driver and (needed := _cuda_beyond(name, driver)):
        raise TrtxError(
            f"{version()} is built for CUDA {needed}, and the driver is for CUDA {driver}",
            f"{machine.driver_upgrade(needed)}, or replace it:",
            *replace_remedy(name),
        )


def _cuda_beyond(name: str, driver: int) -> int | None:
    """Returns the major CUDA that the package needs, if that is known to be newer than the driver's."""
    if built := wheels(name):
        return built[-1] if built[-1] > driver else None
    if version().newest_cuda > driver and (path := library.loaded()):
        return library.cuda_beyond(path, driver)
    return None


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
    if not version().cross_builds:
        _check_gpu()
    _warn_without_nvrtc()
    return _start(trt.Builder)


def create_runtime() -> trt.Runtime:
    _check_gpu()
    return _start(trt.Runtime)
