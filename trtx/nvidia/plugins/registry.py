"""Registers plugins with TensorRT: as the C++ library if it can be compiled, else in Python."""

import ctypes
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from trtx.errors import TrtxError
from trtx.formats import files, manifest
from trtx.nvidia import nvinfer
from trtx.nvidia.plugins import compiler
from trtx.nvidia.plugins.built_in import flag_to_avoid
from trtx.nvidia.plugins.definition import Definition, Library
from trtx.nvidia.plugins.records import Kind, record, recorded
from trtx.nvidia.plugins.scripts import require_trust

log = logging.getLogger(__name__)

_registered: dict[tuple[str, str], Any] = {}  # TensorRT holds creators by pointer only
_digests: dict[object, str] = {}  # of existing libraries, by path and by plugin
_lock = threading.Lock()


def registered_version(version: str, kind: Kind) -> str:
    """The two kinds store their fields differently, so TensorRT must never take one for the other."""
    return version if kind == "cpp" else f"{version}-python"


def register(
    provider: Definition | Library, architecture: str, kind: Kind | Literal["auto"] = "auto"
) -> Kind:
    """Registers the plugin for a build, and returns the kind that it took."""
    found = nvinfer.version()
    if not found.plugins:
        raise TrtxError(
            f"{found} has no plugins, and this needs {provider.name}",
            "use TensorRT itself, and leave out --target",
            nvinfer.install_remedy(),
        )
    if isinstance(provider, Library):
        require_trust(provider.path)
        _load(provider)
        return "cpp"
    if kind == "auto":
        try:
            return register(provider, architecture, "cpp")
        except TrtxError as error:
            if not found.python_plugins:
                raise
            log.info("%s; using the Python plugin, which only Python programs can load", error.cause)
            kind = "python"
    if kind == "python" and found.python_plugins and provider.kernels:
        compiler.check(provider, architecture)  # inside TensorRT, the compiler's words would be lost
    _ensure(provider, architecture, kind)
    return kind


def recall(plugin: manifest.PluginInfo, architecture: str, engine: Path | None) -> None:
    """Registers a plugin that an engine was built with."""
    provider = recorded(plugin, engine)
    if isinstance(provider, Library):
        _load(provider)
        return
    try:
        _ensure(provider, architecture, plugin.kind)
    except TrtxError as error:
        flag = flag_to_avoid(provider.name)
        other = f"or rebuild the engine with {flag}" if flag else ""
        raise TrtxError(error.cause, *error.hints, other) from error


@contextmanager
def offered(
    definition: Definition, architecture: str, kind: Kind | Literal["auto"] = "auto", version: str = "1"
) -> Iterator[manifest.PluginInfo]:
    """Registers the plugin, and for now lets the ONNX parser find it under the version that a model names."""
    kind = register(definition, architecture, kind)
    own = registered_version(definition.version, kind)
    if version == own:
        yield record(definition, kind)
        return
    library = _registered[definition.name, own]
    registry: Any = nvinfer.trt.get_plugin_registry()
    if kind == "cpp":
        added = library.trtx_alias(version.encode())
    else:
        from trtx.nvidia.plugins.python_plugin import Creator

        alias = Creator(definition, own, version)
        added = registry.register_creator(alias, "")
    if not added:
        raise nvinfer.failure(
            f"another {definition.name} version {version} is registered", "rename one of the plugins"
        )
    try:
        yield record(definition, kind)
    finally:
        if kind == "cpp":
            library.trtx_alias(None)
        else:
            registry.deregister_creator(alias)


def _ensure(definition: Definition, architecture: str, kind: Kind) -> None:
    """Registers this kind of the plugin, unless it is already."""
    found = nvinfer.version()
    key = (definition.name, registered_version(definition.version, kind))
    with _lock:
        if key in _registered:
            return
        if kind == "cpp":
            path = compiler.library_to_load(definition, found.plugin_abi, architecture)
            owner: Any = ctypes.CDLL(str(path))
        elif found.python_plugins:
            from trtx.nvidia.plugins.python_plugin import Creator

            owner = Creator(definition, key[1])
            nvinfer.trt.get_plugin_registry().register_creator(owner, "")
        else:
            raise TrtxError(f"{found} has no Python plugins", "use the C++ one, or TensorRT 10 or later")
        if nvinfer.plugin_creator(*key) is None:
            raise nvinfer.failure(f"{found} did not register {definition.name}")
        _registered[key] = owner


def _load(library: Library) -> None:
    """Loads an existing library. A process can neither unload one nor replace a plugin that it registered."""
    found, key = nvinfer.version(), (library.name, library.version)  # the library needs TensorRT loaded
    with files.reading(Path(library.path)) as file:
        digest = manifest.digest(file.read())
    with _lock:
        if {_digests.get(library.path), _digests.get(key)} - {None, digest}:
            raise TrtxError(
                f"this process has loaded another build of {library.name} version {library.version}",
                "start a new process, or give the new build another version and file name",
                place=library.path,
            )
        if key in _digests:
            return
        try:
            loaded = ctypes.CDLL(library.path)
        except OSError as error:
            raise TrtxError(
                f"{library.name}'s library does not load: {error}", f"build it for this machine and {found}"
            ) from error
        _digests[library.path] = digest
        lists_creators = hasattr(loaded, "getCreators") or hasattr(loaded, "getPluginCreators")
        if lists_creators and nvinfer.plugin_creator(*key) is None:  # it leaves registering to TensorRT
            nvinfer.trt.get_plugin_registry().load_library(library.path)
        if nvinfer.plugin_creator(*key) is None:
            raise TrtxError(
                f"registers no {library.name} version {library.version} with {found}",
                "check the name and the version, and that the library was built for this TensorRT",
                place=library.path,
            )
        _digests[key] = digest
