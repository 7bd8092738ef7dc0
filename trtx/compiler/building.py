"""The order of a build's stages: config, netdef, weights, passes, then TensorRT or the CPU."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from trtx.compiler import config, describing, model, summary
from trtx.compiler import tensorrt as builder
from trtx.compiler.backend import Backend
from trtx.compiler.end2end.wrapping import Interface
from trtx.compiler.fusion import building as fusion
from trtx.compiler.model import Model
from trtx.compiler.optimising import optimise
from trtx.compiler.passes import tensorrtx
from trtx.compiler.tensorrt import timing_cache
from trtx.compiler.tensorrt.primitives import with_unknowns
from trtx.compiler.tensorrt.recipe import Step, Tensor
from trtx.errors import TrtxError
from trtx.formats import files, manifest
from trtx.formats.manifest import Engine
from trtx.graph import DataType, Graph, Node, ops
from trtx.graph.feeds import Feed
from trtx.nvidia import plugins
from trtx.nvidia.plugins.fused import FUSED_BLOCK

log = logging.getLogger(__name__)


class PluginBuildError(TrtxError):
    """A build failed, and might not without these built-in plugins."""

    plugins: Collection[str] = ()


def build_config(loaded: config.Config, backend: Backend, output: Path | None) -> Engine:
    """Returns the engine unsaved. It refuses an `output` that could not be written before it builds."""
    if loaded.settings.onnx:
        from trtx.compiler import onnx  # which needs the onnx package

        with backend.driver.current() if backend.driver else nullcontext():
            return onnx.build(loaded, backend.target, builder_options(loaded, backend), output)
    return build_model(prepare(loaded, backend, output), backend)


def prepare(loaded: config.Config, backend: Backend, output: Path | None) -> Model:
    """Binds the weights, refuses what would only fail after the build, and says what will be built."""
    bound = model.bound(loaded)
    if output is not None:
        files.check_output(output, (loaded.path, loaded.netdef_path, loaded.weights_path), "engine", "-o")
    if "calibration" in loaded.overridden and backend.precision(bound) != "int8":
        raise TrtxError("--calibration is for INT8", "add --precision int8, or leave it out")
    if "end2end" in loaded.overridden and loaded.settings.layout != "end2end":
        raise TrtxError(
            "--frames and `end2end` are for layout end2end", "add --layout end2end, or leave them out"
        )
    log.info("building %s in %s for %s", loaded.name, backend.precision(bound).upper(), backend)
    summary.announce(loaded, bound, bound.ranges, bound.fitted)
    return bound


def build_model(bound: Model, backend: Backend) -> Engine:
    started = time.monotonic()
    if bound.config.settings.layout == "tensorrtx":
        engine = _tensorrtx_engine(bound, backend)
    else:
        final = _end2end_maker(bound, backend) if bound.config.settings.layout == "end2end" else None
        graph, make = optimise(bound, backend), partial(make_engine, bound, backend=backend)
        tuned = bound.config.settings.tuning.fuse == "auto" and not fusion.obstacle(bound, backend)
        with _suspecting([FUSED_BLOCK.name]) if tuned else nullcontext():
            engine = fusion.build(bound, graph, backend, make, final)
    log.info("built in %.1f s", time.monotonic() - started)
    return engine


def make_engine(bound: Model, graph: Graph, backend: Backend, taps: Collection[str] = ()) -> Engine:
    """An engine of an optimised graph. The outputs in `taps` keep their layer's precision."""
    graph = graph.pruned()
    settings = bound.config.settings
    channels_last = set()
    used: tuple[manifest.PluginInfo, ...] = ()
    results = {name: graph.by_name[node] for name, node in graph.outputs.items()}
    types: dict[str, DataType] = {
        name: "float32" if node.type == "float" else node.data_type for name, node in results.items()
    }
    if backend.version is None:
        from trtx.reference import stored

        plan = stored.dumps(graph)
        layers = [_layer(node.name, type(node.op).__name__, node.inputs, node) for node in graph.nodes]
    else:
        recipe = builder.lower(
            graph,
            backend.version,
            channels_last=settings.tuning.channels_last,
            pin_half=settings.tuning.pin_fp16,
            taps=taps,
        )
        with backend.driver.current() if backend.driver else nullcontext():
            used = _register_plugins(recipe, bound, backend)
            options = _builder_settings(bound, backend, used)
            with _suspecting([plugin.name for plugin in used]):
                plan = builder.build_plan(recipe, options)
        channels_last = {node.name for node in graph.inputs if recipe.is_channels_last(node)}
        types = {output.name: output.dtype for output in recipe.outputs}
        layers = [_layer(step.name, step.method, _sources(step), step.node) for step in recipe.steps]
    return describing.engine(
        plan,
        bound.config,
        bound,
        tensorrt=backend.target,
        precision=backend.precision(bound),
        inputs=tuple(_input(node, node.name in channels_last) for node in graph.inputs),
        outputs=tuple(
            manifest.TensorInfo(name=name, shape=with_unknowns(node.shape), dtype=types[name])
            for name, node in results.items()
        ),
        profiles=bound.ranges,
        size_step=bound.size_step,
        plugins=used,
        layers=tuple(layers),
    )


def _tensorrtx_engine(bound: Model, backend: Backend) -> Engine:
    with bound.config.blaming("layout"):
        interface = tensorrtx.Interface(bound.graph, bound.config)
    graph = interface.applied(optimise(bound, backend))
    engine = make_engine(replace(bound, graph=interface.renamed(bound.graph)), graph, backend)
    layout = {"tensorrtx": interface.buffer, "point_size": 3 if bound.point_size else 0}
    return replace(engine, manifest=engine.manifest.model_copy(update=layout))


def _end2end_maker(bound: Model, backend: Backend) -> Callable[[Graph], Engine]:
    interface = Interface(bound, backend.version if backend.version and not backend.version.plugins else None)

    def make(graph: Graph) -> Engine:
        wrapped = interface.wrap(graph)
        described, entry = interface.described(wrapped)
        engine = make_engine(described, wrapped, backend)
        return replace(engine, manifest=engine.manifest.model_copy(update={"end2end": entry}))

    return make


def _builder_settings(
    bound: Model, backend: Backend, used: Sequence[manifest.PluginInfo]
) -> builder.Settings:
    versions = {plugin.name: plugins.registered_version(plugin.version, plugin.kind) for plugin in used}
    return replace(builder_options(bound.config, backend), profiles=bound.profiles, plugin_versions=versions)


def builder_options(loaded: config.Config, backend: Backend) -> builder.Settings:
    settings, cache = loaded.settings, None
    if settings.timing_cache is not None:
        cache = files.locate(settings.timing_cache, loaded.folder("timing_cache"))
        files.check_writable(cache)
    elif backend.driver is not None and backend.version is not None and backend.version.times_kernels:
        cache = timing_cache.default_path(backend.driver.gpu)
    return builder.Settings(
        opt_level=backend.opt_level(settings),
        workspace=settings.workspace,
        aux_streams=settings.tuning.aux_streams,
        targets=backend.targets,
        timing_cache=cache,
    )


def _register_plugins(
    recipe: builder.Recipe, bound: Model, backend: Backend
) -> tuple[manifest.PluginInfo, ...]:
    used = []
    for definition in recipe.plugins:
        with _suspecting([definition.name]):
            kind = plugins.register(definition, backend.architectures[0], bound.config.settings.plugin)
        log.info("%s is the %s", definition.name, "C++ plugin library" if kind == "cpp" else "Python plugin")
        used.append(plugins.record(definition, kind))
    return tuple(used)


@contextmanager
def _suspecting(names: Sequence[str]) -> Iterator[None]:
    """Blames a failure in the body on the built-in plugins among these, if there are any."""
    flags = {name: flag for name in names if (flag := plugins.flag_to_avoid(name))}
    try:
        yield
    # The others are how TensorRT's bindings refuse a call, in a version that has changed it.
    except (TrtxError, AttributeError, OSError, RuntimeError, TypeError) as error:
        if not flags:
            raise
        known = error if isinstance(error, TrtxError) else TrtxError(f"the build fails: {error!r}")
        remedy = (
            f"or build with {' '.join(dict.fromkeys(flags.values()))} to do without {' and '.join(flags)}"
        )
        failure = PluginBuildError(known.cause, *known.hints, remedy, place=known.place)
        failure.plugins = tuple(flags)
        raise failure from error


def _sources(step: Step) -> tuple[str, ...]:
    given = [*step.arguments, *step.inputs.values()]
    flat = (item for value in given for item in (value if isinstance(value, list) else [value]))
    return tuple(item.step.name for item in flat if isinstance(item, Tensor))


def _layer(name: str, kind: str, inputs: tuple[str, ...], node: Node) -> manifest.LayerInfo:
    return manifest.LayerInfo(
        name=name,
        kind=kind,
        inputs=inputs,
        node=node.name,
        shape=with_unknowns(node.shape),
        block=node.block,
        # Engines travel, and the folders of the machine that built them should not.
        origin=tuple(str(replace(place, file=Path(place.file).name)) for place in node.origin),
    )


def _input(node: Node, channels_last: bool) -> manifest.TensorInfo:
    assert isinstance(node.op, ops.Input)
    return manifest.TensorInfo(
        name=node.name,
        shape=with_unknowns(node.shape),
        dtype=node.op.stored if isinstance(node.op, Feed) else node.float_type,
        channels_last=channels_last,
        fold=node.op.fold,
    )
