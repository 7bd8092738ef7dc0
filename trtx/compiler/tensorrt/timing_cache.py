"""TensorRT's timings of its kernels, kept between builds and shared among builds that run at once."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from trtx.errors import TrtxError
from trtx.formats import files
from trtx.nvidia import nvinfer
from trtx.nvidia.nvinfer import trt

log = logging.getLogger(__name__)


def default_path(gpu: str) -> Path:
    return files.cache_path("timings", str(nvinfer.version()), gpu, suffix=".cache")


def attach(config: trt.IBuilderConfig, path: Path) -> trt.ITimingCache:
    """Gives the build the stored timings. The result must outlive the build.

    A rejected file in our own cache folder, as after a driver upgrade, is dropped. The user's never is.
    """
    if files.has_manifest(path):  # on TensorRT 8.6, both begin with the same bytes
        raise TrtxError("is an engine, and not a timing cache", "choose another --timing-cache", place=path)
    cache = _read(config, path)
    if cache is not None and config.set_timing_cache(cache, False):
        # TensorRT 8.6.0 logs "The timing cache will not be used" and means only its graph compiler's part.
        nvinfer.forget_errors()
        return cache
    cause = f"is not a timing cache of {nvinfer.version()} on this GPU"
    error = nvinfer.failure(cause, "delete it, or name another with --timing-cache", place=path)
    if path.parent != default_path("").parent:
        raise error
    log.info("TensorRT rejects the stored kernel timings, so it will measure them afresh")
    with suppress(OSError):  # `store` reports a folder that cannot be written
        path.unlink()
    cache = config.create_timing_cache(b"")
    config.set_timing_cache(cache, False)
    return cache


def store(config: trt.IBuilderConfig, path: Path) -> None:
    """Adds the build's timings to those that other builds have stored meanwhile."""
    cache = config.get_timing_cache()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(path.name + ".lock")):
            if path.exists() and (stored := _read(config, path)) is not None:
                cache.combine(stored, False)
            files.write_bytes(path, bytes(cache.serialize()))
    except (OSError, TrtxError) as error:  # a full or read-only cache must not cost the engine
        log.warning("this build's timings were not kept: %s", error)


def _read(config: trt.IBuilderConfig, path: Path) -> trt.ITimingCache | None:
    stored = path.read_bytes() if path.exists() else b""
    # Taken for an empty cache, a file of another kind would be overwritten.
    foreign = not nvinfer.version().checks_timing_caches and stored[:4] not in (b"", b"ptrt")
    return None if foreign else config.create_timing_cache(stored)
