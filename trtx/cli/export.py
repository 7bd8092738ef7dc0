"""`trtx export triton` and `trtx export deepstream`."""

import argparse
from pathlib import Path

from trtx.formats.manifest import read_engine
from trtx.serve.deepstream import folder
from trtx.serve.triton import repository

# Each server's export, and its default folder.
_SERVERS = {"triton": (repository.export, "model_repository"), "deepstream": (folder.export, "deepstream")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("server", type=str.lower, choices=list(_SERVERS))
    add("engine", metavar="ENGINE", type=Path)
    add("-o", "--output", metavar="DIR", type=Path, help="default: model_repository, or deepstream")
    add("--name", help="the model's name and folder; default: the engine's name")


def run(arguments: argparse.Namespace) -> int:
    export, default = _SERVERS[arguments.server]
    print(export(read_engine(arguments.engine), arguments.output or Path(default), arguments.name))
    return 0
