"""Makes stored.tar.xz from the files in written/, with the code of the release that it pins.

    mkdir released && git archive 17b28aa | tar -x -C released
    PYTHONPATH=released python tests/release/make.py

It needs TensorRT-RTX and onnx, and no GPU. It is the one file here that uses trtx's internals, which are
those of the release. Never run it with later code: the fixtures stand for files that users already have.
"""

import contextlib
import inspect
import io
import json
import os
import runpy
import shutil
import tarfile
import tempfile
from pathlib import Path

import cases
import cv2
import numpy as np
import surface
from onnx import TensorProto, helper, numpy_helper

import trtx
from trtx import netdef, weights
from trtx.cli import COMMANDS, main
from trtx.compiler import config, model
from trtx.formats import catalog
from trtx.netdef.arguments import FUNCTIONS

HERE = Path(__file__).absolute().parent


def make_models():
    """Writes the weights and calibration files, and returns the shapes of the weights that are not kept."""
    Path("images").mkdir()
    for name in "ab":
        cv2.imwrite(f"images/{name}.png", cases.image(name))
    shapes = {}
    for name, (source, settings) in (cases.MODELS | cases.LARGE_MODELS).items():
        graph = model.unbound(config.load(source, settings)).graph
        shapes[name] = {
            key: parameter.shape
            for key, (parameter, _) in graph.parameters.items()
            if not any(graph.values[key].strides)  # the others are the netdef's own numbers
        }
        facts = weights.Facts(
            shapes=shapes[name], labels=("a", "b", "c"), task="detect", params={"classes": 3}, size=(32, 48)
        )
        cases.write_weights(Path(f"{name}.wts"), shapes[name], facts if name == "detector" else None)
        cases.build(name, precision="int8", calibration="images")
    return {name: shapes[name] for name in cases.LARGE_MODELS}


def make_tensorrt_engines():
    trtx.build("ops.yaml", "rtx.engine", cut="stem", weights="ops.wts", target="sm_89", batch="1:2:4")
    graph = helper.make_graph(
        [helper.make_node("Mul", ["x", "gain"], ["y"], "scale")],
        "scaled",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 4])],
        [numpy_helper.from_array(np.float32([[1, 2, 3, 4]]), "gain")],
    )
    onnx = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    trtx.build(onnx.SerializeToString(), "onnx.engine", target="sm_89", batch="1:2:4")


def inspected(name):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["inspect", name, "--json"]) == 0
    report = json.loads(printed.getvalue())
    return {key: report[key] for key in ("manifest", "plan_bytes")}  # the rest depends on the GPU


def language():
    def settings(signature):
        return [*signature.positional, *signature.keywords]

    described = {}
    for name, path in catalog.shipped("netdef").items():
        if name.startswith("blocks/"):
            Path("probe.yaml").write_text(
                f"netdef: 1\nuse: [{name}]\ninputs: {{x: [1]}}\nlayers: {{y: x}}\noutputs: [y]"
            )
        loaded = netdef.load(Path("probe.yaml") if name.startswith("blocks/") else path)
        own = {
            key: settings(block.signature)
            for key, block in loaded.definitions.items()
            if f"\n  {key}(" in path.read_text()
        }
        described[name] = {"params": [*loaded.params], "variants": [*loaded.variants], "blocks": own}
    Path("probe.yaml").unlink()
    return {
        "functions": {name: settings(function.signature) for name, function in FUNCTIONS.items()},
        "netdefs": described,
        "configs": [*catalog.shipped("config")],
        "labels": [*catalog.shipped("labels")],
    }


def config_keys(record=config.Settings, prefix=""):
    """Each key that holds a choice or has a plain default, with those values."""
    keys = {}
    for name, schema in record.model_json_schema()["properties"].items():
        kind = record.model_fields[name].annotation
        if inspect.isclass(kind) and hasattr(kind, "model_fields"):
            keys |= config_keys(kind, f"{name}.")
            continue
        choices = [choice for each in schema.get("anyOf", [schema]) for choice in each.get("enum", ())]
        keys[prefix + name] = choices or (
            [] if schema.get("default") in (None, "", []) else [schema["default"]]
        )
    return keys


def record(shapes):
    return {
        "shapes": shapes,
        "engines": {name: cases.results(f"{name}.engine") for name in cases.ENGINES},
        "large": {name: cases.results(cases.build(name)) for name in cases.LARGE_MODELS},
        "inspected": {name: inspected(name) for name in ("rtx.engine", "onnx.engine")},
        "digests": {name: weights.read(Path(f"{name}.wts")).digest for name in cases.MODELS},
        "plugin version": runpy.run_path("blend.py")["Blend"].definition.version,
        "commands": {name: surface.command_line(name) for name in ("", *COMMANDS)},
        "api": {
            label: {name: surface.parameters(getattr(subject, name)) for name in surface.members(subject)}
            for label, subject in surface.objects().items()
        },
        "config keys": config_keys(),
        **language(),
    }


def make(folder):
    release = catalog.ROOT.absolute()
    shutil.copytree(HERE / "written", folder, dirs_exist_ok=True)
    os.chdir(folder)
    os.environ["TRTX_TRUST"] = "1"
    # A CPU engine names the file of each block, which must not give away where the release lies.
    Path("trtx").symlink_to(release)
    catalog.ROOT = Path("trtx")
    shapes = make_models()
    for name, (source, settings) in cases.ENGINES.items():
        cases.build(source, f"{name}.engine", **settings)
    make_tensorrt_engines()
    Path("release.json").write_text(json.dumps(record(shapes)))
    for name in cases.LARGE_MODELS:
        Path(f"{name}.wts").unlink()
    with tarfile.open(HERE / "stored.tar.xz", "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            if path.is_file() and not (HERE / "written" / path).exists():
                data = path.read_bytes()
                assert not any(os.fsencode(place) in data for place in (release, folder, HERE)), path
                entry = tarfile.TarInfo(path.name)  # with no owner or time
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(temporary)
