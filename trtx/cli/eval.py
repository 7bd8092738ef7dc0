"""`trtx eval`."""

import argparse
import json
from pathlib import Path

from trtx.analysis.evaluation import evaluate
from trtx.serve.decoders import DECODERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("engine", metavar="ENGINE", type=Path)
    add("--images", metavar="DIR", type=Path, required=True)
    add(
        "--annotations",
        metavar="PATH",
        type=Path,
        help="COCO JSON; rows of `image class` (default: a sub-folder for each class) or of `image text`; "
        "or a folder of class maps, depth maps or clean images",
    )
    add(
        "--reduce-labels",
        action="store_const",
        const=True,
        help="in class maps, 0 is unlabelled and 1 is class 0",
    )
    add("--depth-scale", metavar="X", type=float, help="the depth maps' values in a metre, such as 1000")
    add("--json", action="store_true", help="print one line of JSON")
    add("--conf", metavar="X", type=float, help="keep objects that score more than this (default 0.001)")
    add(
        "--iou",
        metavar="X",
        type=float,
        help="the IoU for NMS (default 0.65, or the engine's 1)",
    )
    add("--max-objects", metavar="N", type=int, help="in one image (default 300)")
    add("--device", metavar="N", type=int)
    add("--decoder", choices=DECODERS, help="where images are decoded; by default, where it is fastest")
    add("--driver", metavar="cuda-bindings|pycuda")


def run(arguments: argparse.Namespace) -> int:
    names = ("conf", "iou", "max_objects", "device", "decoder", "driver", "reduce_labels", "depth_scale")
    options = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    score = evaluate(arguments.engine, arguments.images, arguments.annotations, **options)
    counts = {"images": score.images, "skipped": score.skipped}
    if arguments.json:
        print(json.dumps(score.metrics | counts))
    else:
        shown = {name: "-" if value is None else f"{value:.4f}" for name, value in score.metrics.items()}
        for name, text in (shown | counts).items():
            print(f"{name:16}{text:>7}")
    return 1 if score.skipped else 0
