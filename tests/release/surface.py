"""Describes the command line and the Python API as plain data, by using them. The release runs this too."""

import argparse
import inspect
import runpy
from pathlib import Path
from unittest import mock

import pydantic

import trtx
from trtx import weights
from trtx.cli import main


class _ParserError(Exception):
    """Carries the parser out of `main`, before the command runs."""


def command_line(command):
    """The arguments of `trtx COMMAND` and of its actions, or of `trtx` itself if the command is empty."""

    def stop(parser, *_):
        raise _ParserError(parser)

    with mock.patch.object(argparse.ArgumentParser, "parse_args", stop):
        try:
            main([command])
        except _ParserError as error:
            (parser,) = error.args
    return _arguments(_subcommands(parser)[command]) if command else _arguments(parser, nested=False)


def _subcommands(parser):
    return next((action.choices for action in parser._actions if action.nargs == argparse.PARSER), {})


def _arguments(parser, nested=True):
    plain = [action for action in parser._actions if action.nargs != argparse.PARSER]
    positional = [action for action in plain if not action.option_strings]
    named = {f"positional {index}": action for index, action in enumerate(positional)}
    named |= {flag: action for action in plain for flag in action.option_strings}
    return {
        "arguments": {
            name: {
                "values": action.nargs,
                "required": action.required and action.nargs not in ("?", "*"),
                "default": None if action.default is None else str(action.default),
                "choices": action.choices and [str(choice) for choice in action.choices],
            }
            for name, action in named.items()
        },
        "commands": {
            name: _arguments(each) if nested else None for name, each in _subcommands(parser).items()
        },
    }


def objects():
    """One of everything that the API gives a program, from the fixtures in the current folder."""
    engine = trtx.build("detector.yaml", backend="cpu")
    predictor, manifest = trtx.load(engine), engine.manifest
    frame = predictor.empty_frame(32, 48)
    frame[:] = 0
    with predictor.queue() as queue:
        future = queue.commit(frame)
    agreed = trtx.compare("plugin.yaml", "noise:1", backend="cpu", weights="plugin.wts")
    wrong = {"conv": agreed.tensors["conv"] + 1}
    report = trtx.compare("plugin.yaml", "noise:1", wrong, backend="cpu", weights="plugin.wts")
    comparison, row = report.fault
    stored = weights.read(Path("detector.wts"))
    return {
        "trtx": trtx,
        "trtx.weights": weights,
        "error": trtx.TrtxError("cause", "hint"),
        "network": trtx.Network("net"),
        "plugin": runpy.run_path("blend.py")["Blend"],
        "engine": engine,
        "manifest": manifest,
        "manifest.inputs[0]": manifest.inputs[0],
        "manifest.image": manifest.image,
        "manifest.layers[0]": manifest.layers[0],
        "manifest.preprocess": manifest.preprocess,
        "manifest.postprocess": manifest.postprocess,
        "manifest.tensorrtx": trtx.load("detector-tensorrtx.engine").manifest.tensorrtx,
        "predictor": predictor,
        "queue": queue,
        "future": future,
        "detections": predictor(frame),
        "classes": trtx.load("classifier.engine")(frame),
        "outputs": trtx.load("ops.engine")(frame),
        "report": report,
        "report.comparisons[0]": comparison,
        "report.comparisons[0].rows[0]": row,
        "report.comparisons[0].rows[0].difference": row.difference,
        "report.origin[0]": report.origin[0],
        "report.statistics[name]": report.statistics["conv"],
        "weights": stored,
        "weights.facts": stored.facts,
    }


def members(subject):
    """The public names of a module, or those that trtx's own classes give an object."""
    if inspect.ismodule(subject):
        return list(subject.__all__)
    own = [kind for kind in type(subject).__mro__ if kind.__module__.startswith("trtx")]
    names = {*getattr(subject, "__dict__", ()), *(name for kind in own for name in vars(kind))}
    protocols = names & {"__call__", "__len__", "__enter__", "__exit__", "__await__", "__contains__"}
    names = {name for name in names if not name.startswith(("_", "model_"))} | protocols
    return sorted(names | ({"model_dump"} if isinstance(subject, pydantic.BaseModel) else set()))


def parameters(member):
    """Each parameter's name, kind and default, or None for what is not one of trtx's functions or classes."""
    if not (inspect.isroutine(member) or inspect.isclass(member)) or "trtx" not in member.__module__:
        return None

    def default(value):
        plain = value is None or isinstance(value, bool | int | float | str | tuple | dict)
        return "required" if value is inspect.Parameter.empty else repr(value) if plain else "optional"

    return [[p.name, p.kind.name, default(p.default)] for p in inspect.signature(member).parameters.values()]
