"""Makes a model follow what its checkpoint states and its weights cannot: size, activations and epsilons.

trtx's own defaults give way to the checkpoint. What the user wrote stays, with a warning where it differs.
"""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import get_args

from trtx import netdef
from trtx.compiler.config import Config
from trtx.formats import catalog
from trtx.graph import Graph, Node, ops
from trtx.graph.yolo import YoloDecode
from trtx.netdef.arguments import FUNCTIONS, describe
from trtx.netdef.binding import WrongWeightsError
from trtx.weights import Metadata, Weights
from trtx.weights.metadata import Settings

log = logging.getLogger(__name__)

_STATED = "from the checkpoint"
_SOLVED = "fitted to the weights' sizes"


@dataclass(frozen=True)
class Fitted:
    """One thing that a build did not take from its config."""

    name: str  # such as classes, size, channels, activation or epsilon
    value: str
    source: str  # a phrase to print after the value


@dataclass(frozen=True)
class _Difference:
    path: str
    stated: str
    built: str
    node: Node | None = None  # None for a module that has no node of its own
    op: ops.Op | None = None  # what the node must be, where that is all that differs


def with_training_size(config: Config, definition: netdef.Netdef, metadata: Metadata) -> Config | None:
    """Returns the config at the checkpoint's size, unless there is none or the user chose a size."""
    default = definition.params_of(config.settings.variant).get("size")
    written = [default, next(iter(definition.inputs.values()))]
    if config.gives_size or not all(x and catalog.is_shipped(x.place.file) for x in written):
        return None
    if metadata.size is None:
        return None
    request = netdef.Request(config.settings.variant, config.settings.params, place=config.path)
    heads = (node.op for node in netdef.expand(definition, request).nodes)
    # Upstream trains at the next multiple of the coarsest stride.
    step = max((max(op.strides) for op in heads if isinstance(op, YoloDecode)), default=1)
    size = tuple(step * math.ceil(side / step) for side in metadata.size)
    return replace(config, settings=config.settings.model_copy(update={"size": (size,) * 3}))


def follow(
    config: Config, definition: netdef.Netdef, graph: Graph, weights: Weights
) -> tuple[Graph, list[Fitted]]:
    """Returns the graph with the checkpoint's activations and epsilons, and says which it took.

    A shipped netdef that differs in any other way is refused.
    """
    shipped = catalog.is_shipped(definition.path)

    def is_default(difference: _Difference) -> bool:
        places = difference.node.origin if difference.node else ()
        chosen = "act" in config.settings.params and difference.path in weights.facts.activations
        return shipped and not chosen and all(catalog.is_shipped(place.file) for place in places)

    differences = list(_at_nodes(graph, weights.facts))
    followed = {x.node.name: x for x in differences if x.node and x.op and is_default(x)}
    changed = {name: x.op for name, x in followed.items() if x.op}
    nodes = (replace(node, op=changed[node.name]) if node.name in changed else node for node in graph.nodes)
    graph = replace(graph, nodes=tuple(nodes))
    left = [x for x in differences if not (x.node and x.node.name in followed)]
    if shipped and not config.settings.replace:
        left += _elsewhere(graph, weights.facts, definition.ignore)
    if refused := [x for x in left if is_default(x)]:
        node = refused[0].node
        raise WrongWeightsError(
            _summary(refused, definition),
            *_switches(refused[0], definition),
            place=node.origin[-1] if node else definition.path,
        )
    if left:
        log.warning(
            "%s; that is kept, so results will differ from the checkpoint's", _summary(left, definition)
        )
    kinds = {
        "activation": [x.stated for x in followed.values() if isinstance(x.op, ops.Activation)],
        "epsilon": [x.stated.split()[-1] for x in followed.values() if not isinstance(x.op, ops.Activation)],
    }
    return graph, [Fitted(name, _tally(values), _STATED) for name, values in kinds.items() if values]


def fitted_params(
    config: Config, definition: netdef.Netdef, request: netdef.Request, metadata: Metadata, resized: bool
) -> Iterator[Fitted]:
    """Yields what binding decided, and the functions that a shipped netdef assumes of bare weights."""
    for name, value in request.params.items():
        if name not in config.settings.params:
            yield Fitted(name, describe(value), _STATED if name in metadata.params else _SOLVED)
    if request.channels:
        yield Fitted("channels", str(request.channels), _SOLVED)
    if resized and request.size:
        yield Fitted("size", "x".join(map(str, request.size)), _STATED)
    if metadata.activations or metadata.settings:
        return
    for name, default in definition.params_of(request.variant).items():
        function = getattr(default.tree, "id", "")
        if function in FUNCTIONS and name not in request.params and catalog.is_shipped(default.place.file):
            yield Fitted(
                name, function, f"assumed, since the weights do not say; --set {name}=... changes it"
            )


def _tally(values: list[str]) -> str:
    counts = Counter(values).most_common()
    return ", ".join(f"{value} in {count} layer{'s' * (count > 1)}" for value, count in counts)


def _summary(differences: list[_Difference], definition: netdef.Netdef) -> str:
    first, more = differences[0], len(differences) - 1
    others = f" ({more:,} more differ{'s' * (more == 1)})" if more else ""
    built = f"{first.built} as {definition.path.name} builds it"
    return f"{first.path} is {first.stated} in the checkpoint, and {built}{others}"


def _switches(difference: _Difference, definition: netdef.Netdef) -> Iterator[str]:
    """Yields a remedy for each param that chooses the function which differs, as LeNet's `pool` does."""
    stated, built = (text.partition("(")[0] for text in (difference.stated, difference.built))
    for name, default in definition.params.items():
        if getattr(default.tree, "id", None) == built and stated != built and stated.endswith("pool"):
            yield f"add --set {name}={stated}"


def _at_nodes(graph: Graph, metadata: Metadata) -> Iterator[_Difference]:
    """Yields the differences of the modules that have a node at their path."""
    for path, (kind, alpha) in metadata.activations.items():
        node, stated = graph.by_name.get(path), _activation_text(kind, alpha)
        if node and isinstance(node.op, ops.Activation):
            if (built := _activation_text(node.op.kind, node.op.alpha)) != stated:
                known = [name for name in get_args(ops.ActivationKind) if name == kind]
                yield _Difference(
                    path, stated, built, node, ops.Activation(known[0], alpha) if known else None
                )
        elif not node and kind != "identity" and (norm := _ends_in_norm(graph, path.removesuffix(".act"))):
            yield _Difference(path, stated, "identity", norm)
    for path, epsilon in metadata.epsilons.items():
        node = graph.by_name.get(path)
        if node and isinstance(op := node.op, ops.Scale | ops.LayerNorm) and op.epsilon != epsilon:
            stated, built = (f"of epsilon {value:g}" for value in (epsilon, op.epsilon))
            if stated != built:
                yield _Difference(path, stated, built, node, replace(op, epsilon=epsilon))
    for path, settings in metadata.settings.items():
        if "add" in settings and path in graph.layers:
            adds = graph[path].op == ops.Elementwise("add")
            if adds != settings["add"]:
                stated, built = ("residual" if x else "not residual" for x in (settings["add"], adds))
                yield _Difference(path, stated, built, replace(graph[path], origin=graph.layers[path].origin))
        elif (node := graph.by_name.get(path)) and "call" in settings:
            own = _settings(node.op)
            if own and not settings.items() <= own.items():
                yield _Difference(path, _call_text(settings), _call_text(own), node)


def _elsewhere(graph: Graph, metadata: Metadata, ignore: Iterable[str]) -> Iterator[_Difference]:
    """Yields the weightless modules that have no node at their path, and whose like is nowhere else."""
    built = [_settings(node.op) for node in graph.nodes]
    activations = {
        _activation_text(x.op.kind, x.op.alpha) for x in graph.nodes if isinstance(x.op, ops.Activation)
    }
    missing = {
        path: text
        for path, stated in metadata.activations.items()
        if (text := _activation_text(*stated)) not in {"identity", *activations}
    }
    for path, settings in metadata.settings.items():
        if settings.get("call", "Conv") != "Conv" and not any(settings.items() <= x.items() for x in built):
            missing[path] = _call_text(settings)
    for path, text in missing.items():
        if path not in graph.by_name and not any(fnmatchcase(path, glob) for glob in ignore):
            yield _Difference(path, text, "something else")


def _ends_in_norm(graph: Graph, block: str) -> Node | None:
    node = graph[block] if block in graph.layers else None
    return node if node and node.name == f"{block}.bn" else None


def _settings(op: ops.Op) -> Settings:
    """Returns an op's settings as a sidecar states them."""
    if isinstance(op, ops.Conv):
        return {"call": "Conv", "s": list(op.stride), "p": list(op.before), "d": list(op.dilation)}
    if isinstance(op, ops.Pool):
        call = "maxpool" if op.kind == "max" else "avgpool"
        return {"call": call, "k": list(op.kernel), "s": list(op.stride), "p": list(op.padding)}
    return {"call": "upsample", "mode": op.mode} if isinstance(op, ops.Resize) else {}


def _call_text(settings: Settings) -> str:
    values = {k: v[0] if isinstance(v, list) and len({*v}) == 1 else v for k, v in settings.items()}
    call = values.pop("call")
    return f"{call}({', '.join(f'{name}={value}' for name, value in values.items())})"


def _activation_text(kind: str, alpha: float) -> str:
    setting = {"leaky_relu": "slope", "elu": "alpha"}.get(kind)
    return f"{kind}({setting}={alpha:g})" if setting else kind
