"""A Triton Inference Server model repository for an engine."""

import io
import logging
import re
import shlex
import zipfile
from contextlib import suppress
from pathlib import Path

from trtx.errors import TrtxError
from trtx.formats import files
from trtx.formats.manifest import Engine
from trtx.nvidia import nvinfer, plugins
from trtx.nvidia.plugins import compiler
from trtx.serve.triton import pbtxt
from trtx.serve.triton.configs import LABELS, Configs

log = logging.getLogger(__name__)

HEADER = b"# Written by `trtx export triton`, format 1.\n"
# What the Python models import, besides the copy of trtx that they carry.
REQUIREMENTS = (
    "numpy<2",  # which the Python backend of Triton 2.51 and earlier needs
    "opencv-python-headless>=4.11",
    "pillow",
    "platformdirs",
    "pycocotools",
    "pydantic>=2.7",
    "simplejpeg>=1.9",
)


def export(engine: Engine, folder: Path, name: str | None = None) -> Path:
    """Writes the models, and returns the folder of the one to call. Others in `folder` are left alone."""
    if name is None:
        stem = engine.path.stem if engine.path else engine.manifest.model
        name = re.sub(r"[^\w.-]+", "_", stem, flags=re.ASCII).strip("_.-") or "model"
    if not re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII):
        raise TrtxError(f"{name!r} cannot name a model", "use up to 128 letters, digits, _ . and -")
    configs = Configs(engine.manifest, name)
    _check_servable(engine, configs)
    models = configs.by_model()
    for model in models:
        _check_ours(folder / model)
    home = folder / (f"{name}_engine" if configs.takes_images else name)
    libraries = {home / file: source for file, source in plugins.libraries(engine).items()}
    contents = _contents(engine, configs, home)
    for path, source in libraries.items():
        with files.reading(source) as file:
            contents[path] = file.read()
    contents |= {
        folder / model / "config.pbtxt": HEADER + pbtxt.dumps(models[model]).encode() for model in models
    }
    _write(contents)
    _advise(engine, configs, folder, list(libraries))
    return folder / name


def _check_servable(engine: Engine, configs: Configs) -> None:
    """Every obstacle at once, since each rebuild takes minutes."""
    manifest = engine.manifest
    target = manifest.tensorrt
    if target is None or not nvinfer.Version(target.rtx, target.version).triton:
        raise TrtxError(
            f"is a {'TensorRT-RTX' if manifest.tensorrt else 'CPU'} engine, which Triton cannot load",
            "rebuild it on the server's GPU, with the TensorRT that your Triton release has:",
            "trtx build CONFIG --backend tensorrt --batch 1:4:8 --set tuning.channels_last=false",
            "for YOLO add --decode layers, unless you have nvcc and TensorRT's headers for its plugin",
            place=engine.path,
        )
    obstacles = {}
    in_python = {plugin.name for plugin in manifest.plugins if plugin.kind == "python"}
    flags = sorted(plugins.flag_to_avoid(name) or "" for name in in_python)
    needs_cpp = not all(flags)
    if in_python:  # as a rule, because there were no headers to compile it with
        obstacles["it holds a Python plugin"] = "--plugin cpp" if needs_cpp else " ".join(flags)
    if any(tensor.channels_last for tensor in manifest.inputs):
        obstacles["its input is in the padded HWC8 layout"] = "--set tuning.channels_last=false"
    if configs.takes_images and configs.batches.min[0] > 1:
        obstacles[f"it takes no batch below {configs.batches.min[0]}"] = "--batch 1:4:8"
    if obstacles:
        raise TrtxError(
            f"cannot be served by Triton: {', and '.join(obstacles)}",
            f"for --plugin cpp, {compiler.HEADERS_REMEDY}" if needs_cpp else "",
            f"rebuild it with {' '.join(obstacles.values())}",
            place=engine.path,
        )


def _check_ours(model: Path) -> None:
    config = model / "config.pbtxt"
    if files.is_file(config):
        with files.reading(config) as file:
            foreign = file.read(len(HEADER)) != HEADER
    else:  # Triton can do without a config
        foreign = any(files.is_file(path) for path in model.rglob("[!.]*"))
    if foreign:
        raise TrtxError("is a model that trtx did not write", "choose another --name", place=model)


def _contents(engine: Engine, configs: Configs, home: Path) -> dict[Path, bytes]:
    """The files of the engine's model, which is at `home`, and of the models beside it."""
    manifest, name, folder = engine.manifest, configs.name, home.parent
    described = manifest.model_copy(update={"layers": ()}).model_dump_json(indent=1).encode()
    contents = {home / "1/model.plan": engine.plan, home / "1/model.plan.json": described}
    if manifest.labels:  # a line a class, whatever a label holds
        contents[home / LABELS] = "".join(" ".join(x.splitlines()) + "\n" for x in manifest.labels).encode()
    if configs.takes_images:
        contents[folder / name / "1/requirements.txt"] = "".join(f"{x}\n" for x in REQUIREMENTS).encode()
        script, package = Path(__file__).with_name("triton_model.py").read_bytes(), _package()
        for stage in ("preprocess", "postprocess"):
            version = folder / f"{name}_{stage}" / "1"
            contents |= {
                version / "model.py": script,
                version / "trtx.zip": package,
                version / "manifest.json": described,
            }
    return contents


def _package() -> bytes:
    """trtx's Python, so that the server needs no install of it and no later release changes its results."""
    root, buffer = Path(__file__).parents[2], io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(root.rglob("*.py")):
            entry = zipfile.ZipInfo(path.relative_to(root.parent).as_posix())
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _write(contents: dict[Path, bytes]) -> None:
    new: set[Path] = set()
    try:
        for path in contents:
            files.check_writable(path)
            new |= {parent for parent in path.parents if not parent.exists()}
        with files.replacing(*contents) as drafts:
            for draft, data in zip(drafts, contents.values(), strict=True):
                draft.write(data)
    except BaseException:
        for folder in sorted(new, reverse=True):  # Triton refuses to start on a model's empty folder
            with suppress(OSError):
                folder.rmdir()
        raise


def _advise(engine: Engine, configs: Configs, folder: Path, libraries: list[Path]) -> None:
    target = engine.manifest.tensorrt
    assert target is not None
    if not configs.batched:
        log.warning(
            "this engine's batch is fixed, so Triton will not batch requests; rebuild with --batch 1:4:8"
        )
    log.info("serve it on %s, with a Triton that has %s:", target.gpu, nvinfer.Version(False, target.version))
    if configs.takes_images:
        log.info(
            "  %s", shlex.join(["pip", "install", "-r", str(folder / configs.name / "1/requirements.txt")])
        )
    command = ["tritonserver", f"--model-repository={folder.absolute()}"]
    if libraries:
        command.append(f"--backend-config=tensorrt,plugins={';'.join(str(x.absolute()) for x in libraries)}")
    log.info("  %s", shlex.join(command))
