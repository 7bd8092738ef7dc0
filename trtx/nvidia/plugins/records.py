"""An engine's plugins as its manifest records them, and their libraries for other programs."""

from pathlib import Path
from typing import Literal

from trtx.errors import TrtxError
from trtx.formats import files, manifest
from trtx.nvidia.plugins import compiler
from trtx.nvidia.plugins.built_in import find_built_in
from trtx.nvidia.plugins.definition import Definition, Field, Library

Kind = Literal["cpp", "python"]

_REBUILD = "rebuild the engine with `trtx build`"


def record(provider: Definition | Library, kind: Kind) -> manifest.PluginInfo:
    plain = manifest.PluginInfo(name=provider.name, version=provider.version, kind=kind)
    if isinstance(provider, Library):
        return plain.model_copy(update={"library": provider.path})
    if provider == find_built_in(provider.name):
        return plain
    fields = tuple(manifest.KernelField(name=f.name, type=f.type, default=f.default) for f in provider.fields)
    kernel = manifest.Kernel(source=provider.kernel, inputs=provider.inputs, fields=fields)
    return plain.model_copy(update={"kernel": kernel})


def recorded(plugin: manifest.PluginInfo, engine: Path | None) -> Definition | Library:
    """Returns what `record` was given. An existing library is looked for beside the engine first."""
    if plugin.library is not None:
        built_with = Path(plugin.library)
        for path in (*([engine.parent / built_with.name] if engine else []), built_with):
            if files.is_file(path):
                return Library(plugin.name, plugin.version, str(path.absolute()))
        raise TrtxError(
            f"needs {plugin.name} from {built_with}, which is not there",
            f"put {built_with.name} beside the engine",
            place=engine,
        )
    if plugin.kernel is None:
        built_in = find_built_in(plugin.name)
        if built_in is None or built_in.version != plugin.version:
            raise TrtxError(
                f"this trtx has no {plugin.name} version {plugin.version}", _REBUILD, place=engine
            )
        return built_in
    fields = [Field(f.name, f.type, len(f.default), f.default) for f in plugin.kernel.fields]
    definition = Definition.versioned(plugin.name, plugin.kernel.source, plugin.kernel.inputs, fields)
    if definition.version != plugin.version:
        raise TrtxError(f"{plugin.name} was changed in the manifest after the build", _REBUILD, place=engine)
    return definition


def library_name(definition: Definition) -> str:
    return f"lib{definition.name}.so"


def libraries(engine: manifest.Engine) -> dict[str, Path]:
    """Returns the libraries that another program must load before the engine, by their file names."""
    target, found = engine.manifest.tensorrt, {}
    for plugin in engine.manifest.plugins:
        if plugin.kind == "python":
            raise TrtxError(
                f"holds {plugin.name} as a Python plugin, which only Python programs can load",
                "rebuild the engine with --plugin cpp",
                place=engine.path,
            )
    for plugin in engine.manifest.plugins if target else ():
        assert target is not None
        provider, major = recorded(plugin, engine.path), int(target.version.split(".")[0])
        if isinstance(provider, Library):
            found[Path(provider.path).name] = Path(provider.path)
        else:
            found[library_name(provider)] = compiler.library(provider, major, target.capabilities[0])
    return found
