"""Reading a netdef and the files of blocks that it uses."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trtx.errors import Place, TrtxError, suggest
from trtx.formats import catalog, yamlfile
from trtx.formats.yamlfile import Document
from trtx.netdef import plugin_calls
from trtx.netdef.arguments import Function
from trtx.netdef.syntax import (
    Definition,
    Expression,
    Line,
    check_name,
    parse_expression,
    parse_line,
    parse_signature,
)

VERSION = "1"
MAX_FILES = 64

_SECTIONS = (
    "netdef", "use", "plugins", "params", "variants", "fit", "ignore", "defaults", "define", "inputs",
    "prefix", "layers", "outputs", "extends",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Netdef:
    path: Path
    params: Mapping[str, Expression]
    variants: Mapping[str, Mapping[str, Expression]]
    fit: tuple[str, ...]  # the params that are taken from the weights
    ignore: tuple[str, ...]  # globs for the weights that may be left unused
    definitions: Mapping[str, Definition | Function]  # blocks, helpers and plugins
    defaults: Mapping[str, Mapping[str, Expression]]
    inputs: Mapping[str, Expression]
    prefix: str
    layers: tuple[Line, ...]
    outputs: Mapping[str, Place]

    def params_of(self, variant: str | None) -> dict[str, Expression]:
        """Returns each param's expression: the variant's, where it has one."""
        return {**self.params, **self.variants.get(variant or "", {})}


def load(source: Path | Document) -> Netdef:
    document = _read(source) if isinstance(source, Path) else source
    path = Path(document.file)
    return _load(document, path, {path.resolve()})


def _base(document: Document, path: Path, seen: set[Path]) -> Netdef | None:
    name, place = document.data.get("extends"), document.place("extends")
    if not name:
        return None
    if not isinstance(name, str):
        raise TrtxError("extends must name one netdef", "write `extends: yolov8`", place=place)
    found = catalog.find("netdef", name, path.parent, place)
    if found.resolve() in seen:
        remedy = "a file of yours hides a shipped one of the same name, so rename it"
        raise TrtxError(f"{found.name} extends itself", remedy, place=place)
    if len(seen) >= MAX_FILES:
        raise TrtxError(f"a netdef may use {MAX_FILES} files at most", "merge some", place=place)
    return _load(_read(found), found, seen | {found.resolve()})


def _load(document: Document, path: Path, seen: set[Path]) -> Netdef:
    base = _base(document, path, seen)
    for section in ("netdef",) if base else ("netdef", "inputs", "layers", "outputs"):
        if not document.data.get(section):
            raise TrtxError(
                f"`{section}:` is missing or empty",
                f"a netdef needs `netdef: {VERSION}`, inputs, layers and outputs",
                place=document.place(section),
            )
    if base is None:
        core = _Library({path.resolve()})
        core.use(catalog.shipped("netdef")["blocks/core"])
        base = Netdef(path, {}, {}, (), (), core.definitions, core.defaults, {}, "", (), {})
    defaults = {name: dict(settings) for name, settings in base.defaults.items()}
    library = _Library({path.resolve()}, dict(base.definitions), defaults)
    library.add(document, path.parent)

    params = {**base.params, **_expressions(document, "params")}
    variants = {name: _expressions(document, "variants", name) for name in _mapping(document, "variants")}
    fit = _words(document, "fit")
    settings = [(name, value.place) for variant in variants.values() for name, value in variant.items()]
    for name, place in (*settings, *fit.items()):
        if name not in params:
            raise TrtxError(f"{name} is not under params:", suggest(name, params), place=place)
    prefix = document.data.get("prefix") or base.prefix
    if not isinstance(prefix, str):
        raise TrtxError("the prefix must be text", "write `prefix: model`", place=document.place("prefix"))
    return Netdef(
        path,
        params,
        variants or base.variants,
        tuple(dict.fromkeys([*base.fit, *fit])),
        (*base.ignore, *_words(document, "ignore")),
        library.definitions,
        library.defaults,
        {**base.inputs, **_expressions(document, "inputs")},
        prefix.rstrip("."),
        tuple({line.key: line for line in (*base.layers, *_lines(document, "layers"))}.values()),
        _words(document, "outputs") or base.outputs,
    )


@dataclass
class _Library:
    """The definitions and defaults of several files. A later file overrides an earlier one."""

    seen: set[Path]
    definitions: dict[str, Definition | Function] = field(default_factory=dict)
    defaults: dict[str, dict[str, Expression]] = field(default_factory=dict)

    def use(self, path: Path) -> None:
        if path.resolve() not in self.seen:
            self.seen.add(path.resolve())
            self.add(_read(path), path.parent)

    def add(self, document: Document, folder: Path) -> None:
        for name, place in _words(document, "use").items():
            if len(self.seen) > MAX_FILES:
                raise TrtxError(f"a netdef may use {MAX_FILES} files at most", "merge some", place=place)
            self.use(catalog.find("netdef", name, folder, place))
        own: dict[str, Definition | Function] = {**plugin_calls.listed(document, folder)}
        for key, body in _mapping(document, "define").items():
            place = document.place("define", key)
            signature, defaults = parse_signature(key, place)
            name = signature.name
            if name in own:
                raise TrtxError(f"{name} is defined twice", "remove or rename one", place=place)
            if not body:
                raise TrtxError(f"{name} has no body", "give it a value, or indented lines", place=place)
            if isinstance(body, dict) and not name[0].isupper():
                raise TrtxError(f"{name} has lines, so it is a block", "capitalise its name", place=place)
            parsed = (
                _lines(document, "define", key) if isinstance(body, dict) else parse_expression(body, place)
            )
            own[name] = Definition(signature, defaults, parsed)
        self.definitions |= own
        for name in _mapping(document, "defaults"):
            self.defaults.setdefault(name, {}).update(_expressions(document, "defaults", name))


def _read(path: Path) -> Document:
    document = yamlfile.read(path)
    if not isinstance(document.data, dict):
        raise TrtxError("is not a netdef", f"a netdef starts with `netdef: {VERSION}`", place=path)
    version = document.data.get("netdef", VERSION)
    if version != VERSION:
        raise TrtxError(
            f"`netdef: {version}` is not a version that this trtx reads",
            f"a netdef starts with `netdef: {VERSION}`; for a later version, upgrade trtx",
            place=document.place("netdef"),
        )
    for key in document.data:
        if key not in _SECTIONS:
            raise TrtxError(f"a netdef has no {key}:", suggest(key, _SECTIONS), place=document.place(key))
    return document


def _mapping(document: Document, *keys: str) -> dict[str, object]:
    value = document.data
    for key in keys:
        value = value.get(key)
    if not isinstance(value, dict | None):
        raise TrtxError(f"{keys[-1]} must be a mapping", "write `name: value`", place=document.place(*keys))
    return value or {}


def _expressions(document: Document, *keys: str) -> dict[str, Expression]:
    found = {}
    for name, value in _mapping(document, *keys).items():
        place = document.place(*keys, name)
        found[check_name(name, place)] = parse_expression(value, place)
    return found


def _lines(document: Document, *keys: str) -> tuple[Line, ...]:
    lines: dict[str, Line] = {}
    for key, value in _mapping(document, *keys).items():
        place = document.place(*keys, key)
        line = parse_line(key, value, place)
        if line.key in lines:
            first = lines[line.key].value.place.line
            raise TrtxError(f"{line.key} is already given on line {first}", "rename one", place=place)
        lines[line.key] = line
    return tuple(lines.values())


def _words(document: Document, key: str) -> dict[str, Place]:
    """A list of names, or a single one."""
    value = document.data.get(key) or []
    words = value if isinstance(value, list) else [value]
    if not all(isinstance(word, str) for word in words):
        raise TrtxError(f"{key} must be a list of names", f"write `{key}: [a, b]`", place=document.place(key))
    return {word: document.place(key, index) for index, word in enumerate(words)}
