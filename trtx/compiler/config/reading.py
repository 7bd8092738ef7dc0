"""From a file and the options that override it to a Config, or to every reason why not."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel, ValidationError

from trtx.compiler.config.loaded import Config
from trtx.compiler.config.settings import Frames, Settings, Shapes, Tensorrtx, Tuning, all_or_none
from trtx.errors import TrtxError
from trtx.formats import catalog, files, finding, yamlfile
from trtx.formats.manifest import Postprocess, Preprocess

FORMAT = "1"
_WEIGHT_SUFFIXES = (".wts", ".weights", *finding.CHECKPOINT_SUFFIXES)
_PATHS = ("netdef", "weights", "labels", "default_labels", "timing_cache", "calibration")
_SECTIONS: dict[str, type[BaseModel]] = {
    "tuning": Tuning,
    "preprocess": Preprocess,
    "postprocess": Postprocess,
    "tensorrtx": Tensorrtx,
    "end2end": Frames,
}


@runtime_checkable
class Composed(Protocol):
    """A netdef that was written in Python: a `trtx.Network`."""

    def document(self) -> yamlfile.Document: ...


Source = str | Path | bytes | Composed  # bytes are an ONNX model


def load(name: Source, overrides: Mapping[str, Any] | None = None) -> Config:
    """A config, or a netdef standing in for one. `overrides` holds keys, dotted keys and netdef params."""
    if not isinstance(name, str | os.PathLike | bytes | Composed):
        raise TrtxError(
            f"a model must be a path, a name or a trtx.Network, and this is of type {type(name).__name__}",
            "give a YOLO as its checkpoint's path; `trtx.from_module` makes a config of any PyTorch module",
        )
    if isinstance(name, str | Path) and Path(name).suffix.lower() in _WEIGHT_SUFFIXES:
        raise TrtxError(
            "is a weight file, and a config is needed",
            "name the model first, as in `trtx build yolov5s --weights best.wts`; `trtx wts` makes a .wts",
            place=name,
        )
    document = _document(name)
    path = Path(document.file)
    held = name if isinstance(name, bytes) else document if isinstance(name, Composed) else None
    data = _stated(document, path)
    given = {key: value for key, value in (overrides or {}).items() if value is not None}
    keyed = {tuple(_full_key(key)): deepcopy(value) for key, value in given.items()}
    for (*outer, last), value in keyed.items():
        target = data
        for key in outer:
            if not isinstance(target.get(key), dict):
                target[key] = all_or_none(target.get(key)) if key == "tuning" and key in target else {}
            target = target[key]
        merges = isinstance(value, Mapping) and isinstance(target.get(last), dict) and last not in _PATHS
        target[last] = (
            target[last] | dict(value) if merges else str(value) if isinstance(value, Path) else value
        )
    try:
        settings = Settings.model_validate(data)
    except ValidationError as error:
        raise _refusal(error, document, set(keyed)) from None
    overridden = frozenset(name for keys in keyed for name in (keys[0], ".".join(keys)))
    loaded = Config(path, settings, document, overridden, held)
    _check_whole_numbers(data, loaded)
    if not settings.netdef and not settings.onnx:
        raise TrtxError("netdef is missing", "add it, or `onnx:`", place=loaded.place("netdef"))
    for key in ("onnx", "onnx_head", "onnx_plugins", "input_shapes"):
        if settings.netdef and getattr(settings, key):
            raise TrtxError(f"{key} does not go with a netdef", "leave it out", place=loaded.place(key))
    if settings.size and "size" in settings.params and "size" not in loaded.overridden:
        raise TrtxError(
            "size is given twice", "keep `size`, and drop `params.size`", place=loaded.place("size")
        )
    if len({profile.size is None for profile in loaded.shapes}) > 1:
        raise TrtxError("some profiles have no size", "give each one a size", place=loaded.place("profiles"))
    return loaded


def nearest_key(name: str) -> str:
    """A remedy if a config key at any depth is like `name`, and otherwise nothing."""
    keys = {key: key for key in Settings.model_fields}
    for section, record in _SECTIONS.items():
        keys |= {key: f"{section}.{key}" for key, field in record.model_fields.items() if not field.exclude}
    near = difflib.get_close_matches(name.lower(), keys, n=1, cutoff=0.75)
    return f"did you mean {keys[near[0]]}?" if near else ""


def _check_whole_numbers(data: dict[str, Any], loaded: Config) -> None:
    """Refuses `1.000`, which pydantic reads as 1, and which is a thousand in much of the world."""
    for section, key in (("postprocess", "max_objects"), ("postprocess", "top"), ("tensorrtx", "records")):
        written = data[section].get(key) if isinstance(data.get(section), dict) else None
        if isinstance(written, str) and re.fullmatch(r"\d{1,3}\.000", written):
            raise TrtxError(
                f"{section}.{key} cannot be {written}",
                f"write {written.replace('.', '')} or {written[:-4]}, with no separator",
                place=loaded.place(f"{section}.{key}"),
            )


def _full_key(key: str) -> list[str]:
    keys = key.split(".", 1)  # a layer's name under `replace` has dots of its own
    return keys if len(keys) > 1 or key in Settings.model_fields else ["params", key]


def _document(name: Source) -> yamlfile.Document:
    if isinstance(name, Composed):
        return name.document()
    if isinstance(name, bytes) or Path(name).suffix.lower() == ".onnx":
        path = Path("model.onnx") if isinstance(name, bytes) else files.locate(name)
        return yamlfile.Document(str(path), {"config": FORMAT, "onnx": path.name}, {})
    return yamlfile.read(catalog.find("config", name))


def _stated(document: yamlfile.Document, path: Path) -> dict[str, Any]:
    if not isinstance(document.data, dict):
        raise TrtxError(
            "is not a config", f"a config starts with `config: {FORMAT}` and names a netdef", place=path
        )
    if document.data.keys() & {"layers", "extends"} and "config" not in document.data:
        return {"netdef": path.name}
    data = deepcopy(document.data)
    version = data.pop("config", None)
    if version != FORMAT:
        cause = "`config:` is missing" if version is None else f"config format {version} is unknown"
        raise TrtxError(cause, f"this trtx reads `config: {FORMAT}`", place=document.place("config"))
    return _without_blanks(data, Settings)


def _without_blanks(data: dict[str, Any], record: type[BaseModel]) -> dict[str, Any]:
    """Drops known keys that have no value, so that they take defaults. Unknown ones stay, to be refused."""
    kept = {}
    for key, value in data.items():
        if key in record.model_fields and value is None:
            continue
        if isinstance(value, dict) and key in _SECTIONS:
            value = _without_blanks(value, _SECTIONS[key])
        elif isinstance(value, dict) and key in ("params", "replace", "input_shapes"):
            value = _filled(value)
        kept[key] = value
    return kept


def _filled(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    return {key: _filled(value) for key, value in data.items() if value is not None}


def _refusal(
    error: ValidationError, document: yamlfile.Document, overridden: set[tuple[str, ...]]
) -> TrtxError:
    problems: dict[str, TrtxError] = {}
    for problem in error.errors():
        model: Any = Settings
        keys: list[str] = []
        for key in map(str, problem["loc"]):
            if keys == ["profiles"] and key.isdigit():
                model = Shapes
                continue
            if not hasattr(model, "model_fields"):  # Python 3.10 takes tuple[int] for a class
                break
            keys.append(key)
            known = model.model_fields
            model = known[key].annotation if key in known else None
        name = ".".join(keys)
        if problem["type"] == "extra_forbidden":
            cause, remedy = f"{name} is not a setting", nearest_key(keys[-1])
            if not remedy:
                section = "a netdef's params go under `params:`; " if len(keys) == 1 else ""
                remedy = f"{section}choose from {', '.join(known)}"
            elif len(keys) == 1 and "." in remedy:  # a section's key, such as depth, may name a param too
                remedy += " (a netdef's params go under `params:`)"
        elif problem["type"] == "missing" and len(keys) == len(problem["loc"]):
            cause, remedy = f"{name} is missing", "add it"
        else:
            cause = f"{name} cannot be {problem['input']}"
            remedy = re.sub(r"^Value error, | or instance of \w+", "", problem["msg"]).replace("Input", "it")
            written = str(problem["input"])
            if problem["type"] in ("int_parsing", "float_parsing") and "," in written:
                remedy = yamlfile.comma_remedy(written)
            elif problem["type"] in ("dict_type", "model_type") and re.match(r"\w+:\S", written):
                remedy = "put a space after each key's colon"
        from_option = any(tuple(keys[: len(given)]) == given[: len(keys)] for given in overridden)
        place = f"option {name}" if from_option else document.place(*keys)
        problems.setdefault(name, TrtxError(cause, remedy, place=place))
    first, *rest = problems.values()
    return TrtxError(
        first.cause,
        *first.hints,
        *(line for other in rest for line in str(other).splitlines()),
        place=first.place,
    )
