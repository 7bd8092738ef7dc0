"""Finds what to build instead, when weights do not fit a config."""

import os
import shlex
from collections.abc import Iterator
from functools import cache

from trtx import netdef
from trtx.compiler import config, older
from trtx.formats import catalog
from trtx.netdef.binding import WrongWeightsError
from trtx.weights import Weights


def fitting_configs(weights: Weights) -> Iterator[tuple[str, netdef.Request]]:
    """Yields each shipped config that the weights fit, with the params that they decide."""
    fitting = cache(lambda path: netdef.fitting(netdef.load(path), weights))
    for name, path in catalog.shipped("config").items():
        shipped = config.load(path)
        for request in fitting(shipped.netdef_path):
            if request.variant == shipped.settings.variant:
                yield name, request


def with_commands(error: WrongWeightsError, weights: Weights) -> WrongWeightsError:
    """Returns the error with the commands that work: another shipped config, and the checkpoint itself."""
    hints = list(error.hints)
    flag = f"--weights {shlex.quote(str(weights.path))}"
    if error.unexplained and (known := older.recognise(weights)):
        hints[-1] = f"{weights.path.name} is {known.description}"
        if known.model:
            hints[-1] += f": `trtx build {known.model} {flag}`"
            return WrongWeightsError(error.cause, *hints, place=error.place)
    elif error.unexplained and (name := next((name for name, _ in fitting_configs(weights)), None)):
        hints[-1] = f"{weights.path.name} fits the shipped config {name}: `trtx build {name} {flag}`"
    source = weights.facts.checkpoint
    if source:
        checkpoint = os.path.relpath(weights.path.parent.resolve() / source)
        offer = f"`trtx build {shlex.quote(checkpoint)}` builds the checkpoint's own layers"
    else:
        offer = "for a YOLO, `trtx build best.pt`, with your checkpoint's path, builds its own layers"
    hints.append(f"{offer}; `trtx import` writes them as a netdef")
    if not source:
        hints[-1] += ", and trtx.from_module does so for other models"
    return WrongWeightsError(error.cause, *hints, place=error.place)
