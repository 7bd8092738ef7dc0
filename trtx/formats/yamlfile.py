"""YAML as plain data in which every scalar stays text and every entry remembers its line."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import yaml

from trtx.errors import Place, TrtxError
from trtx.formats.files import read_text

MAX_BYTES = 1_000_000
MAX_NESTING = 32
MAX_ENTRIES = 100_000  # with aliases expanded

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Document:
    file: str
    data: Any  # nested dicts, lists and strings; None for an empty or null value
    lines: dict[Keys, int]

    def place(self, *keys: str | int) -> Place:
        """Returns the line of the deepest of these nested keys and indices that exists."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return Place(self.file, self.lines.get(keys))


def read(path: Path) -> Document:
    return parse(read_text(path, MAX_BYTES), str(path))


def parse(text: str, file: str) -> Document:
    if len(text) > MAX_BYTES:
        raise TrtxError(f"is larger than the limit of {MAX_BYTES:,} bytes", place=Place(file))
    try:
        root = _compose(text)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except yaml.reader.ReaderError as error:
        place = Place(file, text.count("\n", 0, error.position) + 1)
        raise TrtxError("holds a control character", "is it a text file?", place=place) from None
    flattener = _Flattener(text, file)
    return Document(file, None if root is None else flattener.flatten(root, ()), flattener.lines)


@lru_cache(maxsize=64)
def _compose(text: str) -> yaml.Node | None:
    """PyYAML is slow, and every netdef reads the same files of blocks. Nothing changes the nodes."""
    return yaml.compose(text, _Loader)


class _Loader(yaml.SafeLoader):
    """Stops at the limits while it reads, before PyYAML's recursion or scanning can run away."""

    depth = 0
    entries = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.entries += 1
        if self.depth > MAX_NESTING or self.entries > 2 * MAX_ENTRIES:  # a key and a value each
            raise yaml.MarkedYAMLError(problem=_TOO_BIG, problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


_TOO_BIG = f"it passes the limit of {MAX_NESTING} levels or {MAX_ENTRIES:,} entries"


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> TrtxError:
    mark = error.problem_mark
    line = mark.line + 1 if mark else None
    cause = ", ".join(part for part in (error.context, error.problem) if part)
    remedy = "check the indentation, and put quotes round a value that holds `: ` or starts with a symbol"
    if mark and text[mark.index : mark.index + 1] == "\t":
        cause, remedy = "a tab cannot indent or separate", "use spaces"
    elif error.problem == _TOO_BIG:
        remedy = "make it flatter or smaller"
    elif mark and text.startswith("```", mark.index):
        cause, remedy = "this line is a Markdown code fence", "remove it, and its twin"
    elif pasted := re.search(r"(?m)(^ *|[:-])\xa0", text):
        line = text.count("\n", 0, pasted.end()) + 1
        cause, remedy = "a no-break space cannot indent or separate", "type an ordinary space in its place"
    elif glued := _glued(text, error):
        line, pair = glued
        cause, remedy = f"`{pair[0].strip()}` has no space after its colon", _write(pair)
    elif error.context_mark and error.context_mark.line + 1 != line:
        cause += f" (begun on line {error.context_mark.line + 1})"
    return TrtxError(f"cannot be read as YAML: {cause}", remedy, place=Place(file, line))


def _glued(text: str, error: yaml.MarkedYAMLError) -> tuple[int, re.Match[str]] | None:
    """A line such as `size:640`, which YAML objects to only on reaching the next key."""
    mark = error.context_mark if "simple key" in (error.context or "") else error.problem_mark
    lines = text.splitlines()[: mark.line + 1] if mark else []
    stated = [(number, line) for number, line in enumerate(lines, 1) if line.partition("#")[0].strip()]
    for number, line in stated[-2:]:
        if pair := re.fullmatch(r" *(\w+):([^\s:](?:(?!: ).)*)", line):
            return number, pair
    return None


class _Flattener:
    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        self.lines: dict[Keys, int] = {}
        self.entries = 0

    def refuse(self, node: yaml.Node, cause: str, remedy: str) -> NoReturn:
        raise TrtxError(cause, remedy, place=Place(self.file, node.start_mark.line + 1))

    def flatten(self, node: yaml.Node, keys: Keys) -> Any:
        self.entries += 1
        if self.entries > MAX_ENTRIES or len(keys) > MAX_NESTING:
            self.refuse(node, f"with its aliases expanded, {_TOO_BIG}", "use fewer aliases")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            self.lines.update({(*keys, i): item.start_mark.line + 1 for i, item in enumerate(node.value)})
            return [self.flatten(item, (*keys, i)) for i, item in enumerate(node.value)]
        return self.flatten_mapping(node, keys)

    def flatten_mapping(self, node: Any, keys: Keys) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        if node.flow_style:
            self.check_commas(node)
        for key, value in sorted(node.value, key=lambda entry: not entry[0].tag.endswith(":merge")):
            if not isinstance(key, yaml.ScalarNode):
                self.refuse(key, "a key must be plain text", "put quotes round it")
            if key.tag.endswith(":merge"):
                sources = self.flatten(value, (*keys, key.value))
                for source in sources if isinstance(sources, list) else [sources]:
                    if not isinstance(source, dict):
                        self.refuse(key, "`<<` merges only mappings", "point it at a mapping's anchor")
                    merged = source | merged
                continue
            if key.value in own:
                first = self.lines[(*keys, key.value)]
                self.refuse(key, f"{key.value} is already given on line {first}", "remove or rename one")
            self.lines[(*keys, key.value)] = key.start_mark.line + 1
            own[key.value] = self.flatten(value, (*keys, key.value))
        return merged | own

    def check_commas(self, node: yaml.Node) -> None:
        """Refuses the slips that YAML reads, between braces, as a key with no value.

        A lone name may be meant, so it is left for the reader that knows the keys.
        """
        bare = [
            isinstance(key, yaml.ScalarNode)
            and not value.value
            and ":" not in self.text[key.end_mark.index : value.start_mark.index]
            for key, value in node.value
        ]
        for index, (key, _) in enumerate(node.value):
            if not bare[index] or key.value.isidentifier():
                continue
            if pair := re.fullmatch(r"([\w.]+) ?[:\uff1a]\s*(.+)", key.value):
                self.refuse(key, f"`{key.value}` has no space after its colon", _write(pair))
            owner = max((before for before in range(index) if not bare[before]), default=None)
            if owner is not None and isinstance(node.value[owner][1], yaml.ScalarNode):
                last = next((after for after in range(index, len(bare)) if not bare[after]), len(bare)) - 1
                name, value = node.value[owner]
                written = self.text[value.start_mark.index : node.value[last][0].end_mark.index]
                if "(" in written or not re.match(r"[A-Za-z_]\w*[ =]", key.value):
                    cause = f"the comma in `{name.value}: {written}` ends the value at {value.value}"
                    self.refuse(key, cause, comma_remedy(written))
            pair = re.fullmatch(r"([\w.]+)[ =]+(.+)", key.value)
            self.refuse(key, f"`{key.value}` is a key with no colon or value", _write(pair))


def _write(pair: re.Match[str] | None) -> str:
    return f"write `{pair[1]}: {pair[2]}`" if pair else "write `{name: value}`, or a list as `[a, b]`"


def comma_remedy(written: str) -> str:
    """Says how to write a value whose commas were meant as part of it."""
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", written):
        return f"write {written.replace(',', '')}, with no separator"
    if re.fullmatch(r"-?0,\d+", written):
        return f"write {written.replace(',', '.')}: a number takes a decimal point"
    if re.fullmatch(r"-?\d+,\d+", written):
        return f"write {written.replace(',', '.')} for one number, or [{written.replace(',', ', ')}] for two"
    if re.search(r"(?<![\d.])0,\d", written):
        return "write decimals with a point, and a list in brackets, as in [0.5, 0.25]"
    if "(" in written:
        return f'put quotes round it: "{written}"'
    return f"write a list in brackets: [{written}]"
