"""Makes the first netdef, in which every module has a block of its own, and checks it.

It is always bound to the weights. Under `--trust` it is also compared with the user's own model, and a known
class that turns out to compute something else is traced instead.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from trtx import netdef
from trtx.errors import TrtxError
from trtx.graph import Graph
from trtx.importer.checkpoint import layers, settings
from trtx.importer.checkpoint.modules import known_name
from trtx.importer.checkpoint.translation import Translator
from trtx.importer.checkpoint.unknown import Unknown, forked_layer, unknown_error
from trtx.importer.checkpoint.wirings import Wirings
from trtx.importer.output import block_name
from trtx.weights import Weights
from trtx.weights.checkpoint import Record

if TYPE_CHECKING:  # it needs torch
    from trtx.importer.checkpoint.tracing import Tracer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exact:
    translator: Translator
    netdef: netdef.Netdef
    weights: Weights  # with those that the translator added
    graph: Graph  # bound to them


@dataclass
class ExactTranslation:
    model: Record
    found: Sequence[layers.TopModule]
    library: netdef.Netdef
    weights: Weights
    wirings: Wirings
    tracer: Tracer | None
    offer_trust: bool

    @property
    def head(self) -> layers.TopModule:
        return next(layer for layer in self.found if layer.output)

    def run(self) -> Exact:
        while True:  # each round forks another class, or fixes another trace's size
            exact = self._translate()
            if exact and (not self.tracer or self._agrees(exact, self.tracer)):
                return exact

    def _translate(self) -> Exact | None:
        translator = Translator(self.wirings, self.library, self.tracer)
        lines = layers.lines(self.found, translator)
        if translator.unknown:
            raise unknown_error(translator.unknown.values(), self.offer_trust)
        # anchor_grid and strides are written for tensorrtx, and follow from the rest.
        unused = [f"{self.head.path}.{name}" for name in ("anchor_grid", "strides")]
        ignore = [*(name for name in unused if name in self.weights.arrays), *translator.ignored]
        ignore += layers.left_out(self.model, self.found)
        ignore += ["criterion.*"] * ("criterion" in self.model.children)
        # Its lines keep their places, so that a mistake in a user's block is reported where it was written.
        definitions = {**self.library.definitions, **self.wirings.helpers, **translator.definitions}
        whole = replace(self.library, definitions=definitions, layers=lines, ignore=tuple(ignore))
        facts = self.weights.facts
        shaped = {name: x.reshape(facts.shapes[name]) for name, x in self.weights.arrays.items()}
        added = translator.added_weights(shaped)
        weights = Weights(
            self.weights.path,
            {**self.weights.arrays, **{name: np.ravel(x) for name, x in added.items()}},
            facts.model_copy(update={"shapes": {**facts.shapes, **{k: x.shape for k, x in added.items()}}}),
        )
        try:
            graph, _ = netdef.bind(whole, netdef.Request(place=whole.path), weights)
        except TrtxError as error:
            modules = {layer.path: layer.module for layer in self.found}
            if not (path := forked_layer(error, [*modules])):
                raise
            self._fork(modules[path], path, error.cause)
            return None
        return Exact(translator, whole, weights, graph)

    def _fork(self, module: Record, path: str, evidence: str) -> None:
        """Have a class that differs from upstream's traced in the next round, or else refuse it."""
        cause = f"{path} is a {module.class_name} that differs from upstream's: {evidence}"
        if not self.tracer or not known_name(module.class_name) or module.class_name in self.wirings.forked:
            raise unknown_error([Unknown(module, cause)], self.offer_trust)
        log.warning("%s, so its class is traced", cause)
        self.wirings.forked.add(module.class_name)

    def _agrees(self, exact: Exact, tracer: Tracer) -> bool:
        """Say whether the netdef computes what the model does. If not, change how the next round goes."""
        traced, wired, head = exact.translator.traced, exact.translator.wired, self.head
        checked = {layer.path: layer.module for layer in self.found} | traced
        del checked[head.path]
        try:
            differing = tracer.live.differing(exact.graph, checked)
        except TrtxError as error:
            if traced:
                raise
            log.warning("the import was not compared with your model, since %s", error.cause)
            return True
        if differing:
            inside = {
                path: module
                for path, module in wired.items()
                if path.startswith(f"{differing[0]}.") and not module.class_name.startswith("torch.")
            }
            path = [*tracer.live.differing(exact.graph, inside), *differing][0]
            module = (checked | inside)[path]
            if path in traced or block_name(module.class_name) in self.wirings.own:
                raise _disagreement(module, path)
            self._fork(module, path, "your code gives another result")
            return False
        if head.path in traced and not tracer.live.head_agrees(exact.graph, head.output):
            raise _disagreement(head.module, head.path)
        return not traced or self._agrees_at_other_size(exact, tracer, checked)

    def _agrees_at_other_size(self, exact: Exact, tracer: Tracer, checked: dict[str, Record]) -> bool:
        """Compare at another size and batch, which would show a size that a trace took for a constant."""
        stride = max((32, *settings.strides(self.head.module)))
        try:
            request = netdef.Request(batch=2, size=(3 * stride, 5 * stride))
            differing = tracer.live.differing(netdef.bind(exact.netdef, request, exact.weights)[0], checked)
        except TrtxError:  # the netdef or the model refuses that size, so nothing is wrong in silence
            return True
        if differing:
            module = checked[differing[0]]
            if differing[0] not in exact.translator.traced or id(module) in tracer.fixed:
                raise _disagreement(module, differing[0], " at another size")
            tracer.fixed.add(id(module))
        return not differing


def _disagreement(module: Record, path: str, when: str = "") -> TrtxError:
    cause = f"{path} is a {module.class_name} whose block does not compute what your code does{when}"
    return unknown_error([Unknown(module, cause)], offer_trust=False)
