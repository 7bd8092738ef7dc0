"""Chooses what to build for: TensorRT, or the CPU."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass

from trtx.compiler.config import Settings
from trtx.compiler.model import Model
from trtx.errors import TrtxError
from trtx.formats import manifest
from trtx.formats.manifest import Precision
from trtx.nvidia import cuda, nvinfer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backend:
    """What to build for: TensorRT, on a GPU or for named ones, or else the CPU."""

    version: nvinfer.Version | None = None
    driver: cuda.Driver | None = None
    targets: tuple[str, ...] = ()
    device: int = 0

    @staticmethod
    def choose(name: str = "auto", target: str | None = None, device: int = 0) -> Backend:
        targets = (
            tuple(f"sm_{re.sub(r'^sm_?|[.]', '', part.strip().lower())}" for part in target.split(","))
            if target
            else ()
        )
        if name not in ("auto", "tensorrt", "cpu"):
            raise TrtxError(f"no backend is named {name}", "choose from auto, tensorrt, cpu")
        if name == "cpu" and targets:
            raise TrtxError("--target names a GPU, and the backend is cpu", "leave out one of them")
        if targets:
            if not nvinfer.installed() or not nvinfer.version().cross_builds:
                raise TrtxError(
                    "only TensorRT-RTX builds for a named GPU",
                    "leave out --target",
                    nvinfer.rtx_remedy(),
                )
            return Backend(nvinfer.version(), targets=targets)
        if name == "cpu":
            return Backend()
        if cuda.device_count():
            return Backend(nvinfer.version(), cuda.open_driver(device), device=device)
        if name == "tensorrt":
            raise TrtxError(
                "TensorRT needs an NVIDIA GPU to build, and none was found",
                "use --backend cpu",
                nvinfer.rtx_remedy(),
            )
        log.info("no NVIDIA GPU was found, so this is a CPU engine and not a TensorRT one")
        return Backend()

    def precision(self, bound: Model) -> Precision:
        return bound.config.settings.precision or ("fp16" if self.version else "fp32")

    def opt_level(self, settings: Settings) -> int | None:
        if settings.opt_level is None and self.version is not None:
            return self.version.default_opt_level
        return settings.opt_level

    @property
    def architectures(self) -> tuple[str, ...]:
        return (self.driver.architecture,) if self.driver else self.targets

    @property
    def target(self) -> manifest.Target | None:
        if self.version is None:
            return None
        return manifest.Target(
            rtx=self.version.rtx,
            version=self.version.number,
            gpu=self.driver.gpu if self.driver else None,
            capabilities=self.architectures,
        )

    def __str__(self) -> str:
        if self.version is None:
            return "the CPU, in PyTorch"
        return f"{self.driver.gpu if self.driver else ', '.join(self.targets)}, with {self.version}"
