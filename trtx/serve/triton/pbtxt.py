"""Protobuf's text format, which Triton's configs are written in."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any


class Symbol(str):
    """A member of an enumeration, which takes no quotes."""


def dumps(message: Mapping[str, Any]) -> str:
    """A list repeats its field, and so does a map's list of `{key, value}`. None leaves a field out."""
    return "".join(
        _field(name, item)
        for name, value in message.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    )


def entries(pairs: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": value} for key, value in pairs.items()]


def _field(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        body = textwrap.indent(dumps(value), "  ")
        return f"{name} {{\n{body}}}\n" if body else f"{name} {{}}\n"
    if isinstance(value, Symbol):
        return f"{name}: {value}\n"
    if isinstance(value, str):
        plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in value.encode())
        return f'{name}: "{"".join(plain)}"\n'
    return f"{name}: {json.dumps(value)}\n"
