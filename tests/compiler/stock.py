"""Checkpoints of stock architectures with changed settings. This runs in the `upstream` process."""

import torch
from torch import nn

from tests.upstream import randomise


def _each(kind, **attributes):
    def change(model):
        for module in model.modules():
            if isinstance(module, kind):
                vars(module).update(attributes)

    return change


CHANGES = {
    "epsilon": _each(nn.BatchNorm2d, eps=0.1),
    "one_relu": lambda model: setattr(model.model[2].cv1, "act", nn.ReLU()),
    "no_activation": lambda model: setattr(model.model[1], "act", nn.Identity()),
    "fused": lambda model: model.fuse(verbose=False),
    "softsign": lambda model: setattr(model.model[1], "act", nn.Softsign()),
    "bilinear": _each(nn.Upsample, mode="bilinear"),
    "wide_pool": _each(nn.MaxPool2d, kernel_size=7, padding=3),
    "no_shortcut": lambda model: setattr(model.model[2].m[0], "add", False),
    "dilated": lambda model: vars(model.model[1].conv).update(dilation=(2, 2), padding=(2, 2)),
}


@torch.no_grad()
def save(path, name="yolov8n", changes=(), channels=3, imgsz=64, compiled=False, activation=None):
    """Write the checkpoint, and return an image with its logits or each cell's best score."""
    from ultralytics.nn import modules, tasks

    torch.manual_seed(0)
    kind = tasks.ClassificationModel if name.endswith("-cls") else tasks.DetectionModel
    layout = tasks.yaml_model_load(f"{name}.yaml") | {"nc": 2, "activation": activation}
    try:
        model = kind(layout, ch=channels, verbose=False)
    finally:
        modules.Conv.default_act = nn.SiLU()
    model.yaml.update(channels=3, ch=3)  # as after surgery on the first layer
    images = torch.rand(1, channels, 64, 64)
    randomise(model, images)
    for change in changes:
        CHANGES[change](model)
    saved = torch.compile(model, backend="eager") if compiled else model
    torch.save({"model": saved, "train_args": {"imgsz": imgsz}}, path)
    result = model(images)
    return images.numpy(), (result[1] if name.endswith("-cls") else result[0][:, 4:].amax(1)).numpy()
