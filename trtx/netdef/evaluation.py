"""The interpreter. A value is a tensor (its Node), a number, a run-time size, a list, text or a function."""

import ast
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from trtx.errors import TrtxError, suggest
from trtx.graph import Node, ops
from trtx.graph.types import ANY
from trtx.netdef import (  # noqa: F401  (they fill the table)
    arithmetic,
    einsum,
    functions,
    indexing,
    leaves,
    queries,
    rearranging,
    requirements,
    sequences,
)
from trtx.netdef.arguments import AMOUNT, FUNCTIONS, TENSOR, TENSORS, Function, describe, match, usage
from trtx.netdef.draft import Draft, Site, located
from trtx.netdef.parsing import Netdef
from trtx.netdef.plugin_calls import PluginFunction
from trtx.netdef.syntax import Definition, Expression, Line
from trtx.nvidia import plugins

MAX_STEPS = 200_000
MAX_NESTING = 100  # expressions within expressions, through every block on the way
MAX_REPEATS = 1_000

_WORDS: dict[str, object] = {
    "true": True,
    "false": False,
    "none": None,
    "null": None,
    **{word: word for word in ("nearest", "bilinear", "bicubic", "zeros", "border", "reflection")},
    **{word: word for word in ("anchor", "grid", "dfl", "distances", *ANY)},
}
_CONTAINERS = ("seq", "repeat", "chain", "each", "loop")
_ELEMENTWISE: dict[type, ops.ElementwiseKind] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow",
}  # fmt: skip
_COMPARISONS: dict[type, ops.CompareKind] = {
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip


@dataclass(frozen=True)
class Scope:
    site: Site
    variables: ChainMap[str, Any]  # `_` among them, once there is a tensor

    def at(self, path: str, **variables: Any) -> "Scope":
        site = replace(self.site, path=path, claimed=False, parent=self.site.path, turn=None)
        return Scope(site, self.variables.new_child(variables))


class Interpreter:
    def __init__(self, netdef: Netdef) -> None:
        self.netdef = netdef
        self.draft = Draft()
        self.params: dict[str, Any] = {}
        self.steps = 0
        self.nesting = 0

    def run(self, expression: Expression, scope: Scope) -> Any:
        """Evaluate an expression at its own place, with the scope's origin as its callers."""
        site, callers = scope.site, scope.site.origin
        site.origin = (expression.place, *callers)
        try:
            return self.evaluate(expression.tree, scope)
        except TrtxError as error:
            raise located(error, site.origin) from None
        finally:
            site.origin = callers

    def run_line(self, line: Line, site: Site, variables: ChainMap[str, Any]) -> Any:
        value = self.run(line.value, Scope(site, variables))
        try:
            value = site.name_step(value) if isinstance(value, Node) else value
            parts = value if len(line.aliases) > 1 else [value] * len(line.aliases)
            if not isinstance(parts, list) or len(parts) != len(line.aliases):
                raise TrtxError(
                    f"cannot unpack {describe(value)} into {len(line.aliases)} names",
                    "give one name for each item",
                )
        except TrtxError as error:
            raise located(error, (line.value.place, *site.origin)) from None
        variables.update({line.key: value, **_latest(value), **dict(zip(line.aliases, parts, strict=True))})
        return value

    def evaluate(self, tree: ast.expr, scope: Scope) -> Any:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise TrtxError(f"calls nest past the limit of {MAX_NESTING}", "does a block call itself?")
        value = self._value(tree, scope)
        self.nesting -= 1
        self._spend(1 + arithmetic.check_limits(value))
        return value

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise TrtxError(f"expansion passes the limit of {MAX_STEPS:,} steps", "check the repeat counts")

    def _value(self, tree: ast.expr, scope: Scope) -> Any:
        match tree:
            case ast.Constant(value=int() | float() | str() | None):
                return tree.value
            case ast.Name():
                return self._look_up(tree.id, scope)
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, tree, scope)
            case ast.List() | ast.Tuple():
                return [self.evaluate(item, scope) for item in tree.elts]
            case ast.Attribute():
                return arithmetic.attribute(self.evaluate(tree.value, scope), tree.attr)
            case ast.Subscript():
                return arithmetic.item(self.evaluate(tree.value, scope), self.evaluate(tree.slice, scope))
            case ast.Slice():
                return slice(
                    *(end and self.evaluate(end, scope) for end in (tree.lower, tree.upper, tree.step))
                )
            case ast.IfExp():
                if indexing.is_mask(test := self.evaluate(tree.test, scope)):
                    raise TrtxError(
                        f"`if` is decided at build time, and its test is {describe(test)}",
                        "write where(test, a, b)",
                    )
                return self.evaluate(tree.body if test else tree.orelse, scope)
            case ast.BoolOp():
                operands = (self.evaluate(operand, scope) for operand in tree.values)
                return _combine(scope.site, "or" if isinstance(tree.op, ast.Or) else "and", operands)
            case ast.UnaryOp(op=ast.Not()):
                value = self.evaluate(tree.operand, scope)
                return indexing.logical(scope.site, "not", value) if indexing.is_mask(value) else not value
            case ast.UnaryOp(op=ast.UAdd()):
                return self.evaluate(tree.operand, scope)
            case ast.UnaryOp():
                return _operate(scope.site, ast.Sub, 0, self.evaluate(tree.operand, scope))
            case ast.BinOp():
                left = self.evaluate(tree.left, scope)
                return _operate(scope.site, type(tree.op), left, self.evaluate(tree.right, scope))
            case ast.Compare():
                values = [self.evaluate(operand, scope) for operand in (tree.left, *tree.comparators)]
                pairs = zip(tree.ops, values, values[1:], strict=False)
                return _combine(
                    scope.site, "and", (_operate(scope.site, type(op), a, b) for op, a, b in pairs)
                )
        raise TrtxError(f"`{ast.unparse(tree)}` is not part of the netdef language", "use a number or a name")

    def _look_up(self, name: str, scope: Scope) -> Any:
        for table in (scope.variables, self.netdef.definitions, FUNCTIONS):
            if name in table:
                return table[name]
        if name.lower() in _WORDS:
            return _WORDS[name.lower()]
        if name == "_":
            raise TrtxError("there is no tensor yet for this call to take", "pass one to it")
        known = [*scope.variables, *self.netdef.definitions, *FUNCTIONS, *_WORDS]
        raise TrtxError(f"nothing is named {name} here", suggest(name, known))

    def _call(self, name: str, tree: ast.Call, scope: Scope) -> Any:
        # A line such as `maxpool: maxpool(k=2)` hides the function only where a value is wanted.
        callee = variable = scope.variables.get(name)
        if not isinstance(variable, Function | Definition):
            callee = self.netdef.definitions.get(name) or FUNCTIONS.get(name)
        if callee is None and name in _CONTAINERS:
            return self._loop(tree, scope) if name == "loop" else self._contain(name, tree, scope)
        if callee is None and name not in arithmetic.NUMERIC:
            if name in scope.variables:
                raise TrtxError(f"{name} is {describe(variable)}", "it must be a function, such as relu")
            known = [*self.netdef.definitions, *FUNCTIONS, *_CONTAINERS, *arithmetic.NUMERIC]
            raise TrtxError(
                f"no block or function is named {name}",
                f"it is a shipped plugin: add `plugins: [{name}]`"
                if name in plugins.shipped()
                else f"{suggest(name, known)} (blocks come from define: and use:)",
            )
        positional = [self.evaluate(argument, scope) for argument in tree.args]
        settings = {str(setting.arg): self.evaluate(setting.value, scope) for setting in tree.keywords}
        if callee is None and settings:
            raise TrtxError(f"{name} takes no settings", "leave the names out")
        on_numbers = positional and not settings and not any(isinstance(x, Node) for x in positional)
        if callee is None or (on_numbers and name in arithmetic.NUMERIC and callee is FUNCTIONS.get(name)):
            return arithmetic.call_numeric(name, positional)
        return self._apply(callee, positional, settings, scope)

    def _apply(
        self, callee: Function | Definition, positional: list[Any], settings: dict[str, Any], scope: Scope
    ) -> Any:
        signature, site = callee.signature, scope.site
        first = next(iter(signature.positional), None)
        if not positional and first in signature.required and first not in settings:
            positional = [self._look_up("_", scope)]
        arguments = match(signature, positional, settings)
        variables = ChainMap(arguments, self.params)
        defaults = callee.defaults if isinstance(callee, Definition) else {}
        defaults = {**defaults, **self.netdef.defaults.get(signature.name, {})}
        for name in signature.positional + signature.keywords:
            if name not in arguments and name in defaults:
                arguments[name] = self.run(defaults[name], Scope(site, variables))
            elif name not in arguments and name in signature.required:
                raise TrtxError(f"{signature.name} needs {name}", f"call it as {usage(signature)}")
        is_module = signature.name[0].isupper() and not isinstance(callee, PluginFunction)
        if is_module:
            site.claim()
        if isinstance(callee, Function):
            return callee.run(site, **callee.check(arguments))

        variables.update(_latest(arguments.get(first or "")))
        if isinstance(callee.body, Expression):
            # The body stands in the caller's place, so its own capitalised call may take the same path.
            value = self.run(
                callee.body, Scope(replace(site, claimed=False) if is_module else site, variables)
            )
        else:
            for line in callee.body:
                value = self.run_line(line, site.line(line.key), variables)
        if is_module and isinstance(value, Node):
            site.name_result(value)
        return value

    def _count(self, name: str, tree: ast.expr, scope: Scope) -> int:
        count: int = AMOUNT.check(self.evaluate(tree, scope), f"{name}'s count")
        if count > MAX_REPEATS:
            raise TrtxError(f"{count:,} repeats pass the limit of {MAX_REPEATS:,}", "check the count")
        return count

    def _loop(self, tree: ast.Call, scope: Scope) -> Any:
        """Runs a block's lines as a `for` in a module's forward does: at the enclosing block's path."""
        if tree.keywords or len(tree.args) != 3:
            raise TrtxError("loop has the wrong arguments", "write loop(n, first state, Block(state))")
        count, state = self._count("loop", tree.args[0], scope), self.evaluate(tree.args[1], scope)
        for turn in range(count):
            site = replace(scope.site, path=scope.site.parent, claimed=False, turn=turn)
            variables = scope.variables.new_child({"state": state, "i": turn, **_latest(state)})
            state = self.evaluate(tree.args[2], Scope(site, variables))
        return state

    def _contain(self, name: str, tree: ast.Call, scope: Scope) -> Any:
        """Containers evaluate their children themselves, each at a path numbered as PyTorch would."""
        naming = {setting.arg: self.evaluate(setting.value, scope) for setting in tree.keywords}
        if naming.keys() - {"name", "first"} or (name != "seq" and len(tree.args) != 2):
            forms = {"seq": "A(), B(), ...", "each": "tensors, Block()"}
            raise TrtxError(
                f"{name} has the wrong arguments", f"write {name}({forms.get(name, 'n, Block()')})"
            )
        stem = naming.get("name", "")
        if not isinstance(stem, str) or (stem and not stem.isidentifier()):
            raise TrtxError(f"{name}'s name is {describe(stem)}", "give a word in quotes: name='layer'")
        first = AMOUNT.check(naming.get("first", 0), f"{name}'s first")
        scope.site.claim()
        children, sources = tree.args, None
        if name == "each":
            sources = TENSORS.check(self.evaluate(tree.args[0], scope), "each's first argument")
            children = [tree.args[1]] * len(sources)
        elif name != "seq":
            children = [tree.args[1]] * self._count(name, tree.args[0], scope)
        results: list[Node] = []
        for index, child in enumerate(children):
            variables = _latest(sources[index] if sources else results) | (
                {} if name == "seq" else {"i": index}
            )
            inner = scope.at(f"{scope.site.path}.{stem}{first + len(results)}", **variables)
            value = self.evaluate(child, inner)
            if value is not None or name != "seq":
                results.append(inner.site.name_step(TENSOR.check(value, f"{name}'s child {index}")))
                if not inner.site.claimed:
                    inner.site.name_result(results[-1])
        if name in ("chain", "each"):
            return results
        result = results[-1] if results else self._look_up("_", scope)
        scope.site.name_result(result)
        return result


def _latest(value: Any) -> dict[str, Any]:
    """What `_` becomes after this value: the tensor, or a list's last."""
    last = value[-1] if isinstance(value, list) and value else value
    return {"_": last} if isinstance(last, Node) else {}


def _combine(site: Site, kind: ops.LogicalKind, operands: Iterator[Any]) -> Any:
    """Works out `and` or `or`: element by element for bool tensors, and as Python does for other values."""
    value = next(operands)
    while indexing.is_mask(value) or bool(value) != (kind == "or"):
        try:
            following = next(operands)
        except StopIteration:
            break
        if not indexing.is_mask(value):
            value = following
        elif isinstance(following, Node):
            value = indexing.logical(site, kind, value, following)
        else:
            raise TrtxError(
                f"cannot work out {describe(value)} {kind} {describe(following)}",
                "put what is known at build time first",
            )
    return value


def _operate(site: Site, kind: type, a: Any, b: Any) -> Any:
    if not isinstance(a, Node) and not isinstance(b, Node):
        return arithmetic.calculate(kind, a, b)
    if kind in _COMPARISONS:
        return indexing.compare(site, _COMPARISONS[kind], a, b)
    if kind not in _ELEMENTWISE:
        raise TrtxError(
            f"tensors have no {arithmetic.OPERATORS[kind][0]}", "they take + - * / ** and comparisons"
        )
    return functions.elementwise(site, _ELEMENTWISE[kind], a, b)
