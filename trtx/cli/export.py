"""`trtx export triton`."""

import argparse
from pathlib import Path

from trtx.formats.manifest import read_engine
from trtx.serve.triton import repository


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("server", type=str.lower, choices=["triton"])
    add("engine", metavar="ENGINE", type=Path)
    add("-o", "--output", metavar="DIR", type=Path, default="model_repository", help="default: %(default)s")
    add("--name", help="what clients call the model; default: the engine's name")


def run(arguments: argparse.Namespace) -> int:
    print(repository.export(read_engine(arguments.engine), arguments.output, arguments.name))
    return 0
