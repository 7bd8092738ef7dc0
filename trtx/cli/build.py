"""`trtx build`, and the flags that it shares with other commands that take a config."""

import argparse
from pathlib import Path
from typing import Any

from trtx.compiler.backend import Backend
from trtx.errors import TrtxError
from trtx.formats import yamlfile
from trtx.frontend.building import build_resolved
from trtx.frontend.resolving import Resolved, resolve

MODEL_HELP = "a checkpoint such as best.pt, hf:OWNER/NAME, timm:NAME, a config, or a name from `trtx list`"
_KEYS = (
    "weights",
    "precision",
    "calibration",
    "decode",
    "layout",
    "plugin",
    "size",
    "batch",
    "outputs",
    "cut",
    "opt_level",
    "workspace",
    "timing_cache",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="MODEL", help=f"an .onnx, {MODEL_HELP}")
    parser.add_argument("-o", "--output", metavar="ENGINE", type=Path, help="default: beside the weights")
    parser.add_argument(
        "--no-check", action="store_true", help="on a GPU: do not compare the new engine with the reference"
    )
    add_build_flags(parser)


def add_build_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--weights",
        metavar="FILE",
        help="a checkpoint or a .wts; default: the config's, else weights/NAME.wts",
    )
    add(
        "--use", metavar="FILE", action="append", default=[], help="blocks for a checkpoint's unknown classes"
    )
    add("--backend", type=str.lower, choices=["auto", "tensorrt", "cpu"], default="auto")
    add("--target", metavar="sm_89", help="with TensorRT-RTX: the GPUs to build for, which need not be here")
    add("--device", metavar="N", type=int, default=0, help="the GPU to build on")
    add("--precision", metavar="fp32|fp16|int8", help="default: fp16 on TensorRT, fp32 on the CPU")
    add("--calibration", metavar="DIR|FILE", help="for INT8: typical images, or a file of scales")
    add("--decode", metavar="plugin|layers", help="default: the plugin, wherever TensorRT has plugins")
    add(
        "--layout",
        metavar="trtx|end2end|tensorrtx",
        help="end2end: frames in, objects out; tensorrtx: its tensors",
    )
    add("--frames", metavar="HxW|MIN:OPT:MAX", help="for end2end; default: 1:1080x1920:2160x3840")
    add("--plugin", metavar="auto|cpp|python", help="default: C++ if it can be compiled")
    add("--size", metavar="HxW|MIN:OPT:MAX", help="one size, or a range such as 320:384x640:640")
    add("--batch", metavar="N|MIN:OPT:MAX")
    add("--outputs", metavar="GLOB", action="append", help="layers to give as outputs too")
    add("--cut", metavar="GLOB", action="append", help="layers to end the network at")
    add(
        "--shape", metavar="INPUT=2x5", action="append", default=[], help="for ONNX; or MIN:OPT:MAX of shapes"
    )
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="a netdef param or a config key")
    add(
        "--opt-level",
        metavar="N",
        help="0 builds soonest, 5 tries the most kernels; the default is 3, or 1 on TensorRT 8.6",
    )
    add("--workspace", metavar="SIZE", help="the most that a layer may use, in MiB or with a unit")
    add("--timing-cache", metavar="FILE", help="default: one in the user's cache folder")


def overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for setting in arguments.set:
        name, equals, value = (part.strip() for part in setting.partition("="))
        if not (name and equals and value):
            raise TrtxError(f"--set {setting} is not NAME=VALUE", "for example: --set classes=3")
        given[name] = yamlfile.parse(value, f"--set {name}").data if value[0] in "[{" else value
    for setting in arguments.shape:
        name, _, shape = setting.rpartition("=")
        given.setdefault("input_shapes", {})[name.strip()] = shape
    if arguments.frames is not None:
        given["end2end.frames"] = arguments.frames
    return given | {key: getattr(arguments, key) for key in _KEYS if getattr(arguments, key) is not None}


def resolved(name: str, arguments: argparse.Namespace, **more: Any) -> Resolved:
    """Returns the model that the user named, with the build flags and `more` as its options."""
    return resolve(name, overrides(arguments) | more, trust=arguments.trust, use=arguments.use)


def run(arguments: argparse.Namespace) -> int:
    model = resolved(arguments.config, arguments)
    backend = Backend.choose(arguments.backend, arguments.target, arguments.device)
    output = arguments.output or model.default_engine()
    print(build_resolved(model, backend, output, check=not arguments.no_check).path)
    return 0
