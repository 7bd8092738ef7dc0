"""A netdef's `plugins:` section, whose entries become functions that its lines can call."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtx.errors import Place, TrtxError, suggest
from trtx.formats import files
from trtx.formats.yamlfile import Document
from trtx.graph import Node
from trtx.netdef.arguments import SIZES, TENSOR, TENSORS, Function, Kind, is_number
from trtx.netdef.draft import Site, located
from trtx.netdef.syntax import Signature, check_name
from trtx.nvidia import plugins

_LIBRARY_KEYS = ("library", "name", "version", "fields")
_NUMBER_TYPES = ("float32", "int32", "float16", "float64", "int8", "int16", "int64")
_SHAPE = "output_shape"
_ANY = Kind("a value", lambda value: value)  # the plugin checks its own fields
_TEXT = Kind("text in quotes", lambda value: value if isinstance(value, str) else None)


@dataclass(frozen=True)
class PluginFunction(Function):
    """It owns no weights, whatever the case of its name."""


def listed(document: Document, folder: Path) -> dict[str, Function]:
    entries = document.data.get("plugins") or []
    functions: dict[str, Function] = {}
    for index, entry in enumerate(entries if isinstance(entries, list) else [entries]):
        place = document.place("plugins", index)
        try:
            found = _functions(entry, folder, place)
        except TrtxError as error:
            raise located(error, (place,)) from None
        for function in found:
            if functions.setdefault(function.signature.name, function) is not function:
                raise TrtxError(f"two plugins are named {function.signature.name}", "list one", place=place)
    return functions


def _functions(entry: object, folder: Path, place: Place) -> list[Function]:
    if isinstance(entry, dict):
        return [_library_function(entry, folder, place)]
    if not isinstance(entry, str):
        raise TrtxError("a plugin is a name, a .py file or a library", "write `plugins: [Equal, mine.py]`")
    script = plugins.script(entry, folder)
    return [as_function(script, name) for name in script.plugins()]


def as_function(script: plugins.Script, name: str) -> Function:
    plugin = script.plugins()[name]

    def run(site: Site, /, **arguments: Any) -> Node:
        inputs = [arguments.pop(key) for key in plugin.inputs]
        settings = plugin.settings(arguments)
        shape = plugin.shape([x.shape for x in inputs], settings)
        return site.add(name, plugins.PluginCall(script, name, tuple(settings.items()), shape), *inputs)

    signature = Signature(name, plugin.inputs, tuple(plugin.defaults), frozenset(plugin.inputs))
    kinds = dict.fromkeys(plugin.inputs, TENSOR) | dict.fromkeys(plugin.defaults, _ANY)
    return PluginFunction(signature, run, kinds)


def _library_function(entry: dict[str, Any], folder: Path, place: Place) -> Function:
    for key in entry:
        if key not in _LIBRARY_KEYS:
            raise TrtxError(f"a plugin library has no {key}:", suggest(key, _LIBRARY_KEYS))
    file, name, version = entry.get("library"), entry.get("name"), entry.get("version") or "1"
    stated = entry.get("fields") or {}
    texts = isinstance(file, str) and isinstance(name, str) and isinstance(version, str)
    if not (texts and isinstance(stated, dict)):
        raise TrtxError(
            "a plugin library needs its file and the plugin's name",
            "write `{library: libmish.so, name: Mish_TRT, version: 1, fields: {beta: float32}}`",
        )
    path = files.locate(str(file), folder).absolute()
    library = plugins.Library(check_name(str(name), place), version, str(path))
    types = {check_name(key, place): str(kind).lower() for key, kind in stated.items()}
    if _SHAPE in types:
        raise TrtxError(f"a field cannot be named {_SHAPE}", "that setting states the result's shape")

    def run(site: Site, /, **arguments: Any) -> Node:
        inputs, sizes = arguments.pop("tensors..."), arguments.pop(_SHAPE, None)
        shape = inputs[0].shape if sizes is None else (*inputs[0].shape[:1], *sizes)
        settings = tuple((key, types[key], arguments[key]) for key in types if key in arguments)
        return site.add(library.name, plugins.LibraryCall(library, settings, shape), *inputs)

    kinds = {key: _field_kind(kind) for key, kind in types.items()} | {"tensors...": TENSORS, _SHAPE: SIZES}
    signature = Signature(library.name, ("tensors...",), (*types, _SHAPE), frozenset(["tensors..."]), True)
    return PluginFunction(signature, run, kinds)


def _field_kind(name: str) -> Kind:
    if name == "char":
        return _TEXT
    if name not in _NUMBER_TYPES:
        raise TrtxError(f"no field type is named {name}", suggest(name, (*_NUMBER_TYPES, "char")))
    whole = name.startswith("int")
    largest = np.iinfo(name).max if whole else float(np.finfo(name).max)

    def convert(value: Any) -> Any:
        items = value if isinstance(value, list) else [value]
        fit = (
            (is_number(n) or isinstance(n, bool))
            and -largest - whole <= n <= largest
            and not (whole and n % 1)
            for n in items
        )
        return (tuple(value) if isinstance(value, list) else value) if items and all(fit) else None

    return Kind(f"a number that {name} holds, or a list of them", convert)
