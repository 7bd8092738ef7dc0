"""Writes a folder for nvinfer: the plan, its config and labels, the box parser, and the plugins."""

import json
import logging
import shlex
from pathlib import Path

from trtx import tasks
from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.manifest import Engine
from trtx.nvidia import nvinfer
from trtx.nvidia.plugins import shipping
from trtx.serve import exporting
from trtx.serve.deepstream import config
from trtx.tasks.detect import Detect

log = logging.getLogger(__name__)

CONFIG = "config_infer.txt"
PLAIN_INPUT = "--set tuning.half_input=false --set tuning.fold_stem=false"
_SCRIPT = """\
#!/bin/sh
# Written by trtx. Compiles the box parser; run it where DeepStream is installed.
# nvinfer loads one library before the engine, so the parser brings the plugins, and is never unloaded.
here=$(dirname "$0")
exec g++ -std=c++17 -O2 -w -shared -fPIC "$here/parser.cpp" -o "$here/{parser}" \\
    -I"${{DEEPSTREAM_ROOT:-/opt/nvidia/deepstream/deepstream}}/sources/includes" \\
    -I"${{CUDA_HOME:-/usr/local/cuda}}/include" ${{TENSORRT_ROOT:+"-I$TENSORRT_ROOT/include"}} \\
    -Wl,-z,nodelete,-rpath,'$ORIGIN',--no-as-needed -L"$here" {libraries}
"""


def export(engine: Engine, folder: Path, name: str | None = None) -> Path:
    """Writes the files in a folder of the model's name, and returns the config's path."""
    home, manifest = folder / exporting.model_name(engine, name), engine.manifest
    _check_detector(engine)
    _check_input(engine)
    exporting.check_ours(home / CONFIG, config.HEADER.encode())
    contents = shipping.for_engine(engine)
    libraries = shlex.join(f"-l:{library}" for library in shipping.libraries_in(contents))
    output = json.dumps(manifest.outputs[0].name, ensure_ascii=False)  # which C++ reads alike
    parser = Path(__file__).with_name("parser.cpp").read_text("utf-8")
    texts = {
        "parser.cpp": f"#define TRTX_OUTPUT {output}\n{parser}",
        "build.sh": _SCRIPT.format(parser=config.PARSER, libraries=libraries),
        config.LABELS: config.labels(manifest),
        CONFIG: config.config(manifest),
    }
    contents |= {config.PLAN: engine.plan, f"{config.PLAN}.json": exporting.described(manifest)}
    contents |= {file: text.encode() for file, text in texts.items()}
    files.write_together({home / file: data for file, data in contents.items()})
    _advise(engine, home)
    return home / CONFIG


def _check_detector(engine: Engine) -> None:
    """Refuses what no build flag would mend."""
    manifest = engine.manifest
    task, preprocess = tasks.named(manifest.task), manifest.preprocess
    if not isinstance(task, Detect) or task.rotated:
        cause = f"its task is {manifest.task or 'not set'}, and the parser reads only upright boxes"
    elif not manifest.classes:
        cause = "it does not state its number of classes"
    elif manifest.image.opt[1] not in (1, 3):
        cause = f"it takes {manifest.image.opt[1]} channels, and nvinfer feeds 1 or 3"
    elif preprocess.resize == "crop":
        cause = "it takes a centre crop, which nvinfer does not make"
    elif len(set(preprocess.std)) > 1:
        cause = "its preprocess.std differs by channel, and nvinfer has one factor for all"
    else:
        return
    raise TrtxError(
        f"cannot be served by DeepStream: {cause}", "`trtx export triton` takes it", place=engine.path
    )


def _check_input(engine: Engine) -> None:
    manifest, obstacles = engine.manifest, {}
    image = manifest.inputs[0]
    if manifest.end2end or manifest.tensorrtx:
        obstacles[f"its layout is {'end2end' if manifest.end2end else 'tensorrtx'}"] = (
            f"--layout trtx {PLAIN_INPUT}"
        )
    elif image.dtype != "float32" or image.fold > 1:
        obstacles["its input is not the plain FP32 NCHW that nvinfer feeds"] = PLAIN_INPUT
    exporting.check_loadable(engine, "DeepStream", PLAIN_INPUT, obstacles)


def _advise(engine: Engine, home: Path) -> None:
    manifest, target = engine.manifest, engine.manifest.tensorrt
    assert target is not None
    if manifest.outputs[0].shape[2] > 6:
        log.warning(
            "the parser gives only boxes; for the rest, set output-tensor-meta=1 and read the tensors"
        )
    log.info("on %s, with a DeepStream that has %s:", target.gpu, nvinfer.Version(False, target.version))
    log.info("  %s", shlex.join(["sh", str(home / "build.sh")]))
    log.info("then give the config to nvinfer as config-file-path, or to deepstream-app as config-file")
