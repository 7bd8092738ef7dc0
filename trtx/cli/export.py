"""`trtx export triton` and `trtx export deepstream`."""

import argparse
from pathlib import Path

from trtx.formats.manifest import read_engine
from trtx.serve.deepstream import folder
from trtx.serve.triton import repository

_DEFAULT = Path("model_repository")
# Each server's export, and the folder that it writes when -o is not given.
_SERVERS = {"triton": (repository.export, _DEFAULT), "deepstream": (folder.export, Path("deepstream"))}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("server", type=str.lower, choices=list(_SERVERS))
    add("engine", metavar="ENGINE", type=Path)
    add(
        "-o",
        "--output",
        metavar="DIR",
        type=Path,
        default=_DEFAULT,
        help="default: %(default)s, or deepstream",
    )
    add("--name", help="the model's name and folder; default: the engine's name")


def run(arguments: argparse.Namespace) -> int:
    export, default = _SERVERS[arguments.server]
    output = default if arguments.output is _DEFAULT else arguments.output  # a typed path is another object
    print(export(read_engine(arguments.engine), output, arguments.name))
    return 0
