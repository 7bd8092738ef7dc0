"""Decides whether a build can have fused kernels, and builds with those that are cached or chosen."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace

from trtx.compiler.backend import Backend
from trtx.compiler.fusion.chains import Candidates
from trtx.compiler.fusion.choice import Choice
from trtx.compiler.fusion.choosing import Chooser, may_leave_int8
from trtx.compiler.fusion.tokens import regions
from trtx.compiler.model import Model
from trtx.errors import TrtxError
from trtx.formats.manifest import Engine
from trtx.graph import Graph
from trtx.nvidia import plugins
from trtx.nvidia.plugins.fused import FUSED_BLOCK

log = logging.getLogger(__name__)


def obstacle(model: Model, backend: Backend) -> str | None:
    """Returns the reason why this build cannot have fused kernels, or None if it can."""
    settings = model.config.settings
    if backend.version is None or backend.driver is None or not backend.version.plugins:
        return "they need TensorRT itself, and the GPU that will run them"
    if int(backend.driver.architecture[3:]) < 80:
        return "they need a GPU of compute capability 8.0 or later"
    if backend.precision(model) == "fp32":
        return "they compute in FP16"
    if settings.decode == "layers" or settings.layout == "tensorrtx":
        return "they are plugins, which `decode: layers` and `layout: tensorrtx` do without"
    if settings.tuning.fuse == "auto" and (settings.opt_level == 0 or backend.driver.name != "cuda-bindings"):
        return "choosing them takes timing, at optimisation level 1 or above and with cuda-bindings"
    return None


def build(
    model: Model,
    graph: Graph,
    backend: Backend,
    make_engine: Callable[[Graph], Engine],
    make_final: Callable[[Graph], Engine] | None = None,
) -> Engine:
    """Builds an optimised graph, with fused kernels where they are wanted, possible and quicker.

    `make_final` builds the chosen graph, if the engine is to be more than the network that is timed.
    """
    chooser = _chooser(model, graph, backend)
    if chooser is None:
        return (make_final or make_engine)(graph)
    choice = chooser.cache.exact()
    if choice is None and model.config.settings.tuning.fuse == "auto":
        choice, engine = chooser.tuned(make_engine)
        if make_final:
            chooser.cache.store(choice)  # so that a failure here does not cost the timing again
            engine = make_final(chooser.applied(choice))
    else:
        choice = choice or chooser.estimated()
        engine = (make_final or make_engine)(chooser.applied(choice))
    chooser.cache.store(choice)
    record = chooser.record(choice)
    log.info("%s", record)
    if choice.fp16_blocks:
        blocks = ", ".join(choice.fp16_blocks)
        log.info("these blocks are quicker fused in FP16 than in INT8 (keep_fp16 overrules this): %s", blocks)
    return replace(engine, manifest=engine.manifest.model_copy(update={"fusion": record}))


def as_last_built(model: Model, graph: Graph, backend: Backend) -> Graph:
    """Gives an optimised graph the kernels that its last build on this machine had. It times nothing."""
    chooser = _chooser(model, graph, backend)
    if chooser is None:
        return graph
    choice = chooser.cache.exact() or chooser.cache.last()
    if choice is None and model.config.settings.tuning.fuse == "always":
        choice = chooser.estimated()
    return chooser.applied(choice or Choice())


def _chooser(model: Model, graph: Graph, backend: Backend) -> Chooser | None:
    """Returns None if this build is to have no fused kernels."""
    config = model.config
    if config.settings.tuning.fuse == "off":
        return None
    if reason := obstacle(model, backend):
        if config.settings.tuning.fuse == "always":
            raise TrtxError(
                f"this build cannot have fused kernels: {reason}",
                "leave out tuning.fuse",
                place=config.place("tuning"),
            )
        log.debug("no fused kernels: %s", reason)
        return None
    candidates = Candidates(graph)
    if not (candidates.stages or any(regions.find(graph)) or may_leave_int8(model, backend)):
        return None
    assert backend.driver is not None
    try:
        with backend.driver.current():
            plugins.register(FUSED_BLOCK, backend.driver.architecture, config.settings.plugin)
        return Chooser(model, graph, backend, candidates)
    except TrtxError as error:
        if config.settings.tuning.fuse == "always":
            raise
        log.warning("the engine will have no fused kernels, and so be slower: %s", error)
        return None
