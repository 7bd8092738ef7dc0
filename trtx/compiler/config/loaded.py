"""A config's settings, with where each was written and the files that they name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from trtx.compiler.config.settings import Settings, Shapes
from trtx.errors import Place, TrtxError
from trtx.formats import catalog, files, yamlfile


@dataclass(frozen=True)
class Config:
    path: Path
    settings: Settings
    document: yamlfile.Document
    overridden: frozenset[str]
    held: bytes | yamlfile.Document | None = None  # an ONNX model or a netdef that is in no file

    @property
    def name(self) -> str:
        """The model's name. Every import writes a `config.yaml`, so that one is named for its folder."""
        folder = self.path.parent.resolve().name.removesuffix(".trtx")
        return folder if self.path.stem == "config" and folder else self.path.stem

    def place(self, key: str, *inner: str | int) -> Place:
        if key in self.overridden:
            return Place(f"option {key}")
        return self.document.place(*key.split("."), *inner)

    @property
    def shapes(self) -> tuple[Shapes, ...]:
        """The profiles. Each takes `batch` and `size` from the top if it has none, or an option gives it."""
        top = {"batch": self.settings.batch, "size": self.settings.size}
        forced = set() if "profiles" in self.overridden else self.overridden
        filled = (
            own.model_copy(update={key: top[key] for key in top.keys() - (own.model_fields_set - forced)})
            for own in self.settings.profiles or [Shapes()]
        )
        return tuple(dict.fromkeys(filled))

    @property
    def gives_size(self) -> bool:
        """Whether the user chose the size. A shipped config's is only a default."""
        settings = self.settings
        if "size" in settings.params or any(profile.size for profile in settings.profiles):
            return True
        return settings.size is not None and ("size" in self.overridden or not catalog.is_shipped(self.path))

    def for_one_image(self) -> Config:
        """Returns this config with a batch of 1, at its opt size."""
        size = self.shapes[0].size
        fixed = {"batch": (1, 1, 1), "size": size and (size[1],) * 3, "profiles": ()}
        chosen = {"size"} if any(profile.size for profile in self.settings.profiles) else set()
        return replace(
            self, settings=self.settings.model_copy(update=fixed), overridden=self.overridden | chosen
        )

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        """Errors in the body are given this key's place."""
        try:
            yield
        except TrtxError as error:
            raise TrtxError(error.cause, *error.hints, place=self.place(key)) from None

    def folder(self, key: str) -> Path:
        """What a path under this key is relative to."""
        return Path() if key in self.overridden else self.path.parent

    @property
    def netdef_path(self) -> Path:
        if self.settings.onnx:
            raise TrtxError(
                "is an ONNX model, and this needs a netdef, which PyTorch can run layer by layer",
                "`trtx build` it, then run, bench or inspect the engine; or see docs/importing.md",
                place=self.path,
            )
        if self.held is not None:
            return self.path
        path = catalog.find("netdef", self.settings.netdef, self.folder("netdef"), self.place("netdef"))
        # This config or one beside it may bear a shipped netdef's name, and must not be taken for it.
        data = yamlfile.read(path).data
        if isinstance(data, dict) and "config" in data:
            name = Path(self.settings.netdef).as_posix().lower().removesuffix(".yaml")
            return catalog.shipped("netdef").get(name, path)
        return path

    @property
    def weights_path(self) -> Path:
        if self.settings.onnx:
            return files.locate(self.settings.onnx, self.folder("onnx"))
        if self.settings.weights is None:
            return Path("weights", f"{self.path.stem}.wts")  # where gen_wts writes
        return files.locate(self.settings.weights, self.folder("weights"))

    def read_labels(self, key: Literal["labels", "default_labels"]) -> tuple[str, ...] | None:
        value = getattr(self.settings, key)
        if value is None:
            return None
        if not isinstance(value, str):
            return _names(value, key, partial(self.place, key))
        path = catalog.find("labels", value, self.folder(key), self.place(key))
        if path.suffix.lower() not in (".yaml", ".yml"):
            return tuple(filter(None, map(str.strip, files.read_text(path, 16 << 20).splitlines())))
        data_set = yamlfile.read(path)
        if isinstance(data_set.data, list):
            return _names(data_set.data, "names", data_set.place)
        if not isinstance(data_set.data, dict) or data_set.data.get("names") is None:
            raise TrtxError("has no `names:`", "list the classes under it", place=path)
        return _names(data_set.data["names"], "names", partial(data_set.place, "names"))


def _names(value: Any, key: str, place: Callable[..., Place]) -> tuple[str, ...]:
    """The classes' names, from a list or from a mapping of their numbers. `place(entry)` is where one is."""
    if not isinstance(value, dict | list | tuple):
        raise TrtxError(
            f"{key} must be a list of names, or names numbered from 0",
            f"write `{key}: [cat, dog]`",
            place=place(),
        )
    entries = value if isinstance(value, dict) else dict(enumerate(value))
    for entry, name in entries.items():
        if not isinstance(name, str):
            raise TrtxError(
                f"entry {entry} of {key} {'has no name' if name is None else 'is not one name'}",
                "write `0: cat` or `- cat`, with quotes round a name that is `null` or holds `,` or `: `",
                place=place(entry),
            )
    by_number = {str(entry): name for entry, name in entries.items()}
    numbers = dict.fromkeys(map(str, range(len(entries))))
    for entry, name in entries.items():
        if str(entry) not in numbers:
            missing = next(number for number in numbers if number not in by_number)
            raise TrtxError(
                f"{key} has `{entry}: {name}`, and no class {missing}",
                f"the names must be numbered from 0, as the model's classes are: 0 to {len(entries) - 1}",
                place=place(entry),
            )
    return tuple(by_number[number] for number in numbers)
