"""What classes do with their children: those of YOLOv5 and Ultralytics, and those that a user describes."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from trtx.errors import TrtxError
from trtx.formats import yamlfile
from trtx.importer.output import block_name
from trtx.netdef.parsing import VERSION
from trtx.netdef.syntax import Definition, Expression, Line, parse_expression, parse_line, parse_signature

# The modules whose classes are known by name, each with the start of its blocks' names in wirings.yaml.
_MODULES = {
    **dict.fromkeys(("models.common", "models.experimental", "utils.activations"), ""),
    **{f"ultralytics.nn.modules{part}": "" for part in ("", ".block", ".conv", ".head", ".transformer")},
    "torch.nn.modules.activation": "",
    "models.yolo": "Anchor",
    "torchvision.models.resnet": "TorchVision",
}


@dataclass(frozen=True)
class Wiring:
    name: str
    positional: tuple[str, ...]
    settings: dict[str, Expression | None]  # the attributes that it reads, with their defaults
    lines: tuple[Line, ...]
    ignore: tuple[str, ...]  # globs, `Block.child`, for children that inference does not use
    is_own: bool  # whether a user wrote it


class Wirings:
    def __init__(self, files: Iterable[Path] = ()) -> None:
        self.helpers: dict[str, Definition] = {}  # the lower-case definitions in the user's files
        self.shipped: dict[str, Wiring] = {}
        self.own: dict[str, Wiring] = {}
        self._read(Path(__file__).with_suffix(".yaml"), self.shipped)
        for path in files:
            self._read(path, self.own)

    def find(self, class_name: str) -> Wiring | None:
        return self.own.get(block_name(class_name)) or self.shipped.get(known_name(class_name))

    def _read(self, path: Path, found: dict[str, Wiring]) -> None:
        document = yamlfile.read(path)
        data = document.data if isinstance(document.data, dict) else {}
        ignore = data.get("ignore") or []
        if (
            data.get("netdef", VERSION) != VERSION
            or not isinstance(data.get("define"), dict)
            or data.keys() - {"netdef", "define", "ignore"}
        ):
            raise TrtxError(
                "is not a file of blocks to import with",
                f"it holds `netdef: {VERSION}`, blocks under `define:`, and at most `ignore:` besides",
                place=path,
            )
        globs = tuple(map(str, ignore if isinstance(ignore, list) else [ignore]))
        for key, body in data["define"].items():
            place = document.place("define", key)
            signature, defaults = parse_signature(key, place)
            if not body:
                raise TrtxError(f"{signature.name} has no body", "give it indented lines", place=place)
            if not signature.name[0].isupper():
                self.helpers[signature.name] = Definition(signature, defaults, parse_expression(body, place))
                continue
            written = body if isinstance(body, dict) else {"out": body}
            lines = tuple(parse_line(k, v, document.place("define", key, k)) for k, v in written.items())
            settings = {name: defaults.get(name) for name in signature.keywords}
            wiring = Wiring(signature.name, signature.positional, settings, lines, globs, found is self.own)
            found[signature.name] = wiring if isinstance(body, dict) else self._inherited(wiring)

    def _inherited(self, wiring: Wiring) -> Wiring:
        """`Sub(x): Base(setting=...)` has Base's lines."""
        value = wiring.lines[0].value
        match value.tree:
            case ast.Call(func=ast.Name(id=name), keywords=keywords):
                if base := self.own.get(name) or self.shipped.get(name):
                    given = {str(word.arg): Expression(word.value, value.place) for word in keywords}
                    return replace(base, settings=base.settings | given, ignore=base.ignore + wiring.ignore)
        return wiring


def known_name(class_name: str) -> str:
    """The name by which a class of upstream's is known; empty for a class from anywhere else."""
    module = class_name.rpartition(".")[0].removeprefix("yolov5.")  # as PyPI's yolov5 names its modules
    return _MODULES[module] + block_name(class_name) if module in _MODULES else ""
