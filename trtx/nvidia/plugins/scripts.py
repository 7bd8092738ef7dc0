"""Plugin files. Reading one runs it, so all but the shipped ones need the user's consent."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from trtx.errors import TrtxError, suggest
from trtx.formats import catalog, files, manifest
from trtx.nvidia.plugins.authoring import Plugin, blaming

MAX_BYTES = 1_000_000

_declared: dict[str, dict[str, Plugin]] = {}  # by the text of each file that this process has run


@dataclass(frozen=True)
class Script:
    """A plugin file as data, which a graph or a CPU engine can hold without running it."""

    file: str  # its name alone
    text: str

    def plugins(self, place: object = None) -> dict[str, Plugin]:
        if self.text not in _declared:
            if self not in map(_read, shipped().values()):
                require_trust(self.file, place)
            _run(self, self.file)
        return _declared[self.text]


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted((catalog.ROOT / "netdefs/plugins").glob("*.py"))}


def require_trust(file: object, place: object = None) -> None:
    if os.environ.get("TRTX_TRUST", "").lower() not in ("1", "true", "yes", "on"):
        raise TrtxError(
            f"this needs the plugin code in {file}, which would run with your rights",
            "if you wrote it, or trust whoever did, add --trust or set TRTX_TRUST=1",
            place=place,
        )


def script(name: str | Path, folder: Path = Path(), place: object = None, *, trusted: bool = False) -> Script:
    """Runs a user's file, relative to `folder`, or a shipped plugin. One typed in a command is `trusted`."""
    known = shipped()
    if Path(name).suffix.lower() == ".py":
        path = files.locate(name, folder)
        if not files.is_file(path):
            raise TrtxError(f"there is no plugin file {path}", "check the path", place=place)
        if not trusted:
            require_trust(path, place)
    elif found := [path for stem, path in known.items() if stem.lower() == str(name).lower()]:
        path = found[0]
    else:
        raise TrtxError(
            f"no shipped plugin is named {name}",
            f"{suggest(str(name), known)} (a file of your own ends in .py)",
            place=place,
        )
    read = _read(path)
    _run(read, str(path))
    return read


def load(name: str | Path, folder: Path = Path(), place: object = None) -> dict[str, Plugin]:
    """The plugins of a file or a shipped name, by their names."""
    return script(name, folder, place).plugins()


def _read(path: Path) -> Script:
    return Script(path.name, files.read_text(path, MAX_BYTES))


def _run(source: Script, file: str) -> None:
    # The module has no __file__: a CPU engine holds this text, and nothing that lay beside it.
    module = ModuleType(f"trtx_plugin_{manifest.digest(source.text.encode())[:16]}")
    sys.modules[module.__name__] = module  # dataclasses look for it there
    with blaming(f"{source.file} does not load", file, "correct it; it cannot use the files beside it"):
        exec(compile(source.text, file, "exec", dont_inherit=True), vars(module))
    found = {value.name: value for value in vars(module).values() if isinstance(value, Plugin)}
    if not found:
        raise TrtxError("defines no plugin", "put @trtx.plugin(kernel) on its reference function", place=file)
    _declared[source.text] = found
