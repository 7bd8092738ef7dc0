"""Tells the user what a build assumed or fitted, since a wrong guess there raises no error."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import astuple

from trtx import tasks
from trtx.compiler.config import Config
from trtx.compiler.following import Fitted
from trtx.formats import files
from trtx.formats.manifest import Preprocess, Range
from trtx.graph import dims

log = logging.getLogger(__name__)

_LABELS_SHOWN = 3


def announce(
    config: Config,
    info: tasks.TaskInfo,
    profiles: Sequence[Mapping[str, Range]],
    fitted: Sequence[Fitted] = (),
) -> None:
    """Logs the task, the classes, the inputs' sizes, the preprocessing and all else that was fitted."""
    rows = {"task": info.task or "none, so results are the raw outputs"}
    if info.classes is not None:
        rows["classes"] = f"{info.classes}, {_source_of_classes(config)}; {_labels(info.labels)}"
    first = next(iter(profiles[0]))
    if len(profiles[0]) == 1 and dims.is_image(profiles[0][first].max):
        rows["size"] = "; ".join(_size(profile[first]) for profile in profiles)
        rows["preprocess"] = _preprocess(config.settings.preprocess, profiles[0][first].max[1])
        if "preprocess" not in config.settings.model_fields_set and config.settings.onnx:
            rows["preprocess"] += " (assumed; change it with --set preprocess.KEY=VALUE)"
    else:
        rows["inputs"] = "; ".join(f"{name} {shapes}" for each in profiles for name, shapes in each.items())
    if config.settings.layout == "end2end":
        low, _, high = (f"{height}x{width}" for height, width in config.settings.end2end.frames)
        rows["frames"] = low if low == high else f"{low} to {high}"
    for name, value, source in map(astuple, fitted):
        if name != "classes":
            rows[name] = f"{rows.get(name, value)}, {source}"
    for name, text in rows.items():
        log.info("  %-11s %s", f"{name}:", text)


def _source_of_classes(config: Config) -> str:
    if config.settings.onnx:
        return "from the model's outputs"
    if "classes" in config.settings.params:
        return "as given"
    if files.is_file(files.beside(config.weights_path)):
        return "from the checkpoint"
    return "fitted to the weights' sizes" if files.is_file(config.weights_path) else "from the netdef"


def _labels(labels: Sequence[str] | None) -> str:
    if not labels:
        return "no labels"
    shown = [label if label.isprintable() else ascii(label) for label in labels[:_LABELS_SHOWN]]
    return ", ".join(shown + ["..."] * (len(labels) > _LABELS_SHOWN))


def _size(shapes: Range) -> str:
    def span(low: str, high: str) -> str:
        return low if low == high else f"{low} to {high}"

    low, high = shapes.min, shapes.max
    size = span(f"{low[2]}x{low[3]}", f"{high[2]}x{high[3]}")
    return f"{size}, batch {span(str(low[0]), str(high[0]))}"


def _preprocess(settings: Preprocess, channels: int) -> str:
    def numbers(values: Sequence[float]) -> str:
        return " ".join(f"{value:g}" for value in values)

    steps = [f"centre crop of {settings.crop:g}" if settings.resize == "crop" else settings.resize]
    steps.append(settings.interpolation)
    steps.append({1: "grey", 3: settings.order.upper()}.get(channels, f"{channels} channels"))
    steps.append(f"divided by {settings.divide:g}")
    if any(settings.mean) or set(settings.std) != {1}:
        steps += [f"mean {numbers(settings.mean)}", f"std {numbers(settings.std)}"]
    return ", ".join(steps)
