"""`trtx demo`: the three everyday commands, on a model small enough to fetch at once."""

import argparse
import logging
import tempfile
from pathlib import Path

from trtx import weights
from trtx.analysis.photograph import PHOTOGRAPH
from trtx.frontend.building import build
from trtx.runtime.predictor import load
from trtx.tasks.results import describe

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", type=str.lower, choices=["auto", "tensorrt", "cpu"], default="auto")


def run(arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as folder:
        log.info("$ trtx wts resnet18")
        converted = weights.export("resnet18", Path(folder))
        log.info("$ trtx build resnet18 --opt-level 0")
        engine = build("resnet18", backend=arguments.backend, weights=converted, opt_level=0)
    log.info("$ trtx run weights/resnet18.engine %s", PHOTOGRAPH.name)
    print(describe(PHOTOGRAPH.name, load(engine)(PHOTOGRAPH)))
    return 0
