"""Runs an engine and the reference on one picture, and judges whether rounding explains their differences.

A distance within the tolerance passes. One beyond it passes if the CPU's simulation of the same precision is
about as far off, as happens with random weights. What is still wrong must be so on a second picture too,
which a tie that rounding happened to tip would not be.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from trtx import reference, tasks
from trtx.analysis.check.samples import Sample, sample
from trtx.analysis.check.verdicts import Distance, UncheckedError, Verdict, running_engine
from trtx.analysis.difference import FP32_NOISE
from trtx.compiler import model
from trtx.compiler.backend import Backend
from trtx.compiler.model import Model
from trtx.compiler.optimising import Options, optimise
from trtx.compiler.passes import to_half
from trtx.errors import TrtxError
from trtx.formats.manifest import Engine, Manifest
from trtx.graph import Graph, dims
from trtx.nvidia.plugins import LibraryCall
from trtx.runtime import predictor
from trtx.tasks.detect import Detections
from trtx.tasks.pairs import Pair, by_name
from trtx.tasks.results import Result

log = logging.getLogger(__name__)

# Limits on `Distance.relative`. docs/probing.md has the distances of healthy models.
TOLERANCES = {"fp32": 2e-3, "fp16": 0.02, "int8": 0.1}
# How many times the simulation's distance an engine's may be. TensorRT may also accumulate in FP16.
_MARGINS = {"fp32": 8, "fp16": 8, "int8": 3}
_NOISES = {"fp32": FP32_NOISE, "fp16": 2.0**-11, "int8": 0}


def compare(engine: Engine, bound: Model, device: int = 0) -> Verdict:
    """Checks an engine of this model. Raises `UncheckedError` if it cannot, and `CheckError` if it fails."""
    for node in bound.graph.pruned().nodes:
        if isinstance(node.op, LibraryCall):
            raise UncheckedError(f"{node.op.kind} is from a compiled library, which has no CPU reference")
    if engine.manifest.end2end:  # it gives no candidates, so its best objects are compared however faint
        faint = engine.manifest.postprocess.changed(
            conf=0, max_objects=min(engine.manifest.end2end.limit, 10)
        )
        engine = replace(engine, manifest=engine.manifest.model_copy(update={"postprocess": faint}))
    first = _Trial(engine, bound, device, 0).verdict()
    if not first.wrong:
        return first
    second = _Trial(engine, bound, device, 1).verdict()
    # The second picture may have no objects in which to show the same fault.
    cleared = {each.name for each in second.distances} >= {each.name for each in first.wrong}
    return second if cleared and not second.wrong else first


class _Trial:
    """An engine, the reference and the simulation, each on one sample."""

    def __init__(self, engine: Engine, bound: Model, device: int, number: int) -> None:
        self.engine, self.bound, self.device, self.number = engine, bound, device, number
        self.manifest, self.task = engine.manifest, tasks.named(engine.manifest.task)
        self.sample = sample(self.manifest, number)

    def verdict(self) -> Verdict:
        precision = self.manifest.precision
        expected = self._on_cpu(self._model.graph)
        if any(np.isnan(x).any() for x in expected):
            raise UncheckedError("the reference itself gives NaN on the check's input")
        outputs, result = self._on_engine(expected)
        distances = self._distances(outputs, result, expected, self.manifest)
        subject = "noise" if self.sample.frame is None else "a photograph"
        if isinstance(result, Detections):
            subject += f" with {len(result) or 'no'} object{'s' * (len(result) != 1)}"
        verdict = Verdict(subject, self.sample.source, distances)
        if not (far := [each for each in distances if each.relative > TOLERANCES[precision]]):
            return verdict
        simulated = self._simulated(expected)
        overflows = any(each.difference.problem for each in simulated)
        if overflows and self.sample.frame is None:
            raise UncheckedError(f"{precision.upper()} overflows on noise, which real inputs may not cause")
        finite = [each for each in simulated if not each.difference.problem]
        worst = max((each.relative for each in finite), default=0)
        # Pairs with a unit hold few values, of which one draw of the rounding says little.
        steady = {each.name: each.relative for each in finite if each.unit is None}
        wrong = [each for each in far if each.relative > _MARGINS[precision] * steady.get(each.name, worst)]
        overflows &= any(each.difference.problem for each in wrong)
        return replace(verdict, wrong=wrong, rounded=[] if wrong else far, overflows=overflows)

    @cached_property
    def _model(self) -> Model:
        """The model for the picture alone, which saves the CPU the rest of a batch, or else for it all."""
        bound, placement = self.bound, self.sample.placement
        batch = bound.graph.inputs[0].shape[0]
        if placement is None or not self._alone or batch == 1 or isinstance(batch, dims.Symbolic):
            return bound
        config = bound.config.for_one_image()
        size = config.settings.size and (placement.network,) * 3
        try:
            return model.bound(replace(config, settings=config.settings.model_copy(update={"size": size})))
        except TrtxError:  # the netdef is written for its own batch
            return bound

    @property
    def _alone(self) -> bool:
        """Whether only the picture is compared. With no task, images may interact, so trial two runs all."""
        return self.sample.frame is not None and not (self.number and self.manifest.task is None)

    def _on_cpu(self, graph: Graph, noise: float = 0) -> list[np.ndarray]:
        batch = graph.inputs[0].shape[0]
        alone = self._alone and (batch == 1 or isinstance(batch, dims.Symbolic))
        inputs = [x[-1:] if alone else x for x in self.sample.inputs]
        try:
            named = dict(zip((node.name for node in graph.inputs), inputs, strict=True))
            return list(reference.run(graph, named, noise).values())
        except Exception as error:  # a user's plugin may refuse this input, or memory may run out
            raise UncheckedError(f"the reference fails: {error}") from error

    def _on_engine(self, expected: Sequence[np.ndarray]) -> tuple[list[np.ndarray], Result | None]:
        names = [tensor.name for tensor in self.manifest.inputs]
        with running_engine():
            loaded = predictor.load(self.engine, device=self.device)
            if self.manifest.end2end and (frame := self.sample.frame) is not None:
                return [], loaded.batch([np.zeros_like(frame), frame])[-1]
            found = loaded.infer(dict(zip(names, self.sample.inputs, strict=True)))
        outputs = [found[tensor.name] for tensor in self.manifest.outputs]
        if self._alone:
            outputs = [x[-len(y) :] if y.ndim else x for x, y in zip(outputs, expected, strict=True)]
        if self.sample.frame is None or self.manifest.task is None:
            return outputs, None
        try:
            return outputs, loaded(self.sample.frame)
        except TrtxError as error:  # a machine that only builds need not be able to compile trtx's kernels
            log.warning("only the engine's outputs are checked, since `trtx run` fails here: %s", error)
            return outputs, None

    def _simulated(self, expected: Sequence[np.ndarray]) -> list[Distance]:
        """Returns the distances of the CPU's simulation of the engine's precision."""
        single, precision, graph = self._model, self.manifest.precision, self._model.graph
        if precision == "fp16":
            graph = to_half(graph, Options.of(single, Backend(), precision).keep_fp32)
        elif precision == "int8":
            graph = optimise(single, Backend())
        outputs, result = self._on_cpu(graph, _NOISES[precision]), None
        plain = self.manifest.model_copy(update={"tensorrtx": None, "point_size": single.point_size})
        if self.sample.placement and plain.task:
            own = [x[-1].copy() for x in outputs[: self.task.outputs]]
            result = self.task.postprocess(own, plain, self.sample.placement, plain.postprocess)
        return self._distances(outputs, result, expected, plain)

    def _distances(
        self,
        outputs: Sequence[np.ndarray],
        result: Result | None,
        expected: Sequence[np.ndarray],
        manifest: Manifest,
    ) -> list[Distance]:
        with np.errstate(all="ignore"):
            pairs = _pairs(outputs, result, expected, manifest, self.sample)
            return [Distance.of(pair) for pair in pairs if pair.actual.size or pair.expected.size]


def _pairs(
    outputs: Sequence[np.ndarray],
    result: Result | None,
    expected: Sequence[np.ndarray],
    manifest: Manifest,
    fed: Sample,
) -> Iterator[Pair]:
    task = tasks.named(manifest.task)
    actual, right = ([x[-1] for x in each[: task.outputs]] for each in (outputs, expected))
    if result is not None and fed.placement is not None:
        yield from task.result_pairs(result, right, manifest, fed.placement)
    if manifest.end2end:
        return
    yield from task.output_pairs(actual, right, manifest)
    names = [tensor.name for tensor in manifest.marked]
    yield from by_name(*(dict(zip(names, x[task.outputs :], strict=True)) for x in (outputs, expected)))
