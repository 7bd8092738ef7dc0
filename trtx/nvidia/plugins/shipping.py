"""The files that carry plugins to another program: each library, its source, and its build script."""

import logging
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from trtx.formats import files, manifest
from trtx.nvidia.plugins import compiler, records
from trtx.nvidia.plugins.definition import Definition

log = logging.getLogger(__name__)

_SCRIPT = """\
#!/bin/sh
# Written by trtx. Rebuilds {stem}.so with this machine's nvcc and TensorRT headers: sh {stem}.sh [sm_87]
# If nvcc does not find the headers, set TENSORRT_ROOT to the folder that holds include/.
[ -z "$TENSORRT_ROOT" ] || export CPATH="$(realpath "$TENSORRT_ROOT")/include${{CPATH:+:$CPATH}}"
cd "$(dirname "$0")" || exit  # nvcc gives paths to a shell, so it gets only plain names
architecture={architecture}
exec nvcc {options} --gpu-architecture="${{1:-$architecture}}" {stem}.cu -ldl -o {stem}.so
"""


def for_engine(engine: manifest.Engine) -> dict[str, bytes]:
    """Returns the files for every plugin of an engine, by name. An existing library comes with no source."""
    contents = {name: _read(path) for name, path in records.libraries(engine).items()}
    target = engine.manifest.tensorrt
    for plugin in engine.manifest.plugins:
        if target and isinstance(provider := records.recorded(plugin, engine.path), Definition):
            contents |= _source(provider, target.capabilities[0])
    return contents


def for_definitions(definitions: Iterable[Definition], major: int, architecture: str) -> dict[str, bytes]:
    """Returns the files for these plugins, compiled for this TensorRT and GPU, by name."""
    contents = {}
    for definition in definitions:
        contents[records.library_name(definition)] = _read(compiler.library(definition, major, architecture))
        contents |= _source(definition, architecture)
    return contents


def libraries_in(contents: Mapping[str, bytes]) -> list[str]:
    """Returns the names of the files that a program must load. A user's library may have any suffix."""
    return [name for name in contents if not name.endswith((".cu", ".sh"))]


def write(contents: Mapping[str, bytes], folder: Path) -> list[Path]:
    """Writes the files unless another kind of file is in the way, and returns the libraries' paths."""
    libraries = libraries_in(contents)
    for name in contents:
        files.check_output(folder / name, (), "library" if name in libraries else "source", "folder")
    if contents:
        files.write_together({folder / name: data for name, data in contents.items()})
    for name in contents:
        if name.endswith(".sh"):
            log.info("to compile it on another machine: sh %s", shlex.quote(str(folder / name)))
    return [folder / name for name in libraries]


def write_libraries(engine: manifest.Engine, folder: Path) -> list[Path]:
    """Writes an engine's plugin libraries, with their sources, and returns the libraries' paths."""
    return write(for_engine(engine), folder)


def _source(definition: Definition, architecture: str) -> dict[str, bytes]:
    stem = Path(records.library_name(definition)).stem
    source = f"// Written by trtx. {stem}.sh compiles it.\n{definition.library_source}"
    script = _SCRIPT.format(
        stem=stem, architecture=shlex.quote(architecture), options=shlex.join(compiler.options(definition))
    )
    return {f"{stem}.cu": source.encode(), f"{stem}.sh": script.encode()}


def _read(path: Path) -> bytes:
    with files.reading(path) as file:
        return file.read()
