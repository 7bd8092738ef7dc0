"""Ultralytics, YOLOv5 and YOLOX themselves, to compare with.

Importing them patches torch, OpenCV and Pillow, so they run in a process of their own. The fixture
`upstream(function, *arguments)` calls a module-level function there. They are installed without their
dependencies.
"""

import gc
import importlib.util
import logging
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
import yaml
from packaging.version import parse

from tests.needs import unavailable

PACKAGES = ("ultralytics", "yolov5", "yolox")
# What they import for plots, logs and hubs. No model uses any of it.
UNUSED = (
    "loguru", "matplotlib", "matplotlib.pyplot", "pandas", "psutil", "requests", "scipy",
    "scipy.ndimage.filters", "seaborn", "yolov5.helpers", "yolov5.utils.downloads", "yolov5.utils.plots",
)  # fmt: skip


@contextmanager
def process(folder):
    if missing := [name for name in PACKAGES if not importlib.util.find_spec(name)]:
        unavailable(f"no {missing[0]}; .ci/run shows how to install it")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), isolate, (str(folder),)) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def isolate(folder):
    """Prepare this process to import upstream's packages, which then write only in `folder`."""
    gc.set_threshold(10_000)  # as in conftest.py
    os.chdir(folder)
    os.environ.update(YOLO_CONFIG_DIR=folder, YOLOV5_CONFIG_DIR=folder, YOLO_OFFLINE="true")
    for name in ("YOLO_AUTOINSTALL", "YOLO_VERBOSE", "YOLOv5_AUTOINSTALL", "YOLOv5_VERBOSE"):
        os.environ[name] = "false"
    importlib.import_module("torchvision")  # it looks for optional packages, and must not find stand-ins
    logging.disable(logging.INFO)
    sys.modules.update({name: MagicMock() for name in UNUSED}, pkg_resources=MagicMock(parse_version=parse))


def model(name, classes=None, keypoints=None):
    """Upstream's model of a shipped config's name."""
    if name.startswith("yolox"):
        from yolox.config import YoloxConfig

        settings = YoloxConfig.get_named_config(name.replace("-", "_"))
        settings.num_classes, settings.model = classes or 80, None
        return settings.get_model()
    if name.startswith(("yolov3", "yolov5")):
        from yolov5.models import yolo

        if name.endswith("-cls"):
            return yolo.ClassificationModel(model=model(name.removesuffix("-cls")), nc=classes or 1000)
        return yolo.DetectionModel(_yolov5_layout(name), nc=classes)

    from ultralytics.nn import tasks

    file = f"{name.removesuffix('-nms-free')}.yaml"
    if name.endswith("-pose"):
        return tasks.PoseModel(file, nc=classes, data_kpt_shape=keypoints or (None, None), verbose=False)
    kind = tasks.ClassificationModel if name.endswith("-cls") else tasks.DetectionModel
    return kind(file, nc=classes, verbose=False)


def _yolov5_layout(name):
    from yolov5 import models

    return yaml.safe_load(next(Path(models.__file__).parent.rglob(f"{name}.yaml")).read_bytes())


def shapes(name, classes):
    """The shape of each of the model's weights. It is neither filled nor run, so the largest is quick too."""
    from ultralytics.nn import tasks
    from yolov5.models import yolo

    with torch.device("meta"):
        if name.startswith("yolox"):
            whole = model(name, classes)
        elif name.startswith(("yolov3", "yolov5")):
            layers, _ = yolo.parse_model(_yolov5_layout(name.removesuffix("-cls")) | {"nc": classes}, [3])
            whole = torch.nn.ModuleDict({"model": layers})
            if name.endswith("-cls"):
                whole = yolo.ClassificationModel(model=SimpleNamespace(model=layers, stride=32), nc=classes)
        else:
            layout = tasks.yaml_model_load(f"{name.removesuffix('-nms-free')}.yaml") | {"nc": classes}
            whole = torch.nn.ModuleDict({"model": tasks.parse_model(layout, 3, verbose=False)[0]})
    return {key: tuple(values.shape) for key, values in whole.state_dict().items()}


@torch.no_grad()
def randomise(module, images):
    """Random biases and BN statistics, and kernels scaled so that the images matter to the last layer."""

    def rescale(layer, _, result):
        scale = result.square().mean().rsqrt()
        for values in layer.parameters():
            values *= scale
        return result * scale

    hooks = []
    for name, layer in module.eval().named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.weight, layer.running_var):
                values.uniform_(0.5, 1.5)
            for values in (layer.bias, layer.running_mean):
                values.normal_(0, 0.2)
        elif isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d) and ".dfl." not in name:
            hooks.append(layer.register_forward_hook(rescale))
            if layer.bias is not None:
                layer.bias.normal_(0, 0.05)
    module(images)
    for hook in hooks:
        hook.remove()
    return module
