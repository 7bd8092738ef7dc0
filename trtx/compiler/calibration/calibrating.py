"""Runs the FP32 reference on images, preprocessed as the engine will do it, and notes each tensor's range."""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from tqdm import tqdm

from trtx.compiler import model
from trtx.compiler.calibration import stored
from trtx.compiler.calibration.histogram import Histogram
from trtx.compiler.calibration.stored import AGAIN, Calibration, Scales, Subject
from trtx.compiler.model import Model
from trtx.compiler.passes.quantize import TensorScale
from trtx.errors import TrtxError
from trtx.formats import files, finding
from trtx.graph import Graph, dims, ops
from trtx.tasks.image.frames import read_image
from trtx.tasks.image.placement import place
from trtx.tasks.image.preprocess import to_tensor

log = logging.getLogger(__name__)


def scales(bound: Model) -> dict[str, TensorScale]:
    """Returns each layer's scale, from the config's calibration file or images. New scales are saved."""
    single = with_batch_of_one(bound)
    path = source(single) or default_path(single)
    if bound.config.settings.calibration is None and not files.is_file(path):
        raise TrtxError(
            "INT8 needs calibration",
            "give --calibration a folder of typical images, or a file from `trtx calibrate`",
            place=bound.config.place("precision"),
        )
    found = _matching(single, path) if is_stored(path) else calibrate(single, images_of(path))
    return found.by_method(bound.config.settings.calibration_method)


def source(bound: Model) -> Path | None:
    named = bound.config.settings.calibration
    return None if named is None else files.locate(named, bound.config.folder("calibration"))


def is_stored(path: Path) -> bool:
    """Tells whether a path names a file of scales, and not images."""
    return path.suffix.lower() == ".json" or (files.is_file(path) and not finding.is_image(path))


def default_path(bound: Model) -> Path:
    return bound.config.weights_path.with_suffix(".int8.json")


def images_of(folder: str | Path) -> list[Path]:
    paths = finding.find(folder)
    if len(paths) == 1 and not os.path.lexists(paths[0]):
        raise TrtxError("no such folder", "give a folder of images to calibrate on", place=folder)
    return paths


def with_batch_of_one(bound: Model) -> Model:
    """Returns the model with a batch of 1, at its profile's opt size."""
    config, shape = bound.config, bound.graph.inputs[0].shape
    if len(bound.graph.inputs) > 1 or not dims.is_image(shape):
        raise TrtxError(
            f"{config.name} takes no image, and INT8 is calibrated on images", "use --precision fp16"
        )
    single = config.for_one_image()
    return bound if single.settings == config.settings else model.bound(single)


def calibrate(single: Model, images: Sequence[Path], output: Path | None = None) -> Calibration:
    """Measures the scales and saves them, unless the file holds those of this very model and images."""
    path, subject, digest = output or default_path(single), Subject.of(single), _digest(images)
    with suppress(TrtxError):  # a missing or damaged file is made again
        old = _matching(single, path)
        if old.images_sha256 == digest:
            log.info("reusing the scales in %s", path)
            return old
    if output is not None:
        files.check_output(output, images, "calibration", "-o")
    histograms, count = _observe(single, images)
    convolved = _convolved(single.graph)
    found = Calibration(
        model=single.config.name,
        subject=subject,
        images=count,
        images_sha256=digest,
        scales={
            name: Scales(
                entropy=each.entropy() / 127,
                percentile=each.percentile() / 127,
                max=each.peak / 127,
                means=tuple(float(f"{mean:.4g}") for mean in each.means) if name in convolved else (),
            )
            for name, each in histograms.items()
        },
    )
    try:
        verb = "replace the outdated ones" if files.is_file(path) else "are"
        found.save(path)
        log.info("the scales from %d images %s in %s", count, verb, path)
    except TrtxError as error:
        if output is not None:
            raise
        log.warning("the scales are not kept: %s %s; `trtx calibrate -o` saves elsewhere", path, error.cause)
    return found


def tensors(single: Model, images: Sequence[Path], doing: str) -> Iterator[dict[str, np.ndarray]]:
    """Yields each image as the network's input. One that is broken is logged and left out."""
    image, preprocess = single.graph.inputs[0], single.config.settings.preprocess
    _, channels, height, width = dims.evaluate(image.shape, {})
    readable = False
    for path in tqdm(images, doing, leave=False, disable=None if log.isEnabledFor(logging.INFO) else True):
        try:
            frame = read_image(path, channels)
        except TrtxError as error:
            with tqdm.external_write_mode():
                log.warning("left out %s: %s", path, error.cause)
            continue
        readable = True
        placement = place((frame.shape[0], frame.shape[1]), (height, width), preprocess)
        yield {image.name: to_tensor(frame, placement, preprocess, channels)[None]}
    if not readable:
        raise TrtxError("none of the calibration images can be read", "see the errors above")


def _matching(single: Model, path: Path) -> Calibration:
    found = stored.read(path)
    if difference := found.subject.difference(Subject.of(single)):
        raise TrtxError(f"is from another model ({found.model}): it has {difference}", AGAIN, place=path)
    convolved = _convolved(single.graph)
    for name in _observed(single.graph):
        channels = single.graph.by_name[name].shape[1] if name in convolved else 0
        if name not in found.scales or len(found.scales[name].means) != channels:
            raise TrtxError(f"its entry for {name} is missing or damaged", AGAIN, place=path)
    return found


def _observed(graph: Graph) -> list[str]:
    """Lists every tensor that could be quantised, so that other options need no new calibration."""
    skipped = ops.Scale | ops.Activation | ops.Item  # two are fused, and an Item reads a later result
    read = {name for node in graph.nodes if not isinstance(node.op, skipped) for name in node.inputs}
    maps = (node for node in graph.nodes if node.type == "float" and len(node.shape) == 4)
    return [node.name for node in maps if node.name in read]


def _convolved(graph: Graph) -> set[str]:
    return {node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Conv)}


def _observe(single: Model, images: Sequence[Path]) -> tuple[dict[str, Histogram], int]:
    from trtx import reference  # PyTorch takes seconds to import, and a build from a file needs none

    histograms, count = {name: Histogram() for name in _observed(single.graph)}, 0
    log.info("calibrating on %d images", len(images))
    for inputs in tensors(single, images, "calibrating"):
        count += 1
        for node, value in reference.results(single.graph, inputs):
            if node.name in histograms:
                if not np.isfinite(values := value.numpy()).all():
                    raise TrtxError(
                        f"{node.name} is not finite on a calibration image, even in FP32",
                        "check the weights and the preprocessing with `trtx probe`",
                    )
                histograms[node.name].add(values)
    return histograms, count


def _digest(images: Sequence[Path]) -> str:
    """Hashes the images' bytes, whatever their names."""
    digests = []
    for path in images:
        with suppress(TrtxError), files.reading(path) as file:  # `tensors` reports it
            digests.append(hashlib.sha256(file.read()).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()
