"""`trtx sample` builds one of the tutorial's samples, and compares its engine with PyTorch."""

import argparse
import logging
from pathlib import Path

import cv2
import numpy as np

from trtx.cli import samples
from trtx.cli.run import describe
from trtx.cli.samples import digits
from trtx.formats import catalog, files
from trtx.frontend.building import build
from trtx.graph.dims import show
from trtx.runtime.predictor import load

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", type=str.lower, choices=samples.MODULES, help=", ".join(samples.MODULES))
    add("-o", "--output", metavar="DIR", type=Path, default=Path("weights"), help="default: weights")
    add("--backend", type=str.lower, choices=["auto", "tensorrt", "cpu"], default="auto")


def run(arguments: argparse.Namespace) -> int:
    name, stem = arguments.name, arguments.output / arguments.name
    picture = arguments.output / "lenet-7.pgm"
    written = {"weight file": ".wts", "engine": ".engine", "archive": ".npz"}
    for what, suffix in written.items():
        files.check_output(stem.with_suffix(suffix), (), what, "-o")
    if name == "lenet":
        files.check_output(picture, (), "picture", "-o")
    module, weights = samples.module(name), None
    if module.state_dict():
        samples.save_weights(module, weights := stem.with_suffix(".wts"))
    config = catalog.shipped("config")[f"samples/{name}"]
    path = stem.with_suffix(".engine")  # it is checked below, against the module itself
    engine = build(config, path, backend=arguments.backend, check=False, weights=weights, opt_level=0)
    predictor, inputs = load(engine), samples.noise(engine.manifest)
    with files.replacing(source := stem.with_suffix(".npz")) as (file,):
        np.savez(file, **inputs)  # type: ignore[arg-type]
    log.info("wrote %s", ", ".join(str(path) for path in (weights, engine.path, source) if path))

    found = samples.differences(module, predictor, inputs)
    for output, (shape, distance) in found.items():
        verdict = "equals PyTorch's" if distance <= samples.TOLERANCE else "DIFFERS from PyTorch's"
        print(f"{output} {show(shape)} {verdict}: {distance:.1e} apart")
    if name == "lenet":
        files.write_bytes(
            picture, cv2.imencode(".pgm", digits.draw(7, np.random.default_rng(1)))[1].tobytes()
        )
        print(describe(picture, predictor(picture)))
    return 0 if all(distance <= samples.TOLERANCE for _, distance in found.values()) else 1
