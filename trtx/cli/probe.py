"""`trtx probe` reads a network's layers, and names the first one that is wrong."""

import argparse
import json
from pathlib import Path

from trtx.analysis.probe import heads, saving, sources
from trtx.analysis.probe.probing import probe
from trtx.cli.build import MODEL_HELP, add_build_flags, resolved
from trtx.cli.run import describe
from trtx.compiler.backend import Backend
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.frontend.comparing import permitted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="MODEL", help=MODEL_HELP)
    add("source", metavar="SOURCE", help="an image; a .npy, .tensor or .npz; fill:VALUE; or noise:SEED")
    add("--layer", metavar="GLOB", action="append", default=[], help="default: the result of each block")
    add(
        "--against",
        metavar="FILE",
        type=Path,
        help="your model: a checkpoint, with --trust; or its tensors by layer name, in an .npz or a folder",
    )
    add("--tolerance", metavar="X", type=float, help="the relative error allowed; default: by precision")
    add("--save", metavar="DIR", type=Path, help="write each layer's tensor and picture")
    add("--format", choices=["npy", "tensor"], default="npy", help="of the tensors that --save writes")
    add("--html", metavar="FILE", type=Path, help="write a page with the graph, errors and feature maps")
    add("--json", action="store_true", help="print JSON, with every row of each comparison")
    add("--heads", metavar="FILE", type=Path, help="only decode these saved head tensors, and run NMS")
    add_build_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.target:
        raise TrtxError("a probe runs its engines, so they are built for this machine", "leave out --target")
    against = permitted(arguments.against, arguments.trust)
    backend = Backend.choose(arguments.backend, None, arguments.device)
    model = resolved(arguments.config, arguments)
    fed = sources.feed(model.source, arguments.source, model.overrides)
    if arguments.heads:
        return _decode(arguments, fed, backend)
    config = fed.model.config
    given = (arguments.source, arguments.against, config.path, config.netdef_path, config.weights_path)
    read = [Path(path) for path in given if path and Path(path).exists()]
    if arguments.html:
        files.check_output(arguments.html, read, "page", "--html")
    if folder := arguments.save:
        files.check_writable(folder / "_")
        if folder.exists() and any(map(folder.samefile, read)):
            raise TrtxError("this probe reads it, and would overwrite it", "choose another", place=folder)
    report = probe(fed, backend, against, arguments.layer, arguments.tolerance)
    if arguments.save:
        saving.save(report, arguments.save, f".{arguments.format}", read)
    if arguments.html:
        saving.write_page(report, arguments.html)
    print(json.dumps(report.to_json()) if arguments.json else report)
    return 0 if report.first_divergence is None else 1


def _decode(arguments: argparse.Namespace, fed: sources.Feed, backend: Backend) -> int:
    for flag in ("layer", "against", "tolerance", "save", "html"):
        if getattr(arguments, flag) not in (None, []):
            raise TrtxError("--heads runs only decoding and NMS", f"leave out --{flag}")
    for result in heads.detect(fed, backend, arguments.heads):
        line = {"source": arguments.source, **result.to_json()}
        print(json.dumps(line) if arguments.json else describe(arguments.source, result))
    return 0
