"""`trtx inspect`."""

import argparse
from pathlib import Path

from pydantic_core import to_json

from trtx.analysis import inspect
from trtx.analysis.inspect import configs, drawing, text
from trtx.cli.build import add_build_flags, overrides, resolved
from trtx.compiler import model
from trtx.compiler.backend import Backend
from trtx.compiler.building import build_config
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.manifest import Engine, read_engine
from trtx.frontend.resolving import Resolved

_KINDS = {
    "a config": (".yaml", ".yml"),
    "a weight file": (".wts", ".weights"),
    "an engine": (".engine", ".plan", ".trt"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("subject", metavar="MODEL|ENGINE|WTS", help="a file such as best.pt, or a name from `trtx list`")
    add("--json", action="store_true", help="print one JSON object in place of the tables")
    add("--html", metavar="FILE", type=Path, help="also draw the network on a self-contained page")
    add("--profile", action="store_true", help="time each layer; a config is built first")
    add("--calls", action="store_true", help="for a config: list the calls to TensorRT's network API")
    add_build_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    path = files.locate(arguments.subject)
    kind = _kind(path)
    if kind != "a config":
        _check_flags(arguments, kind, path)
    if kind == "a weight file":
        report = inspect.of_weights(path)
        print(to_json(report).decode() if arguments.json else "\n\n".join(text.weights_text(report)))
    elif kind == "an engine":
        _check_page(arguments.html, path, files.beside(path))
        _show_engine(arguments, read_engine(path), _batch(arguments))
    else:
        _show_config(arguments, resolved(arguments.subject, arguments))
    return 0


def _kind(path: Path) -> str:
    named = (kind for kind, suffixes in _KINDS.items() if path.suffix.lower() in suffixes)
    return next(named, "an engine" if path.name and files.is_file(files.beside(path)) else "a config")


def _check_flags(arguments: argparse.Namespace, kind: str, path: Path) -> None:
    given = [
        name for name in ("set", "use", "calls", "target", "profile", "html") if getattr(arguments, name)
    ]
    given += [*overrides(arguments), *["backend"] * (arguments.backend != "auto")]
    allowed = ["html", "profile", *["batch"] * arguments.profile] if kind == "an engine" else []
    for name in given:
        if name not in allowed:
            cause = f"--{name.replace('_', '-')} does not apply to {kind}"
            raise TrtxError(cause, "leave it out, or inspect a config", place=path)


def _check_page(page: Path | None, *sources: Path) -> None:
    if page is not None:
        files.check_output(page, sources, "page", "--html")


def _batch(arguments: argparse.Namespace) -> int | None:
    try:
        return None if arguments.batch is None else int(arguments.batch)
    except ValueError:
        raise TrtxError(
            f"--batch is {arguments.batch}", "an engine is timed at one batch, such as 4"
        ) from None


def _show_config(arguments: argparse.Namespace, subject: Resolved) -> None:
    loaded = subject.config
    netdefs = [] if loaded.settings.onnx else [loaded.netdef_path]
    _check_page(arguments.html, loaded.path, *netdefs, loaded.weights_path)
    if arguments.profile:
        if arguments.calls:
            raise TrtxError("--calls and --profile are different views", "leave out one of them")
        backend = Backend.choose(arguments.backend, arguments.target, arguments.device)
        _show_engine(arguments, build_config(loaded, backend, None), None)
        return
    built = model.bound(loaded) if arguments.weights or subject.checkpoint else model.unbound(loaded)
    version = Backend.choose(arguments.backend, arguments.target).version if arguments.target else None
    report = inspect.of_config(built, version or configs.DEFAULT_VERSION)
    if arguments.html:
        drawing.config_page(arguments.html, report, built)
    print(
        to_json(report).decode() if arguments.json else "\n\n".join(text.config_text(report, arguments.calls))
    )


def _show_engine(arguments: argparse.Namespace, engine: Engine, batch: int | None) -> None:
    report = inspect.of_engine(engine, profile=arguments.profile, device=arguments.device, batch=batch)
    if arguments.html:
        drawing.engine_page(arguments.html, report)
    print(to_json(report).decode() if arguments.json else "\n\n".join(text.engine_text(report)))
