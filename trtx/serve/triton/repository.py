"""A Triton Inference Server model repository for an engine."""

import io
import logging
import shlex
import zipfile
from pathlib import Path

from trtx.formats import files
from trtx.formats.manifest import Engine
from trtx.nvidia import nvinfer
from trtx.nvidia.plugins import shipping
from trtx.serve import exporting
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
    name = exporting.model_name(engine, name)
    configs = Configs(engine.manifest, name)
    _check_servable(engine, configs)
    models = configs.by_model()
    for model in models:
        exporting.check_ours(folder / model / "config.pbtxt", HEADER)
    home = folder / (f"{name}_engine" if configs.is_ensemble else name)
    shipped = shipping.for_engine(engine)
    contents = _contents(engine, configs, home) | {home / file: data for file, data in shipped.items()}
    contents |= {
        folder / model / "config.pbtxt": HEADER + pbtxt.dumps(models[model]).encode() for model in models
    }
    files.write_together(contents)
    _advise(engine, configs, folder, [home / file for file in shipping.libraries_in(shipped)])
    return folder / name


def _check_servable(engine: Engine, configs: Configs) -> None:
    manifest, obstacles = engine.manifest, {}
    if any(tensor.channels_last for tensor in manifest.inputs):
        obstacles["its input is in the padded HWC8 layout"] = "--set tuning.channels_last=false"
    if configs.is_ensemble and configs.batches.min[0] > 1:
        obstacles[f"it takes no batch below {configs.batches.min[0]}"] = "--batch 1:4:8"
    flags = "--layout end2end --plugin cpp" if manifest.end2end else "--set tuning.channels_last=false"
    exporting.check_loadable(engine, "Triton", f"--batch 1:4:8 {flags}", obstacles)


def _contents(engine: Engine, configs: Configs, home: Path) -> dict[Path, bytes]:
    """The files of the engine's model, which is at `home`, and of the models beside it."""
    manifest, name, folder = engine.manifest, configs.name, home.parent
    described = exporting.described(manifest)
    contents = {home / "1/model.plan": engine.plan, home / "1/model.plan.json": described}
    if manifest.labels:  # a line a class, whatever a label holds
        contents[home / LABELS] = "".join(" ".join(x.splitlines()) + "\n" for x in manifest.labels).encode()
    if configs.is_ensemble:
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


def _advise(engine: Engine, configs: Configs, folder: Path, libraries: list[Path]) -> None:
    target = engine.manifest.tensorrt
    assert target is not None
    if not configs.batched:
        log.warning(
            "this engine's batch is fixed, so Triton will not batch requests; rebuild with --batch 1:4:8"
        )
    stale = [folder / f"{configs.name}_{stage}" for stage in ("preprocess", "engine", "postprocess")]
    if not configs.is_ensemble and all(path.is_dir() for path in stale):
        log.warning(
            "Triton would load an earlier ensemble's models too; delete %s", shlex.join(map(str, stale))
        )
    log.info("serve it on %s, with a Triton that has %s:", target.gpu, nvinfer.Version(False, target.version))
    if configs.is_ensemble:
        log.info(
            "  %s", shlex.join(["pip", "install", "-r", str(folder / configs.name / "1/requirements.txt")])
        )
    command = ["tritonserver", f"--model-repository={folder.absolute()}"]
    if libraries:
        command.append(f"--backend-config=tensorrt,plugins={';'.join(str(x.absolute()) for x in libraries)}")
    log.info("  %s", shlex.join(command))
