"""Write a netdef, a config and a .wts from a YOLO checkpoint, a Darknet model, or a model by name."""

import argparse
from pathlib import Path

from trtx.errors import TrtxError
from trtx.formats import files
from trtx.importer.checkpoint.importing import import_checkpoint
from trtx.importer.darknet import finding
from trtx.importer.darknet.importing import import_darknet
from trtx.importer.pretrained import naming
from trtx.weights import darknet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint",
        metavar="CHECKPOINT",
        help="a .pt file, Darknet's .cfg or .weights, a well-known name such as yolo11n, hf:OWNER/NAME, "
        "timm:NAME, or a folder from save_pretrained",
    )
    parser.add_argument("--weights", metavar="FILE", help="for a Darknet .cfg; default: those of its name")
    parser.add_argument(
        "-o", "--output", metavar="DIR", required=True, help="gets config.yaml, netdef.yaml and weights.wts"
    )
    parser.add_argument(
        "--use",
        metavar="FILE",
        action="append",
        default=[],
        help="blocks for classes that trtx does not know",
    )
    parser.add_argument(
        "--trust",
        action="store_true",
        help="run the checkpoint's code, from the working folder, to trace classes that trtx does not know",
    )


def run(arguments: argparse.Namespace) -> int:
    use = [files.locate(name, Path()) for name in arguments.use]
    folder = files.locate(arguments.output, Path())
    named = files.locate(arguments.checkpoint)
    pretrained = naming.parse(arguments.checkpoint)
    if not pretrained and darknet.names_a_model(named):
        if use:
            raise TrtxError("--use is for a PyTorch checkpoint", "leave it out")
        weights = files.locate(arguments.weights) if arguments.weights else None
        print(import_darknet(*finding.pair(named, weights), folder))
    elif arguments.weights:
        raise TrtxError("--weights is for a Darknet .cfg", "leave it out: a checkpoint holds its own")
    elif pretrained:
        from trtx.importer.pretrained.importing import import_pretrained  # the tracer is slow to import

        print(import_pretrained(pretrained, folder, use))
    else:
        print(import_checkpoint(arguments.checkpoint, folder, use, arguments.trust))
    return 0
