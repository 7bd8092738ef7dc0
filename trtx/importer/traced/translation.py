"""Translates an exported program into steps, folding whatever does not depend on the inputs' values."""

import operator
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

from trtx.errors import TrtxError
from trtx.importer.traced import arithmetic, indexing, layers, layout, sampling, sequences  # noqa: F401  (they fill the table)
from trtx.importer.traced.formulas import is_writable
from trtx.importer.traced.sizes import Symbols, has_sides, in_example, is_symbolic
from trtx.importer.traced.steps import (
    TRANSLATIONS,
    Constant,
    Frame,
    Recorder,
    Step,
    UnsupportedError,
    live_steps,
)

# These read only their argument's shape.
_LIKE = (
    "zeros_like", "ones_like", "full_like", "empty_like", "new_zeros", "new_ones", "new_full", "new_empty",
)  # fmt: skip
_UNIFORM = (*_LIKE, "zeros", "ones", "full", "empty")  # these give one value throughout


@dataclass
class Trace:
    inputs: dict[str, Step]
    steps: list[Step]  # each after its operands, and without the inputs
    outputs: list[Step]

    @property
    def takes_other_sizes(self) -> bool:
        return any(has_sides(size) for x in self.inputs.values() for size in x.shape)

    @property
    def unknown(self) -> list[Step]:
        return [step for step in self.steps if step.function == "unknown"]


class _NotFunctionalError(Exception):
    """The graph writes through a view, or holds a region such as `torch.no_grad()`."""


def translate(program: ExportedProgram, module: torch.nn.Module, free_sides: bool) -> Trace:
    """Return a program's steps. With `free_sides` they hold at any size, if a netdef can say that."""
    try:
        return _most_general(program, module, free_sides, functional=False)
    except _NotFunctionalError:
        return _most_general(program.run_decompositions({}), module, free_sides, functional=True)


def _most_general(program: ExportedProgram, module: torch.nn.Module, free: bool, functional: bool) -> Trace:
    general = _Translator(program, module, free, functional).run()
    if not general.takes_other_sizes:
        return general
    given = (x for step in general.steps for x in (*step.operands, *step.settings.values()))
    sizes = (size for x in given for size in (x if isinstance(x, list) else [x]) if is_symbolic(size))
    writable = all(map(is_writable, sizes))
    if writable and not general.unknown:
        return general
    special = _Translator(program, module, False, functional).run()
    return general if writable and len(general.unknown) == len(special.unknown) else special


class _Translator:
    def __init__(
        self, program: ExportedProgram, module: torch.nn.Module, free: bool, functional: bool
    ) -> None:
        self.program, self.functional = program, functional
        names = program.graph_signature.user_inputs
        self.symbols = Symbols([x.meta["val"] for x in program.graph.nodes if x.name in names], free)
        self.modules = dict(module.named_modules(remove_duplicate=False))
        self.state = module.state_dict(keep_vars=True)
        self.recorder = Recorder()
        self.values: dict[Node, Any] = {}
        self.weights: dict[int, Constant] = {}  # by the address of their values

    def run(self) -> Trace:
        inputs = self._placeholders()
        self._require(list(inputs.values()))
        *nodes, last = self.program.graph.nodes
        for node in nodes:
            if node.op != "placeholder":
                self.values[node] = self._value(node)
        self.recorder.stack = ()
        outputs: list[Step] = []
        for specification, node in zip(self.program.graph_signature.output_specs, last.args[0], strict=True):
            value = self.values[node] if isinstance(node, Node) else None
            if specification.kind == OutputKind.USER_OUTPUT and isinstance(value, Step | Constant):
                # Each output needs a layer of its own.
                is_own = isinstance(value, Step) and value not in (*outputs, *inputs.values())
                outputs.append(
                    value if isinstance(value, Step) and is_own else self.recorder.add("*", value, 1)
                )
        return Trace(inputs, live_steps(self.recorder.steps, outputs), outputs)

    def _placeholders(self) -> dict[str, Step]:
        keys, inputs = defaultdict(list), {}
        for key, tensor in self.state.items():
            keys[id(tensor)].append(key)
        stored = {**self.program.constants, **self.program.state_dict}
        for specification, node in zip(
            self.program.graph_signature.input_specs, self.program.graph.nodes, strict=False
        ):
            if specification.kind == InputKind.USER_INPUT:
                self.values[node] = inputs[node.name] = Step(
                    "input", shape=self.symbols.shape(node.meta["val"])
                )
            else:
                key = str(specification.target)
                names = keys[id(self.state[key])] if key in self.state else ()
                weight = self.values[node] = Constant(stored[key].detach().clone(), tuple(names))
                self.weights[weight.tensor.data_ptr()] = weight
        return inputs

    def _require(self, inputs: list[Step]) -> None:
        """Add the steps that refuse a size for which the trace does not hold."""
        for x in inputs:
            sides = x.shape[1:][-2:]
            if len(sides) == 2 and not all(map(is_symbolic, sides)):
                self.recorder.add("require", x, size=list(sides))
        for test in dict.fromkeys(self.symbols.branches()):
            self.recorder.add("require", inputs[0], that=test)

    def _stack(self, node: Node) -> tuple[Frame, ...]:
        return tuple(
            Frame(call, path, type(self.modules[path]).__name__)
            for call, (path, _) in node.meta.get("nn_module_stack", {}).items()
            if path and path in self.modules
        )

    def _value(self, node: Node) -> Any:
        example, to = node.meta.get("val"), self.recorder
        if isinstance(node.target, torch._ops.HigherOrderOperator) and not self.functional:
            raise _NotFunctionalError
        if (
            isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool)
            and example.node.hint is not None
        ):
            return self.symbols.size(example)
        arguments, named = map_arg((node.args, node.kwargs), lambda each: self.values[each])
        if node.target is operator.getitem:
            return operator.getitem(*arguments)  # type: ignore[call-overload]
        if example is None:  # an assertion
            return None
        given: list[Any] = []
        map_aggregate((arguments, named), given.append)
        sources = [value for value in given if isinstance(value, Step)]
        schema = getattr(node.target, "_schema", None)
        name = schema.name.removeprefix("aten::") if schema else getattr(node.target, "__name__", "")
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        is_random = is_random and "dropout" not in name and "attention" not in name
        to.stack = self._stack(node)
        to.result = self.symbols.shape(example) if isinstance(example, torch.Tensor) else ()
        if schema and not is_random and (not sources or name in _LIKE):
            if not any(map(has_sides, (*given, *to.result))):
                return _computed(node, arguments, named, self.weights)
            if name in _UNIFORM and not has_sides(_by_name(schema, arguments, named).get("fill_value")):
                value = _computed(node, arguments, named, self.weights).tensor.flatten()[0]
                with suppress(TrtxError):
                    return self._shaped(layout.filled(to, to.result, value), example)
        if schema and schema.is_mutable and not self.functional and _is_seen_elsewhere(node):
            raise _NotFunctionalError
        translation, what = TRANSLATIONS.get(name.removesuffix("_")), name
        try:
            result = translation and translation(to, *arguments[:1], **_by_name(schema, arguments, named))
        except UnsupportedError as error:
            result, what = None, f"{name} with {error}"
        except TrtxError as error:
            result, what = None, f"{name}, where {error.cause}"
        if not isinstance(example, list | tuple):
            return self._shaped(result or to.unknown(what, sources), example)
        parts = [*(result or ()), *[None] * len(example)]
        return [
            self._shaped(part or to.unknown(what, sources), each)
            for part, each in zip(parts, example, strict=False)
        ]

    def _shaped(self, value: Any, example: Any) -> Any:
        if isinstance(value, Step) and isinstance(example, torch.Tensor):
            value.shape = self.symbols.shape(example)
        return value


def _by_name(schema: Any, arguments: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
    """Return every argument but the first by name, with the defaults filled in."""
    return {
        each.name: arguments[index] if index < len(arguments) else named.get(each.name, each.default_value)
        for index, each in enumerate(schema.arguments)
        if index
    }


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    schema = getattr(node.target, "_schema", None)
    return bool(schema and not schema.is_mutable and schema.returns and schema.returns[0].alias_info)


def _is_seen_elsewhere(write: Node) -> bool:
    """Say whether an in-place operator also changes a tensor that the graph knows by another name."""
    target = write.all_input_nodes[0]
    return "copy_" in str(write.target) or _is_view(target) or any(map(_is_view, target.users))


def _computed(
    node: Node, arguments: tuple[Any, ...], named: Mapping[str, Any], weights: Mapping[int, Constant]
) -> Any:
    """Evaluate an operator whose result does not depend on the inputs' values."""

    def plain(value: Any) -> Any:
        if isinstance(value, Step):
            return torch.zeros([in_example(size) for size in value.shape])
        return value.tensor if isinstance(value, Constant) else in_example(value)

    assert callable(node.target)
    result = node.target(*map_aggregate(arguments, plain), **map_aggregate(dict(named), plain))
    if isinstance(result, list | tuple):
        return [Constant(part) for part in result]
    if not isinstance(result, torch.Tensor):
        return result
    # A view of a weight that differs from it only by axes of 1 keeps its key.
    weight = weights.get(result.data_ptr())
    is_same = weight and weight.tensor.squeeze().is_set_to(result.squeeze())
    return Constant(result, weight.keys if weight and is_same else ())
