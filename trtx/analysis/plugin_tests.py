"""`trtx plugin test`: one-layer engines of a plugin, against its reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from trtx.compiler import config, passes
from trtx.compiler.backend import Backend
from trtx.compiler.building import make_engine
from trtx.compiler.model import Model, Profile
from trtx.errors import TrtxError
from trtx.formats import yamlfile
from trtx.formats.manifest import Precision
from trtx.graph import Graph, Shape, dims, make_node, ops
from trtx.nvidia import nvinfer, plugins
from trtx.nvidia.plugins import Plugin, PluginCall, Script
from trtx.nvidia.plugins.authoring import Settings, Value
from trtx.nvidia.plugins.records import Kind
from trtx.runtime import predictor

RANKS = (1, 2, 3, 4)
# Of a value's size, or of 1 if that is more. FP16 holds the inputs exactly, so only the result is rounded.
TOLERANCES: dict[Precision, float] = {"fp32": 1e-4, "fp16": 2e-3}
_STEP = 12  # a size that the usual factors divide
_LONG = 259  # more than one block of threads, and no whole number of them


@dataclass(frozen=True)
class Trial:
    """One engine, at its min, opt and max shapes."""

    shapes: tuple[Shape, ...]
    settings: Settings
    precision: Precision
    error: float

    @property
    def failed(self) -> bool:
        return self.error > TOLERANCES[self.precision]


@dataclass(frozen=True)
class Refusal:
    """A rank that the shape rule does not take."""

    rank: int
    error: TrtxError


@dataclass(frozen=True)
class _OneLayer(Model):
    @property
    def profiles(self) -> list[Profile]:
        return [_profile(len(self.graph.inputs[0].shape))]


def run(
    script: Script, name: str, backend: Backend, kind: Kind | Literal["auto"] = "auto"
) -> Iterator[Trial | Refusal]:
    """Builds and runs each trial. The CPU checks only the reference's shape, in one precision."""
    plugin = script.plugins()[name]
    if backend.driver is not None:
        with backend.driver.current():
            kind = plugins.register(plugin.definition, backend.driver.architecture, kind)
            _builder = nvinfer.create_builder()  # while one lives, the next takes no time to start
    for settings in field_values(plugin):
        for shapes in plugin.test_shapes or [_shapes(plugin, settings, rank) for rank in RANKS]:
            if isinstance(shapes, Refusal):
                yield shapes
                continue
            inputs = [make_node(f"input{index}", ops.Input(shape)) for index, shape in enumerate(shapes)]
            call = PluginCall(script, name, tuple(settings.items()), plugin.shape(shapes, settings))
            graph = Graph((*inputs, make_node("layer", call, inputs)), {"result": "layer"})
            for precision in TOLERANCES if backend.version else list(TOLERANCES)[:1]:
                stated = config.Settings(netdef=name, precision=precision, plugin=kind, opt_level=0)
                loaded = config.Config(Path(name), stated, yamlfile.Document(name, {}, {}), frozenset())
                typed = passes.to_half(graph) if precision == "fp16" else graph
                error = _largest_error(_OneLayer(loaded, typed, None, None, None), call, backend)
                yield Trial(tuple(shapes), settings, precision, error)


def field_values(plugin: Plugin) -> list[Settings]:
    """Returns the defaults, then the test values or two others. An int may be an axis, so it stays."""

    def moved(value: Value, by: float) -> Value:
        if isinstance(value, tuple):
            return tuple(n + by * (index + 1) if isinstance(n, float) else n for index, n in enumerate(value))
        return not value if isinstance(value, bool) else value + by if isinstance(value, float) else value

    others = plugin.test_fields or [
        {k: moved(v, by) for k, v in plugin.defaults.items()} for by in (0.75, -2.5)
    ]
    checked = map(plugin.settings, (plugin.defaults, *others))
    return list({tuple(settings.items()): settings for settings in checked}.values())


def _shapes(plugin: Plugin, settings: Settings, rank: int) -> Sequence[Shape] | Refusal:
    """Returns input shapes with as many sizes left to run time as the shape rule takes."""
    n, c, h, w, i, j = map(dims.symbol, "nchwij")
    for shape in ((n, c, h, w), (n, _STEP, _STEP * i, _STEP * j), (n, _STEP, _STEP, _STEP)):
        shapes = [shape[:rank]] * len(plugin.inputs)
        try:
            result = plugin.shape(shapes, settings)
            if min(dims.evaluate(result, _profile(rank)[0])) < 1:
                raise TrtxError(f"{plugin.name} makes an empty tensor of {dims.show(shapes[0])}")
            return shapes
        except TrtxError as error:
            refusal = Refusal(rank, error)
    return refusal


def _profile(rank: int) -> Profile:
    largest = {"n": 3, "c": 4, "h": 5, "w": 6, "i": 3, "j": 4}
    largest |= dict.fromkeys("nchw"[rank - 1 : rank], _LONG)
    return dict.fromkeys(largest, 1), {name: min(n - 1, 7) for name, n in largest.items()}, largest


def _largest_error(model: _OneLayer, call: PluginCall, backend: Backend) -> float:
    engine = predictor.load(make_engine(model, model.graph, backend), device=backend.device)
    random, errors = np.random.default_rng(0), []
    for symbols in model.profiles[0]:
        # Eighths are exact in FP16, and some are zero or equal to another input's.
        inputs = {
            node.name: np.round(random.normal(0, 16, dims.evaluate(node.shape, symbols))) / 8
            for node in model.graph.inputs
        }
        expected = call.plugin.compute(
            [*inputs.values()], dict(call.settings), dims.evaluate(call.size, symbols)
        )
        errors.append(difference(engine.infer(inputs)["result"], expected))
    return max(errors)


def difference(actual: np.ndarray, expected: np.ndarray) -> float:
    """NaN and infinity must be where the reference has them."""
    if actual.shape != expected.shape:
        return np.inf
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        apart = np.abs(actual - expected) / np.maximum(np.abs(expected), 1)
    return float(np.where(same, 0, np.where(np.isnan(apart), np.inf, apart)).max())
