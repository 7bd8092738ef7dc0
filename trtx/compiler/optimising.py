"""Chooses the passes for a build, and runs them."""

from __future__ import annotations

from collections.abc import Sequence

from trtx.compiler import calibration, passes
from trtx.compiler.backend import Backend
from trtx.compiler.model import Model
from trtx.errors import TrtxError
from trtx.graph import Graph


def optimise(bound: Model, backend: Backend) -> Graph:
    """The graph after the passes. The CPU has no use for those that tune it to tensor cores."""
    settings, graph = bound.config.settings, bound.graph
    tuning = settings.tuning
    half, int8 = backend.precision(bound) != "fp32", backend.precision(bound) == "int8"
    from_letterbox = half and backend.version is not None and bound.task not in (None, "classify")
    from_letterbox &= settings.layout == "trtx"  # tensorrtx's programs fill a plain FP32 input themselves
    if half:
        with bound.config.blaming("keep_fp32"):
            graph = passes.to_half(graph, settings.keep_fp32, from_letterbox and tuning.half_input)
    if int8:
        with bound.config.blaming("keep_fp16"):
            graph = passes.to_int8(graph, kept_in_fp16(bound))
    if backend.version is not None or int8:  # these decide which tensors share a scale
        if tuning.merge_siblings:
            graph = passes.merge_siblings(graph)
        if tuning.split_slices or (int8 and tuning.split_slices is None):
            graph = passes.split_slices(graph)
    if from_letterbox and tuning.fold_stem:
        graph = passes.fold_stem(graph)
    no_plugins = backend.version is not None and not backend.version.plugins
    if no_plugins and settings.decode == "plugin":
        raise TrtxError(
            f"{backend.version} has no plugins", "use --decode layers", place=bound.config.place("decode")
        )
    if int8:
        graph = passes.quantize(graph, calibration.scales(bound))
    return passes.decode_with_layers(graph) if no_plugins or settings.decode == "layers" else graph


def kept_in_fp16(bound: Model) -> Sequence[str]:
    """The layers and globs that INT8 leaves alone."""
    stated = bound.config.settings.keep_fp16
    return passes.ends(bound.graph) if stated is None else stated
