"""Runs a probe's comparisons in order, and chooses which failure to blame."""

from collections.abc import Iterable
from typing import Any, Literal

from trtx.analysis.probe import overflow, sources
from trtx.analysis.probe.baseline import Baseline, is_computed, node_named
from trtx.analysis.probe.engines import EngineProbe, compare_passes, is_fused_overflow
from trtx.analysis.probe.measures import TOLERANCES
from trtx.analysis.probe.report import Report
from trtx.analysis.probe.upstream import Upstream, collect, compare_upstream
from trtx.compiler import config
from trtx.compiler.backend import Backend
from trtx.errors import TrtxError
from trtx.graph import Node


def compare(
    config_name: config.Source,
    source: Any,
    /,
    against: Any = None,
    *,
    layers: str | Iterable[str] = (),
    tolerance: float | None = None,
    backend: Literal["auto", "tensorrt", "cpu"] = "auto",
    device: int = 0,
    **settings: Any,
) -> Report:
    """Compares a config's engine, its passes and, if given, your own model with the reference.

    `source` is an image, a tensor, a file of either, "fill:0.5" or "noise:7". `against` is an nn.Module,
    tensors by layer name, an .npz or a folder. `layers` are names or globs to read; the engine is then cut
    after the last of them. Other keywords are those of `trtx.build`.
    """
    chosen = Backend.choose(backend, None, device)
    return probe(sources.feed(config_name, source, settings), chosen, against, layers, tolerance)


def probe(
    fed: sources.Feed,
    backend: Backend,
    against: Any = None,
    layers: str | Iterable[str] = (),
    tolerance: float | None = None,
) -> Report:
    if tolerance is not None and not 0 <= tolerance < float("inf"):
        raise TrtxError(f"the tolerance cannot be {tolerance}", "give a relative error, such as 1e-3")
    model, graph = fed.model, fed.model.graph
    asked: dict[str, Node] = {
        name: node_named(graph, name) or graph[name]
        for glob in ([layers] if isinstance(layers, str) else layers)
        for name in graph.matching(glob)
    }
    baseline = Baseline(graph, fed.inputs, strict=tolerance is not None)
    upstream = Upstream("", {}) if against is None else collect(against, baseline)
    precision = backend.precision(model)
    limits = TOLERANCES if tolerance is None else dict.fromkeys(TOLERANCES, tolerance)

    # Causes come before their effects here: of equal failures, the first is blamed.
    comparisons = [] if against is None else [compare_upstream(baseline, upstream, tolerance)]
    comparisons.append(compare_passes(baseline, model, backend, limits["fp32"]))
    engine = EngineProbe(baseline, model, backend, limits[precision])
    shown = asked or baseline.boundaries()
    if any(map(is_computed, shown.values())):
        comparisons.append(engine.tapped(shown))
    if not asked:
        comparisons.append(engine.untapped())
    failures = [(each, row) for each in comparisons if (row := each.first_failure)]
    fault = min(failures, key=lambda failure: baseline.order(failure[1])[0], default=None)

    notes, keep_fp32 = [*upstream.notes, *engine.notes], None
    if fault and fault[0].kind == "untapped":
        notes.append("every block is right while it is tapped: suspect a fusion between blocks")
    if fault and fault[0].kind in ("engine", "untapped") and precision == "fp16":
        wrong = fault[1]
        if overflow.is_overflow(baseline, wrong):
            notes.append("FP16 overflows: it holds nothing above 65,504")
            if is_fused_overflow(baseline, wrong.node):
                notes.append("TensorRT may not overflow here, if it fuses this layer with its batch norm")
            keep_fp32 = overflow.advise_keep_fp32(baseline, model, wrong, engine.tolerance)
            if keep_fp32 is None:
                notes.append("keeping those layers in FP32 is not enough: use --precision fp32")
    if fault and fault[0].kind in ("engine", "untapped") and precision == "int8":
        notes.append(
            "if FP16 passes, calibrate on images like this one, and exempt what `trtx calibrate` advises"
        )
    simulated = "simulated " if precision != "fp32" and backend.version is None else ""
    return Report(
        model,
        f"{model.config.name} in {simulated}{precision.upper()} on {backend}",
        {name: engine.values.get(node.name, baseline.values[node.name]) for name, node in shown.items()},
        [each for each in comparisons if each.rows],
        fault,
        keep_fp32,
        upstream.passed_over,
        notes,
    )
