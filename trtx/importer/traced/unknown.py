"""Handles modules that cannot be translated: the user's block replaces them, or they are an error."""

from collections import defaultdict
from collections.abc import Collection
from itertools import chain

import torch

from trtx.errors import TrtxError
from trtx.importer.leaves import leaf
from trtx.importer.output import block_name, printable, skeleton, unknown_module
from trtx.importer.traced.steps import Constant, Frame, Step, live_steps
from trtx.importer.traced.translation import Trace

_FINISH = "save that as blocks.yaml, finish it, and import again with use='blocks.yaml'"
_MOVE = "to write less, first move the model's own such calls to modules of their own"
_OTHER_WAYS = (
    "return the tensor that comes before, and finish in Python; or use other operations in the module;",
    "or export it to ONNX and build that file, if TensorRT's parser has these operations",
)
# ATen's operators that have no translation, but that a few of the netdef's functions can compute.
_COMPOSABLE = frozenset((
    "tan", "sinh", "cosh", "asinh", "acosh", "atanh", "log1p", "log2", "log10", "expm1", "exp2", "logit",
    "logsumexp", "log_sigmoid", "sign", "lerp", "hypot", "glu", "selu", "celu", "softshrink", "hardshrink",
    "threshold", "addcdiv", "addmm", "baddbmm", "outer", "tril", "triu", "diff", "cdist", "cosine_similarity",
    "lstm_cell", "gru_cell", "rnn_tanh", "rnn_relu",
))  # fmt: skip


def with_blocks(trace: Trace, module: torch.nn.Module, blocks: Collection[str]) -> Trace:
    """Collapse each call of a module whose class has one of these blocks into a single step."""
    groups: dict[tuple[Frame, ...], list[Step]] = defaultdict(list)
    for step in trace.steps:
        depths = (n for n, frame in enumerate(step.stack, 1) if block_name(frame.class_name) in blocks)
        if depth := next(depths, 0):
            groups[step.stack[:depth]].append(step)
    steps = list(trace.steps)
    for stack, group in groups.items():
        inside, path = set(group), stack[-1].path
        read = {x for step in group for x in step.sources if x not in inside}
        wanted = {*trace.outputs, *(x for step in steps if step not in inside for x in step.sources)}
        results = [step for step in group if step in wanted]
        state = module.get_submodule(path).state_dict()
        whole = results[0] if len(results) == 1 else Step("")
        whole.operands = [x for x in (*trace.inputs.values(), *steps) if x in read]
        whole.function, whole.settings, whole.stack = block_name(stack[-1].class_name), {}, stack
        whole.weights = {key: Constant(tensor, (f"{path}.{key}",)) for key, tensor in state.items()}
        parts = [step for step in results if step is not whole]
        for index, part in enumerate(parts):
            part.function, part.operands, part.settings = "item", [whole], {"index": index}
            part.stack, part.weights = stack[:-1], {}
        position = steps.index(group[-1])
        steps = [*(x for x in steps[:position] if x not in inside), whole, *parts, *steps[position + 1 :]]
    return Trace(trace.inputs, live_steps(steps, trace.outputs), trace.outputs)


def refuse_unknown(trace: Trace, module: torch.nn.Module) -> None:
    """Raise one error that lists every operation that has no translation.

    A class gets the skeleton of a block only if the language can express all that it lacks.
    """
    classes: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for step in trace.unknown:
        path = step.stack[-1].path if step.stack else ""
        classes[type(module.get_submodule(path)).__name__][path].append(step.settings["what"])
    if not classes:
        return
    skeletons: list[str] = []
    causes, remedies, is_beyond = [], {}, False
    for name, modules in classes.items():
        path = next(iter(modules))
        calls = dict.fromkeys(chain.from_iterable(modules.values()))
        others = f" (and {len(modules) - 1} more)" if len(modules) > 1 else ""
        where = printable(path) or "the model"
        causes.append(f"{where}{others} is a {printable(name)}, which calls {'; '.join(calls)}")
        if _COMPOSABLE.issuperset(call.removesuffix("_") for call in calls):
            skeletons += skeleton(name, _child_calls(module.get_submodule(path)))
            remedies[bool(path)] = _FINISH if path else _MOVE
        else:
            is_beyond = True
    if skeletons:
        skeletons[:0] = [
            "write these as blocks, with one line for each child:",
            "netdef: 1",
            "define:",
        ]
    count = len({step.settings["what"] for step in trace.unknown})
    raise TrtxError(
        f"netdefs have no function for {count} of the module's operations",
        *causes,
        *(_OTHER_WAYS if is_beyond else ()),
        *skeletons,
        *remedies.values(),
    )


def unknown_error(module: torch.nn.Module, path: str, cause: str, remedy: str) -> TrtxError:
    culprit = module.get_submodule(path)
    error = unknown_module(path, type(culprit).__name__, _child_calls(culprit), remedy)
    return TrtxError(error.cause, cause, *error.hints)


def _child_calls(module: torch.nn.Module) -> dict[str, str]:
    """Return the netdef call of each child and weight, or an empty string where none is known."""
    children = {}
    for name, child in module.named_children():
        try:
            call = leaf(f"{type(child).__module__}.{type(child).__name__}", vars(child))
        except TrtxError:
            call = None
        children[name] = call.text() if call else ""
    for name, tensor in module.state_dict().items():
        if "." not in name:
            children[name] = f"Param(shape={list(tensor.shape or [1])})"
    return children
