"""Giving a graph its weights, or saying everything that keeps them from fitting."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from trtx.errors import TrtxError
from trtx.formats import catalog
from trtx.graph import Graph, Origin, ops
from trtx.graph.dims import fixed, show
from trtx.graph.yolo import YoloDecode
from trtx.netdef.arguments import describe
from trtx.netdef.draft import callers
from trtx.netdef.expansion import Request, expand, resolve
from trtx.netdef.parsing import Netdef
from trtx.netdef.solving import needed, solve, with_params
from trtx.weights import Weights

log = logging.getLogger(__name__)

MAX_SHOWN = 4  # mismatches of each kind
_UNUSED = "add the layers that use them, or list them under the netdef's ignore:"
_UNKNOWN = "check that the weights are this model's; if its layers were changed, edit the netdef to match"


class WrongWeightsError(TrtxError):
    """The weights are sound, and are not those of this network."""

    @property
    def unexplained(self) -> bool:
        """Whether nothing in this netdef accounts for it, so that the last hint is only general advice."""
        return self.hints[-1:] in ((_UNUSED,), (_UNKNOWN,))


@dataclass(frozen=True)
class _Mismatch:
    kind: str
    key: str
    text: str
    origin: Origin = ()


def bind(netdef: Netdef, request: Request, weights: Weights) -> tuple[Graph, Request]:
    """The graph with every parameter's values, and the request with the params that the weights gave."""
    fitted = _fit(netdef, request, weights)
    graph = expand(netdef, fitted)
    if mismatches := list(_mismatches(netdef, graph, weights)):
        error = _report(netdef, mismatches, _remedy(netdef, request, weights, mismatches))
        raise WrongWeightsError(error.cause, *error.hints, place=error.place)
    values = {name: weights.arrays[name].reshape(p.shape) for name, (p, _) in needed(graph).items()}
    for node in graph.nodes:
        if isinstance(node.op, YoloDecode):
            values |= _anchors_in_use(node.op, weights)
        if isinstance(node.op, ops.Scale):
            lowest = float(values[node.op.variance.name].min())
            if lowest < 0 or lowest + node.op.epsilon == 0:
                text = f"{node.op.variance.name} holds a variance of {lowest:g} in {weights.path.name}"
                mismatches.append(_Mismatch("with an impossible variance", node.name, text, node.origin))
    if mismatches:
        raise _report(netdef, mismatches, "the weights are damaged; export them again from the checkpoint")
    return replace(graph, values={**graph.values, **values}), fitted


def _anchors_in_use(head: YoloDecode, weights: Weights) -> dict[str, np.ndarray]:
    """The anchors of `anchor_grid`, where they differ: tensorrtx, YOLOv7 and YOLOv5 up to v5.0 read those."""
    if head.head != "anchor" or head.table is None:
        return {}
    name, shape = head.table.name, head.table.shape
    grid = weights.arrays.get(f"{name.removesuffix('s')}_grid")
    if grid is None or name not in weights.arrays or grid.size != head.table.size:
        return {}
    # The grid is in pixels, by the strides that it was written with.
    strides = weights.arrays.get(f"{name.removesuffix('anchors')}strides", np.empty(0))
    strides = strides if strides.size == shape[0] and strides.all() else np.array(head.strides, np.float32)
    anchors = grid.reshape(shape) / strides[:, None, None]
    if np.allclose(anchors, weights.arrays[name].reshape(shape), rtol=2e-3):  # within FP16's rounding
        return {}
    log.warning(
        "%s disagrees with anchor_grid in %s; anchor_grid is used, as upstream does", name, weights.path.name
    )
    return {name: anchors}


def fitting(netdef: Netdef, weights: Weights) -> list[Request]:
    """A request for each variant that the weights fit."""
    # Solving takes many expansions, so cheaper tests go first: the lines' keys, the first line, all the keys.
    paths = tuple(f"{netdef.prefix}.{line.key}.".lstrip(".") for line in netdef.layers)
    if any(not f"{key}.".startswith(paths) for key in _owed(netdef, weights)):
        return []
    requests = [Request(variant) for variant in netdef.variants] or [Request()]
    stem = _stem(netdef)
    requests = [_with_channels(netdef, request, weights) for request in requests]
    requests = [r for r in requests if not any(_mismatches(stem, expand(stem, r), weights))] or requests
    likely = (r for r in requests if needed(expand(netdef, r)).keys() <= weights.arrays.keys())
    return [found for request in likely if (found := _fits(netdef, request, weights))]


def _owed(netdef: Netdef, weights: Weights) -> Iterator[str]:
    """The keys that some layer must use."""
    ignored = ("*num_batches_tracked", *netdef.ignore)
    for key, array in weights.arrays.items():
        if array.size and not any(fnmatchcase(key, glob) for glob in ignored):
            yield key


def _stem(netdef: Netdef) -> Netdef:
    return replace(netdef, layers=netdef.layers[:1], outputs={}, ignore=("*",))


def _with_channels(netdef: Netdef, request: Request, weights: Weights) -> Request:
    """The request with the input channels that the first weight takes, where the netdef's are a default."""
    if "channels" in netdef.params or not catalog.is_shipped(next(iter(netdef.inputs.values())).place.file):
        return request
    stem = _stem(netdef)
    try:
        graph = expand(stem, replace(request, channels=None))
        first, node = next(iter(needed(graph).values()), (None, None))
        if not (first and node and isinstance(node.op, ops.Conv) and first.name in weights.arrays):
            return request
        default = fixed(graph.inputs[0].shape[1], "the channel count")
        for channels in (weights.facts.channels, weights.arrays[first.name].size * default // first.size):
            if channels and channels != default:
                trial = replace(request, channels=channels)
                # The stem's other weights tell a wider variant from more channels.
                if not any(_mismatches(stem, expand(stem, trial), weights)):
                    return trial
    except TrtxError:
        pass  # the whole netdef's expansion gives the better message
    return request


def _fit(netdef: Netdef, request: Request, weights: Weights) -> Request:
    request = _with_channels(netdef, request, weights)
    free = [name for name in netdef.fit if name not in request.params]
    stated = {name: weights.facts.params[name] for name in free if name in weights.facts.params}
    counts = {name: array.size for name, array in weights.arrays.items()}
    request = solve(
        netdef, with_params(request, stated), [name for name in free if name not in stated], counts
    )
    values = resolve(netdef, request)
    return with_params(request, {name: values[name] for name in netdef.fit})


def _fits(netdef: Netdef, request: Request, weights: Weights) -> Request | None:
    try:
        fitted = _fit(netdef, request, weights)
        return None if any(_mismatches(netdef, expand(netdef, fitted), weights)) else fitted
    except TrtxError:
        return None


def _fitting_variants(netdef: Netdef, request: Request, weights: Weights) -> Iterator[Request]:
    variants: list[str | None] = [*netdef.variants] or [None]
    return filter(None, (_fits(netdef, replace(request, variant=name), weights) for name in variants))


def _mismatches(netdef: Netdef, graph: Graph, weights: Weights) -> Iterator[_Mismatch]:
    file, wanted = weights.path.name, needed(graph)
    for key, (parameter, node) in wanted.items():
        needs = f"{key} needs {parameter.size:,} values {show(parameter.shape)}"
        stated = tuple(weights.facts.shapes.get(key, parameter.shape))
        if key not in weights.arrays:
            yield _Mismatch("missing", key, f"{needs}; {file} has no such key", node.origin)
        elif (size := weights.arrays[key].size) != parameter.size:
            yield _Mismatch("of the wrong size", key, f"{needs}; {file} has {size:,}", node.origin)
        elif not _same_layout(stated, parameter.shape):
            yield _Mismatch("of the wrong shape", key, f"{needs}; {file} has {show(stated)}", node.origin)
    for key in _owed(netdef, weights):
        if key not in wanted:
            yield _Mismatch("unused", key, f"no layer uses {key}, which is in {file}")


def _same_layout(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Equal but for extra axes of 1, as a Linear and a 1x1 Conv are. A 1x3 kernel is no 3x1."""
    return a == b if len(a) == len(b) else [n for n in a if n != 1] == [n for n in b if n != 1]


def _report(netdef: Netdef, mismatches: list[_Mismatch], remedy: str) -> TrtxError:
    kinds: dict[str, list[_Mismatch]] = {}
    for mismatch in mismatches:
        kinds.setdefault(mismatch.kind, []).append(mismatch)
    first, *rest = (mismatch for group in kinds.values() for mismatch in group[:MAX_SHOWN])
    # The outermost line is the one in the user's own netdef.
    hints = [f"{other.origin[-1]}: {other.text}" if other.origin else other.text for other in rest]
    if rest:
        totals = ", ".join(f"{len(group):,} {kind}" for kind, group in kinds.items())
        hints.append(f"{len(mismatches):,} mismatches in all: {totals}")
    place = first.origin[0] if first.origin else netdef.path
    return TrtxError(first.text, *callers(first.origin), *hints, remedy, place=place)


def _remedy(netdef: Netdef, request: Request, weights: Weights, mismatches: list[_Mismatch]) -> str:
    missing = [mismatch.key for mismatch in mismatches if mismatch.kind == "missing"]
    unused = [mismatch.key for mismatch in mismatches if mismatch.kind == "unused"]
    if _seems_fused(weights, missing, unused):
        return "batch norm seems to be fused into these convolutions; export a checkpoint saved before fusing"
    for key in unused if missing else ():
        if key.endswith(f".{missing[0]}"):
            return f"the file's keys start with `{key.removesuffix(missing[0])}`; add that to `prefix:`"
    if other := _other_request(netdef, request, weights):
        return other
    if len(unused) == len(mismatches):
        return _UNUSED
    return _UNKNOWN


def _seems_fused(weights: Weights, missing: list[str], unused: list[str]) -> bool:
    """Fusing removes the statistics, and gives a bias to layers that the netdef has without one."""
    used = weights.arrays.keys() - unused
    return any(key.endswith(".running_var") for key in missing) and any(
        key.endswith(".bias") and f"{key.removesuffix('bias')}weight" in used for key in unused
    )


def _other_request(netdef: Netdef, request: Request, weights: Weights) -> str:
    """What to ask for instead, if some variant fits once the params are left to the weights."""
    kept = {name: value for name, value in request.params.items() if name not in netdef.fit}
    for params in [kept, {}] if kept else [kept]:
        freed = replace(request, params=params)
        found = _fits(netdef, freed, weights) or next(_fitting_variants(netdef, freed, weights), None)
        if found is None:
            continue
        asked, fits = resolve(netdef, request), resolve(netdef, found)
        changes = [
            f"{name}={describe(fits[name])}; the config says {describe(asked[name])}"
            for name in request.params
            if asked[name] != fits[name] and describe(asked[name]) != describe(fits[name])
        ]
        if found.variant != request.variant:
            changes.insert(
                0, f"{found.variant}, not {request.variant or 'the default params'}: use that variant"
            )
        if changes:
            return f"{weights.path.name} fits {', and '.join(changes)}"
    return ""
