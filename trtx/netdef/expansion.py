"""From a netdef and a request to a graph with every shape, which needs no weights."""

import ast
import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trtx.errors import Place, TrtxError, suggest
from trtx.formats import catalog
from trtx.graph import Dim, Graph, Layer, Node, ops
from trtx.graph.dims import IndivisibleError, show, symbol
from trtx.netdef.arguments import FUNCTIONS, SIZES, Function, check_setting, describe, is_number
from trtx.netdef.draft import MAX_NODES, Draft, Site, located
from trtx.netdef.evaluation import MAX_STEPS, Interpreter, Scope
from trtx.netdef.parsing import Netdef
from trtx.netdef.syntax import Definition, Expression, Line, Signature, parse_expression

_STRIDES = [2**power for power in range(11)]
_SWITCHES = {"yes": True, "on": True, "1": True, "no": False, "off": False, "0": False}


@dataclass(frozen=True)
class Request:
    """Which of a netdef's networks is wanted."""

    variant: str | None = None
    params: Mapping[str, object] = field(default_factory=dict)  # values, or their text
    batch: Dim = 1
    size: tuple[Dim, Dim] | None = None  # for the last two axes of the first input
    place: object = None  # where the request was written, for messages
    channels: int | None = None  # for the first axis after the batch of the first input


def expand(netdef: Netdef, request: Request) -> Graph:
    interpreter = _start(netdef, request)
    try:
        return _expand(interpreter, request)
    except TrtxError as error:
        raise _size_error(interpreter, request, error) or error from None


def resolve(netdef: Netdef, request: Request) -> dict[str, Any]:
    """Every param's value."""
    return _start(netdef, request).params


def _start(netdef: Netdef, request: Request) -> Interpreter:
    """An interpreter that has its params: the netdef's, under the variant's, under the request's."""
    place = request.place or netdef.path
    if request.variant is not None and request.variant not in netdef.variants:
        remedy = suggest(request.variant, netdef.variants) or "it has no variants, so leave it out"
        raise TrtxError(f"{netdef.path.name} has no variant {request.variant}", remedy, place=place)
    for name in request.params:
        if name not in netdef.params:
            remedy = suggest(name, netdef.params) or "it has no params, so leave it out"
            raise TrtxError(f"{netdef.path.name} has no param {name}", remedy, place=place)
    given = dict(request.params)
    if request.size and request.size[0] == request.size[1] and isinstance(request.size[0], int):
        given["size"] = request.size[0]
    interpreter = Interpreter(netdef)
    for name, expression in netdef.params_of(request.variant).items():
        value = _param(interpreter, expression)
        if name in given:
            if type(value) is int and (name in netdef.fit or catalog.is_shipped(expression.place.file)):
                _check_count(name, given[name], place)
            where = place if isinstance(place, Place) else Place(str(place))
            value = _override(interpreter, name, value, given[name], where)
        interpreter.params[name] = value
    return interpreter


def _check_count(name: str, given: object, place: object) -> None:
    """Refuses `1.000` for a count: Python reads it as 1, and it is a thousand in much of the world."""
    if isinstance(given, str) and re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", text := given.strip()):
        remedy = f"write {text.replace('.', '')} or {text.partition('.')[0]}, with no separator"
        raise TrtxError(f"param {name} cannot be {text}", remedy, place=place)


def _param(interpreter: Interpreter, expression: Expression) -> Any:
    """A param's value. A call that lacks only its tensor, as leaky_relu(slope=0.1) does, is a function."""
    tree = expression.tree
    if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) and not tree.args:
        callee = FUNCTIONS.get(tree.func.id)
        if (
            callee
            and callee.signature.positional == ("x",)
            and tree.func.id not in interpreter.netdef.definitions
        ):
            return Definition(Signature(ast.unparse(tree), ("x",), (), frozenset("x")), {}, expression)
    return _setting(interpreter, expression)


def _setting(interpreter: Interpreter, expression: Expression) -> Any:
    """The value of a param, or of an input's shape, which can read the inputs before it."""
    scratch = Draft()
    variables = ChainMap(dict(interpreter.params), interpreter.draft.nodes)
    value = interpreter.run(expression, Scope(Site(scratch, "", (), ""), variables))
    if scratch.nodes:
        raise TrtxError("a tensor cannot be made here", "move it under layers:", place=expression.place)
    return value


def _override(interpreter: Interpreter, name: str, default: Any, given: object, place: Place) -> Any:
    if isinstance(default, bool) and str(given).lower() in _SWITCHES:
        return _SWITCHES[str(given).lower()]
    try:
        value = _param(interpreter, parse_expression(given, place))
    except TrtxError as error:
        raise TrtxError(f"param {name}: {error.cause}", *error.hints, place=error.place) from None
    if default is not None and _kind(value) != _kind(default):
        remedy = f"it must be {_kind(default)}; the netdef has {describe(default)}"
        raise TrtxError(f"param {name} is {describe(value)}", remedy, place=place)
    return value


def _kind(value: object) -> str:
    if isinstance(value, Function | Definition):
        return "a function"
    names = {bool: "true or false", list: "a list", str: "a string"}
    return "a number" if is_number(value) else names.get(type(value), "none")


def _expand(interpreter: Interpreter, request: Request) -> Graph:
    netdef = interpreter.netdef
    _check_defaults(netdef)
    variables: ChainMap[str, Any] = ChainMap({}, interpreter.params)
    for index, (name, expression) in enumerate(netdef.inputs.items()):
        own = request if index == 0 else Request(batch=request.batch)
        variables[name] = _input(interpreter, name, expression, own)
        variables.setdefault("_", variables[name])
    for line in netdef.layers:
        path = f"{netdef.prefix}.{line.key}" if netdef.prefix else line.key
        try:
            interpreter.draft.check_free(path)
            site = Site(interpreter.draft, path, (), path, parent=netdef.prefix)
            interpreter.run_line(line, site, variables)
            _name_layer(line, replace(site, origin=(line.value.place,)), variables)
        except TrtxError as error:
            raise located(error, (line.value.place,)) from None
    graph = interpreter.draft.finish({})
    return interpreter.draft.finish(
        {name: _output(graph, name, variables, place) for name, place in netdef.outputs.items()}
    )


def _check_defaults(netdef: Netdef) -> None:
    known: dict[str, Function | Definition] = {**FUNCTIONS, **netdef.definitions}
    for name, settings in netdef.defaults.items():
        for setting, expression in settings.items():
            try:
                if name not in known:
                    raise TrtxError(f"no block or function is named {name}", suggest(name, known))
                check_setting(known[name].signature, setting)
            except TrtxError as error:
                raise located(error, (expression.place,)) from None


def _input(interpreter: Interpreter, name: str, expression: Expression, request: Request) -> Node:
    batch, size = request.batch, request.size
    site = Site(interpreter.draft, name, (expression.place,), name)
    try:
        shape = SIZES.check(_setting(interpreter, expression), f"the shape of {name}")
        if request.channels:
            shape = (request.channels, *shape[1:])
        if size and len(shape) < 2:
            raise TrtxError(f"{name} is {show(shape)}, which has no height and width", "leave the size out")
        return site.leaf(ops.Input((batch, *shape[:-2], *size) if size else (batch, *shape)))
    except TrtxError as error:
        raise located(error, site.origin) from None


def _name_layer(line: Line, site: Site, variables: Mapping[str, Any]) -> None:
    """Make a top-level line's path and aliases known to the graph."""
    if isinstance(variables[line.key], Node) and not site.claimed:
        site.name_result(variables[line.key])
    for alias in line.aliases:
        node = variables[alias]
        known = site.draft.layers[alias].node if alias in site.draft.layers else alias
        if isinstance(node, Node) and known != node.name and not alias.startswith("_"):
            site.draft.check_free(alias)
            site.draft.layers[alias] = Layer(node.name, site.origin)


def _output(graph: Graph, name: str, variables: Mapping[str, Any], place: Place) -> str:
    named = graph[name] if name in graph.by_name or name in graph.layers else None
    node = variables.get(name, named)
    if node is None:
        known = [key for key, value in variables.items() if isinstance(value, Node)]
        raise TrtxError(f"no layer is named {name}", suggest(name, [*known, *graph.layers]), place=place)
    if not isinstance(node, Node):
        raise TrtxError(f"{name} is {describe(node)}", "an output must be one tensor", place=place)
    if isinstance(node.op, ops.Input):
        raise TrtxError(f"{name} is an input", "an output must be a layer's result", place=place)
    if named and named.name != node.name:
        raise TrtxError(
            f"{name} names a layer's own result, and its line goes on to compute {node.name}",
            f"write `{name} as result:` on that line, and list `result` here",
            place=place,
        )
    return node.name


def _size_error(failed: Interpreter, request: Request, error: TrtxError) -> TrtxError | None:
    """A plainer error, if the input's size is the cause: run-time sizes reveal the multiple needed."""
    if failed.steps > MAX_STEPS or len(failed.draft.nodes) >= MAX_NODES:
        return None  # trying again would only delay the refusal
    image = next(iter(failed.draft.nodes.values()), None)
    sides = [side for side in image.shape[2:] if isinstance(side, int)] if image else []
    if image is None or len(image.shape) != 4 or len(sides) != 2:
        return None
    for stride in _STRIDES:
        trial = replace(request, size=(stride * symbol("height"), stride * symbol("width")))
        try:
            _expand(_start(failed.netdef, trial), trial)
        except IndivisibleError:
            continue
        except TrtxError:
            return None
        if not any(side % stride for side in sides):
            return None
        below = "x".join(str(max(side // stride, 1) * stride) for side in sides)
        above = "x".join(str(-(-side // stride) * stride) for side in sides)
        return TrtxError(
            f"the size {sides[0]}x{sides[1]} does not suit {failed.netdef.path.name}: "
            f"height and width must be multiples of {stride}",
            f"{error.place}: {error.cause}",
            f"use {' or '.join(dict.fromkeys([below, above]))}",
            place=request.place or image.origin[0],
        )
    return None
