"""What the exports for Triton and DeepStream share: an engine's files, and the checks that it can leave."""

import re
from collections.abc import Mapping
from pathlib import Path

from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.manifest import Engine, Manifest
from trtx.nvidia import nvinfer, plugins
from trtx.nvidia.plugins import compiler


def model_name(engine: Engine, name: str | None) -> str:
    """Returns the name that was given, or else one like the engine's, which is safe in a path or a config."""
    if name is None:
        stem = engine.path.stem if engine.path else engine.manifest.model
        name = re.sub(r"[^\w.-]+", "_", stem, flags=re.ASCII).strip("_.-") or "model"
    if not re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII):
        raise TrtxError(f"{name!r} cannot name a model", "use up to 128 letters, digits, _ . and -")
    return name


def described(manifest: Manifest) -> bytes:
    """Returns the manifest to put beside an exported plan, which needs no table of layers."""
    return manifest.model_copy(update={"layers": ()}).model_dump_json(indent=1).encode()


def check_loadable(engine: Engine, server: str, flags: str, obstacles: Mapping[str, str]) -> None:
    """Names every obstacle at once, since each rebuild takes minutes.

    `flags` build an engine that suits the server. `obstacles` are its own, each with its remedy.
    """
    manifest = engine.manifest
    target = manifest.tensorrt
    if target is None or not nvinfer.Version(target.rtx, target.version).triton:
        raise TrtxError(
            f"is a {'TensorRT-RTX' if target else 'CPU'} engine, which {server} cannot load",
            f"rebuild it on the server's GPU, with the TensorRT that your {server} release has:",
            f"trtx build CONFIG --backend tensorrt {flags}",
            ""
            if manifest.end2end
            else "for YOLO add --decode layers, unless you have nvcc and TensorRT's headers for its plugin",
            place=engine.path,
        )
    in_python = {plugin.name for plugin in manifest.plugins if plugin.kind == "python"}
    avoiding = sorted(plugins.flag_to_avoid(name) or "" for name in in_python)
    needs_cpp = bool(in_python) and (not all(avoiding) or manifest.end2end is not None)
    if in_python:  # as a rule, because there were no headers to compile it with
        obstacles = {
            "it holds a Python plugin": "--plugin cpp" if needs_cpp else " ".join(avoiding),
            **obstacles,
        }
    if obstacles:
        raise TrtxError(
            f"cannot be served by {server}: {', and '.join(obstacles)}",
            f"for --plugin cpp, {compiler.HEADERS_REMEDY}" if needs_cpp else "",
            f"rebuild it with {' '.join(obstacles.values())}",
            place=engine.path,
        )


def check_ours(config: Path, header: bytes) -> None:
    """Refuses a folder that holds anything but an earlier export, whose config starts with `header`."""
    if files.is_file(config):
        with files.reading(config) as file:
            foreign = file.read(len(header)) != header
    else:  # Triton can do without a config
        foreign = any(files.is_file(path) for path in config.parent.rglob("[!.]*"))
    if foreign:
        raise TrtxError("is a model that trtx did not write", "choose another --name", place=config.parent)
