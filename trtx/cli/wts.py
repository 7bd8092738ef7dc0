"""Convert a PyTorch or safetensors checkpoint to a .wts file."""

import argparse

from trtx.weights import KINDS, export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "checkpoint",
        nargs="?",
        metavar="CHECKPOINT",
        help="a .pt, .pth or .safetensors file, or a well-known name to download, such as yolov5s",
    )
    source.add_argument("-w", "--weights", metavar="CHECKPOINT", help="the same, as tensorrtx names it")
    parser.add_argument("-o", "--output", metavar="FILE", help="a file or folder (default: weights/STEM.wts)")
    parser.add_argument("-t", "--type", choices=KINDS, help="the task, if the checkpoint doesn't state it")


def run(arguments: argparse.Namespace) -> int:
    print(export(arguments.checkpoint or arguments.weights or "", arguments.output, arguments.type))
    return 0
