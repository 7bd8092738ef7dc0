"""Has TensorRT optimise a network into a plan."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trtx.compiler.tensorrt import progress, timing_cache
from trtx.compiler.tensorrt.network import Network
from trtx.compiler.tensorrt.recipe import Recipe
from trtx.errors import TrtxError
from trtx.graph import dims
from trtx.nvidia import nvinfer
from trtx.nvidia.cuda.interrupts import interruptible
from trtx.nvidia.nvinfer import trt

log = logging.getLogger(__name__)

# The symbols' min, opt and max values.
Profile = tuple[Mapping[str, int], Mapping[str, int], Mapping[str, int]]

# Words in TensorRT's error, the pins to drop for them, and what that means for the engine.
_REMEDIES = (
    (
        ("ForeignNode",),
        Recipe.unpin_copies,
        "with FP32 only where layers compute, so values may be rounded to FP16 between them",
    ),
    (
        ("ForeignNode", "Could not find any implementation"),
        Recipe.unpin_half,
        "as with tuning.pin_fp16=false, which lets it run FP16 layers in FP32",
    ),
)


@dataclass(frozen=True)
class Settings:
    profiles: Sequence[Profile] = ()
    opt_level: int | None = None
    workspace: int | None = None  # bytes
    aux_streams: int | None = None
    targets: Sequence[str] = ()
    timing_cache: Path | None = None
    plugin_versions: Mapping[str, str] = field(default_factory=dict)


def build_plan(recipe: Recipe, settings: Settings, builder: trt.Builder | None = None) -> bytes:
    """Builds the recipe, and again with fewer pins if TensorRT finds no kernels that obey them all.

    In 8.6 that happens to a large transformer, and to a convolution whose groups have odd widths.
    """
    remedies = iter(_REMEDIES)
    while True:
        try:
            return _build_recipe(recipe, settings, builder)
        except TrtxError as error:
            fitting = (row for row in remedies if any(words in str(error) for words in row[0]))
            change = next((change for _, unpin, change in fitting if unpin(recipe)), None)
            if change is None:
                raise
        log.warning("TensorRT cannot compile the network with these precisions; building again %s", change)


def _build_recipe(recipe: Recipe, settings: Settings, builder: trt.Builder | None) -> bytes:
    builder = builder or nvinfer.create_builder()
    network = Network(builder, recipe, settings.plugin_versions)
    config = builder.create_builder_config()
    nvinfer.configure(
        config, fp16=recipe.half, int8=recipe.int8, pinned=any(step.pinned for step in recipe.steps)
    )
    dynamic = [
        node for node in recipe.graph.inputs if any(isinstance(size, dims.Symbolic) for size in node.shape)
    ]
    for symbols in settings.profiles if dynamic else ():
        profile = builder.create_optimization_profile()
        for node in dynamic:
            profile.set_shape(node.name, *(dims.evaluate(node.shape, values) for values in symbols))
        config.add_optimization_profile(profile)
    return optimise(builder, network.definition, config, settings)


def optimise(
    builder: trt.Builder, network: trt.INetworkDefinition, config: trt.IBuilderConfig, settings: Settings
) -> bytes:
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # for `trtx inspect`
    if settings.opt_level is not None:
        config.builder_optimization_level = settings.opt_level
    if settings.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings.workspace)
    if settings.aux_streams is not None:
        config.max_aux_streams = settings.aux_streams
    if settings.targets:
        nvinfer.set_targets(config, settings.targets)
    else:
        nvinfer.check_driver()  # TensorRT-RTX has come this far unchecked
    with progress.showing(config) as cancel:
        return interruptible(lambda: _build(builder, network, config, settings), cancel)


def _build(
    builder: trt.Builder, network: trt.INetworkDefinition, config: trt.IBuilderConfig, settings: Settings
) -> bytes:
    cache = settings.timing_cache and timing_cache.attach(config, settings.timing_cache)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise nvinfer.failure(
            f"{nvinfer.version()} could not build the engine",
            "try a larger --workspace or a smaller batch; -v shows TensorRT's log",
        )
    if cache is not None and settings.timing_cache:
        timing_cache.store(config, settings.timing_cache)
    return bytes(plan)
