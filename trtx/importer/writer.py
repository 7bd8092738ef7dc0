"""Prints a netdef's syntax trees as YAML. Both importers write their netdefs with it."""

import ast
import json
import re
from collections.abc import Iterable, Mapping, Sequence

from trtx.importer.leaves import literal
from trtx.netdef.parsing import VERSION
from trtx.netdef.syntax import Definition, Expression, Line

MAX_COLUMNS = 120


def netdef_text(
    inputs: Mapping[str, object],
    layers: Iterable[Line],
    outputs: Iterable[str],
    *,
    use: Sequence[str] = (),
    ignore: Sequence[str] = (),
    defaults: Iterable[str] = (),
    define: Iterable[Definition | str] = (),
    prefix: str = "",
) -> str:
    """Return a netdef that has these sections. Text in `defaults` and `define` is copied as it is."""
    rows = [
        f"netdef: {VERSION}",
        *_list("use", use),
        *_list("ignore", ignore),
        *_section("defaults", defaults),
        *_section("define", (each if isinstance(each, str) else definition_text(each) for each in define)),
        *_section("inputs", (f"{name}: {literal(shape)}" for name, shape in inputs.items())),
        *([f"prefix: {prefix}"] if prefix else []),
        *_section("layers", map(_line_text, layers)),
        f"outputs: [{', '.join(outputs)}]",
    ]
    return "\n".join(_wrapped(row) for text in rows for row in text.split("\n")) + "\n"


def _wrapped(row: str) -> str:
    """Break a long row after commas. YAML reads each break in a value or a list as a space."""
    if len(row) <= MAX_COLUMNS or "#" in row:
        return row
    indent = row[: len(row) - len(row.lstrip())]
    key, colon, value = row.partition(": ")
    if not colon:  # a signature, which as a key can take several lines only after a `?`
        return f"{_filled(f'{indent}? {row.strip()[:-1]}', indent)}\n{indent}:" if row.endswith("):") else row
    return _filled(value, indent, key + colon)


def _filled(text: str, indent: str, start: str = "") -> str:
    first, *pieces = re.split(r"(?<=,) (?=\S)", text)
    rows = [start + first]
    for piece in pieces:
        if len(rows[-1]) + len(piece) < MAX_COLUMNS:
            rows[-1] += f" {piece}"
        else:
            rows.append(f"{indent}    {piece}")
    return "\n".join(rows)


def definition_text(definition: Definition) -> str:
    """Return a definition's entry under `define:`, unindented."""
    signature, body = definition.signature, definition.body
    names = [*signature.positional, *(["*"] if signature.keywords else []), *signature.keywords]
    defaults = {name: f"{name}={expression_text(value.tree)}" for name, value in definition.defaults.items()}
    head = _scalar(f"{signature.name}({', '.join(defaults.get(name, name) for name in names)})")
    if isinstance(body, Expression):
        return f"{head}: {_scalar(expression_text(body.tree))}"
    return "\n".join(_section(head, map(_line_text, body)))


def expression_text(tree: ast.expr) -> str:
    """Return an expression as netdefs write it, with `true` for True and 1e-5 for 1e-05."""
    text = re.sub(r"(?<=\d)e-0", "e-", ast.unparse(tree))
    return re.sub(r"\b(True|False|None)\b(?!['\"])", lambda word: word[0].lower(), text)


def _line_text(line: Line) -> str:
    key = f"{line.key} as {', '.join(line.aliases)}" if line.aliases else line.key
    return f"{_scalar(key)}: {_scalar(expression_text(line.value.tree))}"


def _section(name: str, entries: Iterable[str]) -> list[str]:
    rows = [f"  {row}" for entry in entries for row in entry.split("\n")]
    return [f"{name}:", *rows] if rows else []


def _list(name: str, items: Sequence[str]) -> list[str]:
    words = [item if re.fullmatch(r"\w+(/\w+)+", item) else _quoted(item) for item in dict.fromkeys(items)]
    return [f"{name}: [{', '.join(words)}]"] if words else []


def _scalar(text: str) -> str:
    """Quote text that YAML would not read back as the same expression."""
    is_plain = re.match(r"[\w(]|\[[\w, ]+\]$", text) and not re.search(r"^null$|:\s|\s#|:$", text)
    return text if is_plain else _quoted(text)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())
