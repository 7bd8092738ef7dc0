"""Chooses an engine's fused kernels: by the cost model, or by timing it with and without them."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence

from trtx.compiler.backend import Backend
from trtx.compiler.fusion import calls, native, timing, workers
from trtx.compiler.fusion.chains import Candidates, Group
from trtx.compiler.fusion.choice import Choice, ChoiceCache, KernelChoice
from trtx.compiler.fusion.contest import Contest
from trtx.compiler.fusion.layer import Fused, Variant
from trtx.compiler.fusion.native import Timed
from trtx.compiler.fusion.partition import Partitions
from trtx.compiler.fusion.tokens import layer as tokens
from trtx.compiler.fusion.tuning import Timer, Tuner
from trtx.compiler.model import Model
from trtx.compiler.optimising import optimise
from trtx.formats import manifest
from trtx.formats.manifest import Engine
from trtx.graph import Graph, dims, ops
from trtx.nvidia.engines.plan import Plan

log = logging.getLogger(__name__)

COPY_ALLOWANCE = 100  # microseconds for each millisecond of the unfused engine, so a tenth of it
OTHER_BATCH_TRIALS = 4  # schedules timed for each kernel at the min and max batch


class Chooser:
    """Makes a choice of kernels for an optimised graph, and puts a choice into that graph."""

    def __init__(self, model: Model, graph: Graph, backend: Backend, candidates: Candidates) -> None:
        assert backend.driver is not None
        self._model, self._backend, self._driver = model, backend, backend.driver
        self._graph, self._candidates = graph, candidates
        self._graphs: dict[tuple[str, ...], tuple[Graph, Candidates]] = {(): (graph, candidates)}
        self._gpu = timing.describe_gpu(backend.driver, backend.device)
        settings = model.config.settings
        build = (model.profiles, backend.opt_level(settings), settings.tuning, settings.workspace)
        self.cache = ChoiceCache(graph, (backend.target, backend.driver.compiler()), build)

    def applied(self, choice: Choice) -> Graph:
        graph, candidates = self._with_fp16(choice.fp16_blocks)
        groups = [kernel.group(candidates) for kernel in choice.kernels]
        with workers.started(self._gpu) as pool:
            cubins = [
                {batch: pool.cubin(group, schedule) for batch, schedule in kernel.schedules.items()}
                for group, kernel in zip(groups, choice.kernels, strict=True)
            ]
            fused = [
                Fused(
                    group, {n: Variant(kernel.schedules[n], cubin.result()) for n, cubin in compiled.items()}
                )
                for group, kernel, compiled in zip(groups, choice.kernels, cubins, strict=True)
            ]
            programs = self._token_programs(choice) if choice.tokens else []
            regions = [tokens.compiled(each, pool.compile_all) for each in programs]
        return calls.fuse(graph, [*fused, *regions])

    def _token_programs(self, choice: Choice) -> list[tokens.Scheduled]:
        """Finds the regions among the choice's other kernels, since each of those is one layer too."""
        graph, candidates = self._with_fp16(choice.fp16_blocks)
        graph = calls.fuse(graph, [Fused(kernel.group(candidates), {}) for kernel in choice.kernels])
        (batch,) = dims.evaluate(graph.inputs[0].shape[:1], self._model.profiles[0][1])
        return list(tokens.programs(graph, batch, self._gpu))

    def estimated(self) -> Choice:
        """Fuses all that can be, with the cost model's tiles."""
        with workers.started(self._gpu) as pool:
            tuners = self._tuners(pool, None)
            groups = next(iter(tuners.values())).search(Partitions(self._candidates))
            return _choice(groups, tuners, None).model_copy(update={"tokens": True})

    def tuned(self, make_engine: Callable[[Graph], Engine]) -> tuple[Choice, Engine]:
        driver, shapes = self._driver, self._opt_shapes()[0]
        with workers.started(self._gpu) as pool, driver.current():
            tuners = self._tuners(pool, timing.KernelTimer(driver).microseconds)
            tuner, everything = next(iter(tuners.values())), Partitions(self._candidates)
            tuner.prepare(everything)
            log.info("building with TensorRT's own kernels, to compare fused ones with")
            unfused = make_engine(self._graph)
            baseline = Plan(unfused, driver)
            (milliseconds,) = timing.engine_milliseconds([baseline], shapes)
            layers = native.profile(baseline, shapes, milliseconds)
            times = native.by_stage(self._candidates, layers)
            log.info("timing fused kernels; the result is cached, and `--set tuning.fuse=off` skips this")
            started = time.monotonic()
            mixed = tuner.search(Partitions(self._candidates, times))
            options = [mixed] if mixed else []
            # Where TensorRT's layers meet ours it may add copies, which neither's times show.
            whole = everything.best(tuner.microseconds)
            saved, saved_by_whole = (_saved(groups, tuner, times) for groups in (mixed, whole))
            if whole != mixed and saved_by_whole > max(saved - COPY_ALLOWANCE * milliseconds, 0):
                options.append(tuner.search(everything))
            choices = [_choice(groups, tuners, times) for groups in options]
            if may_leave_int8(self._model, self._backend):
                choices += self._instead_of_int8(tuners, native.by_block(self._graph, layers))
            log.debug("timed the kernels in %.1f s", time.monotonic() - started)
            contest = Contest(unfused, lambda choice: make_engine(self.applied(choice)), self._milliseconds)
            for choice in choices or [Choice()]:
                contest.enter(choice, with_tokens=bool(self._token_programs(choice)))
            return contest.winner()

    def _milliseconds(self, engines: Sequence[Engine]) -> list[list[float]]:
        plans = [Plan(engine, self._driver) for engine in engines]
        return [timing.engine_milliseconds(plans, shapes) for shapes in self._opt_shapes()]

    def _instead_of_int8(self, tuners: Mapping[int, Tuner], int8: Mapping[str, float]) -> list[Choice]:
        """Offers to run in FP16 the blocks whose fused kernels are quicker than TensorRT's INT8 ones."""
        tuner = next(iter(tuners.values()))
        convolutions = (node for node in self._graph.nodes if isinstance(node.op, ops.Conv))
        quantised = tuple(dict.fromkeys(node.block for node in convolutions if node.dtype == "int8"))
        graph, candidates = self._with_fp16(quantised)
        groups = tuner.search(Partitions(candidates))
        timed = [Timed(tuple(node.name for node in g.nodes), tuner.microseconds(g)) for g in groups]
        fused = native.by_block(graph, timed)
        blocks = tuple(block for block in quantised if 0 < fused[block] < int8[block])
        # Each change of precision costs a copy, so all of them in FP16 may beat the best of each.
        options = dict.fromkeys([blocks, quantised] if 2 * len(blocks) > len(quantised) else [blocks])
        return [
            _choice(tuner.search(Partitions(self._with_fp16(each)[1])), tuners, {}, each)
            for each in filter(None, options)
        ]

    def _with_fp16(self, blocks: tuple[str, ...]) -> tuple[Graph, Candidates]:
        if blocks not in self._graphs:
            graph = optimise(self._model, self._backend, blocks)
            self._graphs[blocks] = graph, Candidates(graph)
        return self._graphs[blocks]

    def record(self, choice: Choice) -> manifest.FusionInfo:
        def info(group: calls.Subgraph, **times: float | None) -> manifest.FusedKernelInfo:
            return manifest.FusedKernelInfo(
                name=group.layer_name, blocks=group.blocks, layers=len(group.nodes), **times
            )

        candidates = self._with_fp16(choice.fp16_blocks)[1]
        kernels = [
            info(
                x.group(candidates), microseconds=x.microseconds, unfused_microseconds=x.unfused_microseconds
            )
            for x in choice.kernels
        ]
        if choice.tokens:
            kernels += [info(each.program.region) for each in self._token_programs(choice)]
        return manifest.FusionInfo(kernels=tuple(kernels), **choice.model_dump(exclude={"kernels", "tokens"}))

    def _opt_shapes(self) -> list[dict[str, tuple[int, ...]]]:
        return [{name: shapes.opt for name, shapes in profile.items()} for profile in self._model.ranges]

    def _tuners(self, pool: workers.Workers, timer: Timer | None) -> dict[int, Tuner]:
        """Makes a tuner for each batch that a profile names, at its opt size. The opt batch comes first."""
        batch = self._graph.inputs[0].shape[0]
        tuners: dict[int, Tuner] = {}
        for which in (1, 0, 2):  # a profile is (min, opt, max)
            for profile in self._model.profiles:
                (count,) = dims.evaluate((batch,), profile[which])
                symbols = profile[1] | {name: count for names, _ in dims.terms(batch) for name in names}
                tuners.setdefault(count, Tuner(symbols, pool, timer))
        return tuners


def may_leave_int8(model: Model, backend: Backend) -> bool:
    """Tells whether the build may choose which blocks are INT8, as it may unless the user has."""
    return backend.precision(model) == "int8" and model.config.settings.keep_fp16 is None


def _unfused_microseconds(group: Group, times: Mapping[str, float]) -> float:
    return sum(times.get(node.name, 0.0) for node in group.nodes)


def _saved(groups: Sequence[Group], tuner: Tuner, times: Mapping[str, float]) -> float:
    return sum(_unfused_microseconds(group, times) - tuner.microseconds(group) for group in groups)


def _choice(
    groups: Sequence[Group],
    tuners: Mapping[int, Tuner],
    times: Mapping[str, float] | None,
    fp16_blocks: tuple[str, ...] = (),
) -> Choice:
    first, *others = tuners.values()
    for tuner in others:
        tuner.measure(groups, OTHER_BATCH_TRIALS)
    kernels = (
        KernelChoice(
            stages=group.names,
            decodes=group.decode is not None,
            schedules={batch: found for batch, tuner in tuners.items() if (found := tuner.schedule(group))},
            microseconds=None if times is None else first.microseconds(group),
            unfused_microseconds=_unfused_microseconds(group, times) if times else None,
        )
        for group in groups
    )
    return Choice(kernels=tuple(kernels), fp16_blocks=fp16_blocks)
