"""The command line: arguments, printing and exit codes. Each command is a module of this package.

Results go to standard output and progress to standard error. Exit 0 is success, 1 a failed comparison or
some failed sources, and 2 bad input.
"""

import argparse
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

from trtx import __version__
from trtx.cli import failures, signals
from trtx.errors import CheckError, TrtxError

# Each module becomes a name in this one when imported, so here `list` is not always the builtin.
COMMANDS = {
    "list": "show the shipped configs, by task",
    "wts": "convert a checkpoint to a .wts file",
    "import": "write a netdef, a config and a .wts from a checkpoint or a named model",
    "calibrate": "measure INT8 scales, and find the layers to exempt",
    "build": "build an engine from a checkpoint, or from a config and its weights",
    "run": "run an engine on images or tensors",
    "probe": "read any layer, and find the first one that is wrong",
    "inspect": "show the layers of a model or an engine, or the entries of a .wts",
    "eval": "measure an engine's mAP, or its top-1 and top-5 accuracy",
    "bench": "time an engine by stage",
    "plugin": "test a plugin against its reference, or build its library",
    "export": "write what Triton or DeepStream needs to run an engine",
    "doctor": "report the driver, GPU, TensorRT and compiler, and what to install",
    "sample": "build a sample of the tutorial, and compare it with its PyTorch module",
    "demo": "download ResNet-18, build it and classify a photograph",
}
_READ_PLUGINS = ("calibrate", "build", "run", "probe", "inspect", "eval", "bench")
_LEVELS = (logging.INFO, logging.DEBUG, 1)  # the last adds TensorRT's verbose log


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a label need not fit the terminal's encoding
    try:
        with signals.stopping_as_interrupt(), failures.explained():
            return _run(sys.argv[1:] if argv is None else argv)
    except TrtxError as error:
        failures.report(error)
        return 1 if isinstance(error, CheckError) else 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        return 141


def _run(words: Sequence[str]) -> int:
    arguments = _parser(next((word for word in words if word in COMMANDS), None)).parse_args(words)
    if arguments.trust:
        os.environ["TRTX_TRUST"] = "1"
    handler, log = logging.StreamHandler(), logging.getLogger("trtx")
    level = log.level
    log.addHandler(handler)
    log.setLevel(_LEVELS[min(arguments.verbose + arguments.more_verbose, 2)])
    try:
        return arguments.run(arguments)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    """Only the chosen command is imported, so that each starts quickly."""
    parser = argparse.ArgumentParser(
        prog="trtx", description="Build TensorRT engines layer by layer, and run them."
    )
    parser.add_argument("--version", action="version", version=f"trtx {__version__}")
    verbose = "log more, TensorRT too; twice for everything"
    parser.add_argument("-v", "--verbose", action="count", default=0, help=verbose)
    trust = "let plugin files, and the classes of a checkpoint, run their code"
    parser.set_defaults(trust=False)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("-v", "--verbose", dest="more_verbose", action="count", default=0, help=verbose)
        if name in _READ_PLUGINS:
            command.add_argument("--trust", action="store_true", help=trust)
        if name == chosen:
            module = importlib.import_module(f"trtx.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser
