"""`trtx calibrate` measures INT8 scales, and advises which layers to keep in FP16."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from trtx.analysis.probe import sensitivity
from trtx.cli.build import MODEL_HELP, add_build_flags, resolved
from trtx.compiler import calibration, model
from trtx.errors import TrtxError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="MODEL", help=MODEL_HELP)
    add("images", metavar="DIR", nargs="?", help="typical images; default: --calibration, or the config's")
    add("-o", "--output", metavar="FILE", type=Path, help="default: NAME.int8.json beside the weights")
    add(
        "--sample",
        metavar="N",
        type=int,
        default=8,
        help="images for the sensitivity report; 0 for no report",
    )
    add("--by", choices=["block", "convolution"], default="block", help="what the report's rows are")
    add(
        "--tolerance",
        metavar="X",
        type=float,
        default=sensitivity.TOLERANCE,
        help="the outputs' relative error that the advice aims for (default %(default)s)",
    )
    add("--json", action="store_true", help="print one line of JSON")
    add_build_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.sample < 0:
        raise TrtxError(
            f"--sample cannot be {arguments.sample}", "give a number of images, or 0 for no report"
        )
    if not 0 <= arguments.tolerance < math.inf:
        raise TrtxError(
            f"the tolerance cannot be {arguments.tolerance}", "give a relative error, such as 0.1"
        )
    given = {"calibration": arguments.images} if arguments.images else {}
    loaded = resolved(arguments.config, arguments, **given).config
    single = calibration.with_batch_of_one(model.bound(loaded.for_one_image()))
    source = calibration.source(single)
    if source is None or calibration.is_stored(source):
        raise TrtxError("calibration needs images", "give a folder of them: trtx calibrate MODEL DIR")
    sensitivity.int8_options(single)  # a wrong glob is refused before the long part
    path = arguments.output or calibration.default_path(single)
    images = calibration.images_of(source)
    found = calibration.calibrate(single, images, path)
    printed: dict[str, Any] = {"calibration": str(path), "images": found.images, "sensitivity": None}
    text = str(path)
    if arguments.sample:
        spread = images[:: max(1, len(images) // arguments.sample)][: arguments.sample]
        report = sensitivity.measure(single, found, spread, arguments.by, arguments.tolerance)
        printed["sensitivity"], text = report.to_json(), f"{text}\n\n{report}"
    print(json.dumps(printed) if arguments.json else text)
    return 0
