"""Checkpoints as users train them. These functions run in upstream's process."""

import torch
from torch import nn

from tests import upstream
from tests.importer import checkpoints


def _keep_channels(giver, taker, count):
    """Prunes the channels between two of Ultralytics' Conv modules, in place, as pruning tools do."""
    for layer in (giver.conv, giver.bn):
        for name, values in layer.state_dict(keep_vars=True).items():
            if name != "num_batches_tracked":
                values.data = values.data[:count].clone()
    taker.conv.weight = nn.Parameter(taker.conv.weight[:, :count].clone())
    giver.conv.out_channels = giver.bn.num_features = taker.conv.in_channels = count


def _pruned():
    model = checkpoints.small()
    layers = model.model
    _keep_channels(layers[0], layers[1], 5)
    _keep_channels(layers[2].m[1].cv1, layers[2].m[1].cv2, 3)
    _keep_channels(*layers[-1].cv2[0][:2], 11)
    return model


MODELS = {
    "stock": lambda: upstream.model("yolov8n", 3),
    "pruned": _pruned,
    "grey": lambda: checkpoints.small(channels=1),
    "relu": lambda: checkpoints.small(activation="torch.nn.ReLU()"),
    "small": checkpoints.small,
}


@torch.no_grad()
def save(path, name, seed=0):
    """Writes a checkpoint that was trained at 64 pixels. Returns images, and PyTorch's boxes and scores."""
    torch.manual_seed(seed)
    model = MODELS[name]()
    images = torch.rand(1, model.yaml["channels"], 64, 64)
    upstream.randomise(model, images)
    assert any(isinstance(module, nn.ReLU) for module in model.modules()) == (name == "relu")
    model.names = dict(enumerate(["helmet", "head", "vest"]))
    torch.save({"model": model, "train_args": {"imgsz": 64}}, path)
    centre, size, scores = model(images)[0].transpose(1, 2).tensor_split([2, 4], 2)
    boxes = torch.cat([centre - size / 2, centre + size / 2], 2)
    return images.numpy(), boxes.numpy(), scores.amax(2).numpy()
