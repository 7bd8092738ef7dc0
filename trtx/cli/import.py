"""Write a netdef, a config and a .wts from a YOLOv5 or Ultralytics checkpoint."""

import argparse
from pathlib import Path

from trtx.formats import files
from trtx.importer.checkpoint.importing import import_checkpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint",
        metavar="CHECKPOINT",
        help="a .pt file, or a well-known name to download, such as yolo11n",
    )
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
    print(import_checkpoint(arguments.checkpoint, folder, use, arguments.trust))
    return 0
