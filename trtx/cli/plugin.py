"""`trtx plugin test` and `trtx plugin build`."""

import argparse
import logging
import re
from pathlib import Path

from tabulate import tabulate
from tqdm import tqdm

from trtx.analysis import plugin_tests
from trtx.compiler.backend import Backend
from trtx.errors import TrtxError
from trtx.formats import files, manifest
from trtx.graph import dims
from trtx.nvidia import cuda, nvinfer, plugins
from trtx.nvidia.plugins import compiler, shipping

_ANY_GPU = "sm_80"  # to compile for, where there is none


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    named = f"a .py file, which is run, or one of {', '.join(plugins.shipped())}"

    summary = "compare one-layer engines of a plugin with its reference"
    test = actions.add_parser("test", help=summary, description=summary)
    test.set_defaults(action=_test)
    test.add_argument("name", metavar="NAME", help=named)
    test.add_argument("--backend", type=str.lower, choices=["auto", "tensorrt", "cpu"], default="auto")
    test.add_argument("--plugin", type=str.lower, choices=["auto", "cpp", "python"], default="auto")

    summary = "write a plugin's C++ library and its source, for trtexec and your own programs"
    build = actions.add_parser("build", help=summary, description=summary)
    build.set_defaults(action=_build)
    default = plugins.BUILT_IN[0].definition.name
    build.add_argument(
        "name",
        metavar="NAME|ENGINE",
        nargs="?",
        default=default,
        help=f"an engine, {named}; default: {default}",
    )
    build.add_argument("-o", "--output", metavar="DIR", type=Path, default=Path(), help="default: here")
    build.add_argument("--target", metavar="sm_87", help="default: this machine's GPU")
    build.add_argument("--tensorrt", metavar="MAJOR", type=int, help="default: the installed TensorRT's")

    for action in (test, build):
        action.add_argument("--device", metavar="N", type=int, default=0, help="which GPU")
        action.add_argument("-v", "--verbose", dest="more_verbose", action="count", default=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    return arguments.action(arguments)


class _Once(logging.Filter):
    """Drops repeated messages, since every engine of a test logs the same ones."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        new = record.getMessage() not in self._said
        self._said.add(record.getMessage())
        return new


def _test(arguments: argparse.Namespace) -> int:
    if plugins.find_built_in(arguments.name):
        raise TrtxError(
            f"{arguments.name} runs only within a network", "`trtx probe` tests it within your model"
        )
    script = plugins.script(arguments.name, trusted=True)
    backend = Backend.choose(arguments.backend, None, arguments.device)
    if not arguments.verbose + arguments.more_verbose:
        for handler in logging.getLogger("trtx").handlers:
            handler.addFilter(_Once())
    failed = False
    for name, plugin in script.plugins().items():
        results = list(
            tqdm(plugin_tests.run(script, name, backend, arguments.plugin), name, leave=False, disable=None)
        )
        done = [result for result in results if isinstance(result, plugin_tests.Trial)]
        refused = {
            result.rank: result.error for result in results if isinstance(result, plugin_tests.Refusal)
        }
        if not done:
            last = refused[max(refused)]
            raise TrtxError(last.cause, *last.hints, "give trtx.plugin some test_shapes that it takes")
        print(_table(done, ran=backend.version is not None))
        for rank, error in refused.items():
            print(f"rank {rank} was left out: {'; '.join([error.cause, *error.hints[:1]])}")
        wrong = sum(trial.failed for trial in done)
        failed |= bool(wrong)
        if wrong:
            print(f"{name} differs from its reference in {wrong} of {len(done)} engines on {backend}")
        elif backend.version is not None:
            print(f"{name} equals its reference in {len(done)} engines on {backend}")
        else:
            compiler.check(plugin.definition, _ANY_GPU)
            print(
                f"{name} compiles, and its reference fits its shape. The kernel was not run: that needs a GPU"
            )
    return int(failed)


def _table(done: list[plugin_tests.Trial], ran: bool) -> str:
    headers = ["inputs", "fields", "precision", "error", ""][: 5 if ran else 2]
    rows = [
        [
            " ".join(map(dims.show, trial.shapes)),
            ", ".join(f"{name}={value}" for name, value in trial.settings.items()),
            trial.precision,
            f"{trial.error:.1e}",
            "WRONG" if trial.failed else "ok",
        ][: len(headers)]
        for trial in done
    ]
    return tabulate(rows, headers, tablefmt="plain", disable_numparse=True)


def _build(arguments: argparse.Namespace) -> int:
    name, folder = arguments.name, arguments.output
    if Path(name).suffix.lower() != ".py" and (Path(name).suffix or files.is_file(Path(name))):
        if arguments.target or arguments.tensorrt:
            raise TrtxError("an engine names its own GPU and TensorRT", "leave out --target and --tensorrt")
        paths = plugins.write_libraries(manifest.read_engine(Path(name)), folder)
        if not paths:
            raise TrtxError("needs no plugin library", "there is nothing to build for it", place=name)
    else:
        if built_in := plugins.find_built_in(name):
            definitions = [built_in]
        else:
            definitions = [
                plugin.definition for plugin in plugins.script(name, trusted=True).plugins().values()
            ]
        major, architecture = arguments.tensorrt or _installed_major(), _architecture(arguments)
        paths = shipping.write(shipping.for_definitions(definitions, major, architecture), folder)
    print(*paths, sep="\n")
    return 0


def _installed_major() -> int:
    if not nvinfer.installed() or not nvinfer.version().plugins:
        cause = f"{nvinfer.version()} has no plugins" if nvinfer.installed() else "TensorRT is not installed"
        raise TrtxError(cause, "name the TensorRT that will load the library: --tensorrt 8, 10 or 11")
    return nvinfer.version().plugin_abi


def _architecture(arguments: argparse.Namespace) -> str:
    if arguments.target is None and cuda.device_count():
        return cuda.open_driver(arguments.device).architecture
    match = re.fullmatch(r"(?:sm_?)?(\d+)\.?(\d)", (arguments.target or "").strip().lower())
    if not match:
        cause = f"--target {arguments.target} names no GPU" if arguments.target else "no NVIDIA GPU was found"
        raise TrtxError(cause, "name the one that will load the library: --target sm_87")
    return f"sm_{match[1]}{match[2]}"
