"""Reports as text for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from trtx.analysis.inspect.configs import ConfigReport
from trtx.analysis.inspect.engines import EngineReport
from trtx.analysis.inspect.timing import UNATTRIBUTED
from trtx.analysis.inspect.wts import WeightsReport
from trtx.graph.dims import show
from trtx.nvidia import nvinfer


def config_heading(report: ConfigReport) -> list[str]:
    layers = sum(len(block.tensorrt) for block in report.blocks)
    work = f"{report.flops / 1e9:.3g} GFLOPs" if report.flops >= 1e6 else f"{report.flops:,} FLOPs"
    return [
        f"{report.parameters:,} parameters; {work} an image; "
        f"{layers} layers for {report.tensorrt} in {report.precision.upper()}",
        "Outputs: " + ", ".join(f"{name} {show(shape)}" for name, shape in report.outputs.items()),
    ]


def config_text(report: ConfigReport, calls: bool = False) -> Iterator[str]:
    yield "\n".join([f"{report.model}, from {report.netdef}", *config_heading(report)])
    if calls:
        for block in report.blocks:
            lines = (f"{call.name} = {call.call}" for call in block.tensorrt)
            yield "\n".join([f"# {block.name}, {PurePath(block.place).name}", *lines])
        return
    yield _table(
        ["block", "line", "reads", "shape", ">parameters", ">MFLOPs", "TensorRT layers"],
        (
            [
                *(block.name, PurePath(block.place).name, " ".join(block.reads), show(block.shape)),
                *(f"{block.parameters:,}", f"{block.flops / 1e6:,.1f}"),
                tally(call.kind.removesuffix("_nd") for call in block.tensorrt),
            ]
            for block in report.blocks
        ),
    )


def weights_text(report: WeightsReport) -> Iterator[str]:
    yield _table(
        ["entry", ">values", "shape", ">min", ">max", ">mean"],
        (
            [
                *(entry.name, f"{entry.count:,}", "" if entry.shape is None else show(entry.shape)),
                *("" if value is None else f"{value:.4g}" for value in (entry.min, entry.max, entry.mean)),
            ]
            for entry in report.entries
        ),
    )
    lines = [f"{report.path}: {len(report.entries):,} entries, {report.values:,} values"]
    if report.labels:
        more = ", ..." if len(report.labels) > 8 else ""
        lines.append(f"{len(report.labels):,} labels: {', '.join(report.labels[:8])}{more}")
    for fit in report.fits:
        params = ", ".join(f"{name}={value}" for name, value in fit.params.items())
        lines.append(f"It fits {fit.config}" + (f", with {params}" if params else ""))
    if not report.fits:
        lines.append("It fits no shipped config; `trtx build CONFIG --weights FILE` lists the mismatches")
    yield "\n".join(lines)


def engine_heading(report: EngineReport) -> list[str]:
    manifest, target = report.manifest, report.manifest.tensorrt
    built = "the CPU"
    if target is not None:
        built = f"{target.gpu or ', '.join(target.capabilities)}"
        built += f", with {nvinfer.Version(target.rtx, target.version)}"
    lines = [f"Built in {manifest.precision.upper()} for {built}; {report.plan_bytes:,} bytes"]
    lines += [f"Plugin: {used.name} version {used.version} ({used.kind})" for used in manifest.plugins]
    if manifest.fusion is not None:
        lines.append(f"Fusion: {manifest.fusion}")
    if target is not None and report.optimised is not None:
        layers = report.optimised
        lines.append(
            f"{len(manifest.layers)} layers became {len(layers)}: {tally(x.precision for x in layers)}"
            f"; {sum(not x.blocks for x in layers)} unattributed"
        )
    return lines


def profile_heading(report: EngineReport) -> list[str]:
    if (profile := report.profile) is None:
        return []
    shapes = ", ".join(f"{name} {show(shape)}" for name, shape in profile.shapes.items())
    return [f"{profile.milliseconds:.3f} ms on {profile.device}: medians of {profile.runs} runs on {shapes}"]


def engine_text(report: EngineReport) -> Iterator[str]:
    manifest, profile = report.manifest, report.profile
    yield "\n".join([manifest.model, *engine_heading(report)])
    yield _table(
        ["tensor", "", "shape", "type", "takes"],
        [
            [
                *(tensor.name, "input", show(tensor.shape)),
                tensor.dtype
                + ", HWC8" * tensor.channels_last
                + f", folded {tensor.fold}x" * (tensor.fold > 1),
                " or ".join(str(ranges[tensor.name]) for ranges in manifest.profiles),
            ]
            for tensor in manifest.inputs
        ]
        + [[tensor.name, "output", show(tensor.shape), tensor.dtype, ""] for tensor in manifest.outputs],
    )
    if manifest.fusion and manifest.fusion.kernels:
        yield "Fused kernels, as timed by the build\n" + _table(
            ["kernel", "blocks", ">layers", ">us", ">us unfused"],
            (
                [
                    *(kernel.name, _span(kernel.blocks), str(kernel.layers)),
                    *(f"{us:.1f}" if us else "" for us in (kernel.microseconds, kernel.unfused_microseconds)),
                ]
                for kernel in manifest.fusion.kernels
            ),
        )
    became: dict[str, list[str]] = {}
    for number, optimised in enumerate(report.optimised or () if manifest.tensorrt else (), 1):
        for name in optimised.fuses:
            became.setdefault(name, []).append(str(number))
    yield ("Layers given to TensorRT\n" if manifest.tensorrt else "Nodes\n") + _table(
        ["layer", "kind", "block", "line", "shape", ">became"],
        (
            [
                *(layer.name, layer.kind, layer.block, "".join(layer.origin[:1])),
                show(layer.shape) if layer.name == layer.node else "",
                " ".join(became.get(layer.name, ())),
            ]
            for layer in manifest.layers
        ),
    )
    if report.optimised is not None and (manifest.tensorrt or profile):
        yield ("Layers after optimisation\n" if manifest.tensorrt else "Time by node\n") + _table(
            [">", "kind", "precision", ">ms", "block", "name"],
            (
                [
                    *(str(number), layer.kind, layer.precision),
                    "" if layer.milliseconds is None else f"{layer.milliseconds:.4f}",
                    *(" ".join(layer.blocks) or UNATTRIBUTED, layer.name),
                ]
                for number, layer in enumerate(report.optimised, 1)
            ),
        )
    if profile is not None:
        lines = {layer.block: "".join(layer.origin[-1:]) for layer in manifest.layers}
        yield "Time by block\n" + _table(
            ["block", "line", ">layers", ">ms", ">share"],
            (
                [
                    *(row.name, lines.get(row.name, ""), str(row.layers), f"{row.milliseconds:.4f}"),
                    f"{row.milliseconds / (profile.milliseconds or 1):.1%}",
                ]
                for row in profile.blocks
            ),
        )
    if closing := [*profile_heading(report), *report.notes]:
        yield "\n".join(closing)


def tally(kinds: Iterable[str]) -> str:
    return ", ".join(f"{count} {kind or 'unstated'}" for kind, count in Counter(kinds).items())


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Lays out a table without its empty columns. A heading that starts with `>` is over numbers."""
    from tabulate import tabulate

    cells = list(rows)
    used = [index for index in range(len(headings)) if any(row[index] for row in cells)]
    return tabulate(
        [[row[index] for index in used] for row in cells],
        [headings[index].lstrip(">") for index in used],
        colalign=["right" if headings[index].startswith(">") else "left" for index in used],
        disable_numparse=True,
    )


def _span(blocks: Sequence[str]) -> str:
    """Names the blocks of a fused kernel, or the ends of a long run of them, such as a DETR's decoder."""
    return " ".join(blocks) if len(blocks) <= 4 else f"{blocks[0]} to {blocks[-1]}"
