"""Working out params, such as the class count, from how many values each weight holds.

No rule knows any model: raising a param by one shows which counts depend on it, and how steeply.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from trtx.errors import TrtxError
from trtx.graph import Graph, Node, Parameter
from trtx.netdef.expansion import Request, expand, resolve
from trtx.netdef.parsing import Netdef

MAX_GUESSES = 4  # for one param; each costs an expansion

Counts = Mapping[str, int]


def needed(graph: Graph) -> dict[str, tuple[Parameter, Node]]:
    """The parameters that must come from the weights: all but the literals."""
    return {name: entry for name, entry in graph.parameters.items() if name not in graph.values}


def with_params(request: Request, params: Mapping[str, object]) -> Request:
    return replace(request, params={**request.params, **params})


def solve(netdef: Netdef, request: Request, names: Sequence[str], actual: Counts) -> Request:
    """The request with those values of the named params that match the most counts.

    Of a pair such as keypoints' [count, size], the count is solved, for its size and for one more or less.
    A switch, such as whether a layer has a bias, is set by which weights there are.
    """
    values = resolve(netdef, request)
    switches = [name for name in names if type(values[name]) is bool]
    for name in switches:
        either = (with_params(request, {name: value}) for value in (values[name], not values[name]))
        request = min(either, key=lambda trial: len(_counts(netdef, trial).keys() ^ actual.keys()))
    names = [name for name in names if name not in switches]
    pairs = {name: value for name, value in values.items() if name in names and _is_pair(value)}
    if not pairs or _agrees(netdef, request, actual):
        return _solve(netdef, request, names, actual)
    name, (count, size) = next(iter(pairs.items()))
    starts = (with_params(request, {name: [count, size + step]}) for step in (0, -1, 1))
    trials = [_solve(netdef, start, names, actual) for start in starts]
    exact = [trial for trial in trials if _agrees(netdef, trial, actual)]
    if len(exact) > 1:
        one, other = (str(trial.params[name]).replace(" ", "") for trial in exact[:2])
        raise TrtxError(
            f"the weights fit both {name}={one} and {name}={other}",
            f"choose with --set '{name}={one}', or export the checkpoint again with `trtx wts`",
            place=request.place or netdef.path,
        )
    return (exact or trials)[0]


def _is_pair(value: object) -> bool:
    return isinstance(value, list) and [type(item) for item in value] == [int, int]


def _moved(value: Any, steps: int) -> Any:
    return [value[0] + steps, value[1]] if _is_pair(value) else value + steps


def _agrees(netdef: Netdef, request: Request, actual: Counts) -> bool:
    counts = _counts(netdef, request)
    return bool(counts) and all(actual.get(key, count) == count for key, count in counts.items())


def _solve(netdef: Netdef, request: Request, names: Sequence[str], actual: Counts) -> Request:
    unknown = list(names)
    while unknown:
        counts = _counts(netdef, request)
        if not counts or all(actual.get(key, count) == count for key, count in counts.items()):
            break
        values = resolve(netdef, request)
        slopes = {name: _slopes(netdef, request, name, values[name], counts) for name in unknown}
        # A weight that depends on one unknown alone settles it, so such a param goes first.
        alone = {
            name: {
                key: slope
                for key, slope in slopes[name].items()
                if key in actual and sum(key in others for others in slopes.values()) == 1
            }
            for name in unknown
        }
        name = next((name for name in unknown if alone[name]), unknown[0])
        unknown.remove(name)
        moves, start = [0], values[name][0] if _is_pair(values[name]) else values[name]
        # The gentlest slopes are biases', which hold even where the variant's widths are wrong.
        for key, slope in sorted((alone[name] or slopes[name]).items(), key=lambda entry: abs(entry[1])):
            steps, remainder = divmod(actual.get(key, counts[key]) - counts[key], slope)
            if not remainder and start + steps >= 0 and steps not in moves:
                moves.append(steps)
        trials = [with_params(request, {name: _moved(values[name], n)}) for n in moves[: 1 + MAX_GUESSES]]
        evidence = alone[name] or slopes[name]
        request = max(trials, key=lambda trial: _matches(_counts(netdef, trial), actual, evidence))
    return request


def _counts(netdef: Netdef, request: Request) -> Counts:
    """How many values each weight needs. Empty if the request makes no network."""
    try:
        return {name: parameter.size for name, (parameter, _) in needed(expand(netdef, request)).items()}
    except TrtxError:
        return {}


def _slopes(netdef: Netdef, request: Request, name: str, value: object, counts: Counts) -> Counts:
    """How much each count grows when the param grows by one."""
    if type(value) is not int and not _is_pair(value):
        raise TrtxError(
            f"fit: names {name}, which is not a whole number or a switch", "remove it", place=netdef.path
        )
    for step in (1, -1):  # the param may be at its limit
        if moved := _counts(netdef, with_params(request, {name: _moved(value, step)})):
            changes = {key: (moved.get(key, count) - count) * step for key, count in counts.items()}
            return {key: change for key, change in changes.items() if change}
    return {}


def _matches(counts: Counts, actual: Counts, keys: Counts) -> int:
    return sum(counts.get(key) == actual[key] for key in keys if key in actual) if counts else -1
