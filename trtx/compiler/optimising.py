"""Chooses the list of passes for a build, and runs it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from trtx import tasks
from trtx.compiler import calibration, passes
from trtx.compiler.backend import Backend
from trtx.compiler.config import Tuning
from trtx.compiler.model import Model
from trtx.compiler.passes import TensorScale
from trtx.errors import TrtxError
from trtx.formats.manifest import Precision
from trtx.graph import Graph, ops

Pass = Callable[[Graph], Graph]


@dataclass(frozen=True)
class Options:
    """Everything that decides which passes run. To try other passes on a model, `replace` a field."""

    precision: Precision
    tensorrt: bool  # the CPU has no use for the passes that suit a graph to tensor cores
    letterbox: bool  # whether trtx's letterbox fills the input, which can then take any type and layout
    decode_with_layers: bool
    tuning: Tuning
    keep_fp32: Sequence[str] = ()
    keep_fp16: Sequence[str] = ()
    scales: Mapping[str, TensorScale] | None = None  # without them, INT8 has its layers but not its values

    @staticmethod
    def of(model: Model, backend: Backend, precision: Precision | None = None) -> Options:
        """Reads the options from a model's config, and checks them. It does not calibrate."""
        config, settings, graph = model.config, model.config.settings, model.graph
        precision = precision or backend.precision(model)
        keep_fp16: Sequence[str] = ()
        if precision != "fp32":
            with config.blaming("keep_fp32"):
                graph.within(settings.keep_fp32)
        if precision == "int8":
            with config.blaming("keep_fp16"):
                keep_fp16 = passes.default_fp16(graph) if settings.keep_fp16 is None else settings.keep_fp16
                passes.convolutions_within(graph, keep_fp16)
        no_plugins = backend.version is not None and not backend.version.plugins
        if no_plugins and settings.decode == "plugin":
            raise TrtxError(
                f"{backend.version} has no plugins", "use --decode layers", place=config.place("decode")
            )
        # tensorrtx's programs fill a plain FP32 input themselves, and so do end2end's native layers.
        plain_input = settings.layout == "tensorrtx" or (settings.layout == "end2end" and no_plugins)
        return Options(
            precision,
            tensorrt=backend.version is not None,
            letterbox=tasks.named(model.task).half_input and not plain_input,
            decode_with_layers=no_plugins or settings.decode == "layers",
            tuning=settings.tuning,
            keep_fp32=settings.keep_fp32,
            keep_fp16=keep_fp16,
        )


def choose(options: Options) -> list[Pass]:
    """Returns the passes that the options call for, in the order they run."""
    tuning, half, int8 = options.tuning, options.precision != "fp32", options.precision == "int8"
    tune_input = half and options.tensorrt and options.letterbox
    chosen: list[Pass] = []
    if half:
        half_inputs = tune_input and tuning.half_input
        chosen.append(partial(passes.to_half, keep_fp32=options.keep_fp32, half_inputs=half_inputs))
    if int8:
        chosen.append(partial(passes.to_int8, keep_fp16=options.keep_fp16))
    if options.tensorrt and tuning.merge_siblings and not int8:  # a calibration has scales for the branches
        chosen.append(passes.merge_branches)
    if options.tensorrt or int8:  # these decide which tensors share a scale, so a simulation needs them too
        if tuning.merge_siblings:
            chosen.append(passes.merge_siblings)
        if tuning.split_slices or (int8 and tuning.split_slices is None):
            chosen.append(passes.split_slices)
    if tune_input and tuning.fold_stem:
        chosen.append(passes.fold_stem)
    if int8:
        chosen.append(passes.fold_batch_norms)
        if options.scales is not None:
            chosen.append(partial(passes.correct_biases, scales=options.scales))
        chosen.append(partial(passes.quantize, scales=options.scales))
    if half and options.tensorrt:
        chosen.append(passes.pad_channels)
    if options.decode_with_layers:
        chosen.append(passes.decode_with_layers)
    return chosen


def run_passes(graph: Graph, options: Options) -> Graph:
    for rewrite in choose(options):
        graph = rewrite(graph)
    return graph


def optimise(model: Model, backend: Backend, fp16_blocks: Collection[str] = ()) -> Graph:
    """Returns the graph that a build lowers.

    In INT8, a model that has weights is calibrated first, and `fp16_blocks` are exempt beside the config's.
    """
    options = Options.of(model, backend)
    if fp16_blocks:
        convolutions = [node for node in model.graph.nodes if isinstance(node.op, ops.Conv)]
        kept = {*options.keep_fp16, *(node.name for node in convolutions if node.block in fp16_blocks)}
        precision = "fp16" if all(node.name in kept for node in convolutions) else options.precision
        options = replace(options, precision=precision, keep_fp16=sorted(kept))
    if options.precision == "int8" and model.weights_digest is not None:
        options = replace(options, scales=calibration.scales(model))
    return run_passes(model.graph, options)
