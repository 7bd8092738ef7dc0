from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import nn

from trtx import weights

NETDEF = """\
netdef: 1
defaults:
  CBR: {act: silu, eps: 1e-3}
inputs:
  images: [3, 16, 24]
layers:
  stem: CBR(images, c=8, k=3)
  left: CBR(stem, c=8)
  right: CBR(stem, c=8)
  join: CBR(cat(left, right), c=8)
  last: CBR(c=4, k=3)
outputs: [last]
"""


class Unit(nn.Module):
    def __init__(self, before, after, kernel=1):
        super().__init__()
        self.conv = nn.Conv2d(before, after, kernel, padding=kernel // 2, bias=False)
        self.bn = nn.BatchNorm2d(after, eps=1e-3)
        self.act = nn.SiLU(inplace=True)
        self.bn.running_var.uniform_(0.05, 0.3)

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.left, self.right = Unit(3, 8, 3), Unit(8, 8), Unit(8, 8)
        self.join, self.last = Unit(16, 8), Unit(8, 4, 3)

    def forward(self, x):
        x = self.stem(x)
        return self.last(self.join(torch.cat([self.left(x), self.right(x)], 1)))


@dataclass
class Twin:
    """A PyTorch model, and its netdef and weights with faults planted on request."""

    folder: Path
    module: Net

    def config(self, edit=("", ""), scaled=None):
        arrays = {name: x.numpy().copy() for name, x in self.module.state_dict().items() if x.ndim}
        for name, factor in (scaled or {}).items():
            arrays[name] *= factor
        weights.write(self.folder / "net.wts", arrays)
        (self.folder / "net.yaml").write_text(NETDEF.replace(*edit))
        (self.folder / "config.yaml").write_text("config: 1\nnetdef: net.yaml\nweights: net.wts\n")
        return self.folder / "config.yaml"

    def overflowing(self):
        """left.bn passes 65,504, and nothing is back in range until join.bn."""
        return self.config(scaled={"left.bn.weight": 1e6, "join.bn.weight": 1e-6})


@pytest.fixture
def twin(tmp_path):
    torch.manual_seed(0)
    return Twin(tmp_path, Net())


@pytest.fixture(scope="session")
def real(data, tmp_path_factory):
    """Gives the .wts of a real checkpoint."""
    folder = tmp_path_factory.mktemp("real")

    def converted(name):
        path = folder / f"{name}.wts"
        return path if path.exists() else weights.export(data / f"models/{name}.pt", path)

    return converted
