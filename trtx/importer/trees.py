"""Builds and merges the syntax trees of netdef expressions."""

import ast
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from trtx.importer.leaves import Call, literal
from trtx.importer.writer import expression_text
from trtx.netdef.syntax import Line

COUNTED = ("repeat", "chain", "each")  # the containers that set `i`


def parse(text: str) -> Any:
    return ast.parse(text, mode="eval").body


def call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function), list(arguments), [])


def applied(settings: Call, tensors: Sequence[ast.expr]) -> ast.Call:
    """Return the tree of a call with these tensors as its positional arguments."""
    tree = parse(settings.text())
    tree.args = list(tensors)
    return tree


def callee(tree: ast.AST) -> str:
    """Return the name that a tree calls, or an empty string if it is not a call."""
    return tree.func.id if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) else ""


def sequence(calls: Sequence[ast.expr]) -> ast.expr:
    """Return a `seq` of the calls, or a `repeat` if they are all the same."""
    if len({*map(expression_text, calls)}) == 1:
        return call("repeat", ast.Constant(len(calls)), calls[0])
    return call("seq", *calls)


def generalised(lines: Sequence[Line], width: int | None) -> tuple[tuple[Line, ...], dict[str, int]]:
    """Rewrite a block's width as `c` and its depth as `n`, so that other modules can share its lines.

    Returns the new lines, and the values that `c` and `n` have for this module.
    """
    lines = deepcopy(tuple(lines))
    nodes = [node for line in lines for node in ast.walk(line.value.tree)]
    taken = {node.id for node in nodes if isinstance(node, ast.Name)}
    taken.update(name for line in lines for name in (line.key, *line.aliases))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    settings = {}
    for node in calls if width and "c" not in taken else ():
        words = {word.arg: word for word in node.keywords if isinstance(word.value, ast.Constant)}
        if width and "c" in words and (share := _share(ast.literal_eval(words["c"].value), width)):
            if "g" in words and expression_text(words["g"].value) == expression_text(words["c"].value):
                words["g"].value = parse(share)
            words["c"].value, settings["c"] = parse(share), width
    counted = [line.value.tree for line in lines if callee(line.value.tree) in ("repeat", "chain")]
    match counted:
        case [ast.Call(args=[ast.Constant(value=int(count)), _]) as loop] if "n" not in taken:
            loop.args[0], settings["n"] = ast.Name("n"), count
    return tuple(lines), settings


def _share(channels: int, width: int) -> str:
    """Return `channels` as an expression in the width `c`, or an empty string if there is no simple one."""
    shares = {width / n: f"c // {n}" for n in (2, 4, 8, 16)} | {width * n: f"{n} * c" for n in (2, 3, 4)}
    return "c" if channels == width else shares.get(channels, "") if channels > 1 else ""


def by_index(trees: Sequence[Any]) -> ast.expr:
    """Return one expression that equals trees[i], with what the trees have in common written once."""
    first = trees[0]
    if len({*map(expression_text, trees)}) == 1:
        return first
    if all(isinstance(tree, ast.Constant) for tree in trees):
        return parse(f"{literal([tree.value for tree in trees])}[i]")
    if callee(first) not in ("", *COUNTED) and len({*map(_form, trees)}) == 1:
        merged = deepcopy(first)
        merged.args = [by_index(column) for column in zip(*(tree.args for tree in trees), strict=True)]
        for index, keyword in enumerate(merged.keywords):
            keyword.value = by_index([tree.keywords[index].value for tree in trees])
        return merged
    chosen = trees[-1]
    for index, tree in reversed(list(enumerate(trees[:-1]))):
        chosen = ast.IfExp(parse(f"i == {index}"), tree, chosen)
    return chosen


def _form(tree: Any) -> tuple[Any, ...]:
    return (callee(tree), len(tree.args), *(word.arg for word in tree.keywords)) if callee(tree) else ()
