"""Defines each sample of netdefs/samples as a PyTorch module, smallest first."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

Tensors = tuple[Tensor, ...]


def named(**children: nn.Module) -> nn.Sequential:
    """Runs the children in turn. Their names are the netdef's keys."""
    return nn.Sequential(OrderedDict(children))


def cbr(inputs: int, outputs: int, kernel: int, activation: nn.Module, epsilon: float) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return named(conv=conv, bn=nn.BatchNorm2d(outputs, epsilon), act=activation)


def conv_bn_silu(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return cbr(inputs, outputs, kernel, nn.SiLU(), 1e-3)


class Permute(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1)


class Reshape(nn.Module):
    def forward(self, x: Tensor) -> Tensors:
        rows = x.reshape(len(x), 4, -1)
        return rows, rows.permute(0, 2, 1)


class Pooling(nn.Module):
    def forward(self, x: Tensor) -> Tensors:
        average = functional.avg_pool2d(x, 3, stride=2, padding=1)
        return functional.max_pool2d(x, 2), average, functional.adaptive_avg_pool2d(x, 1)


class Upsample(nn.Module):
    def forward(self, x: Tensor) -> Tensors:
        return tuple(functional.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear"))


class Concat(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.cat([a, b], 1)


class Elementwise(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensors:
        return a + b, a * b / 2, torch.maximum(a, b)


class Reduce(nn.Module):
    def __init__(self, axes: Sequence[int] = (2, 3), keep: bool = False) -> None:
        super().__init__()
        self.axes, self.keep = tuple(axes), keep

    def forward(self, x: Tensor) -> Tensors:
        product, how = x, (self.axes, self.keep)
        for axis in self.axes:  # torch.prod takes one axis
            product = product.prod(axis, keepdim=True)
        product = product if self.keep else product.squeeze(self.axes)
        return x.sum(*how), product, x.amax(*how), x.amin(*how), x.mean(*how)


class Slice(nn.Module):
    def forward(self, x: Tensor) -> Tensors:
        return x[:, 1:3], x[..., ::2]


class ResBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(4, 8, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(8)
        self.conv2, self.bn2 = nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
        self.downsample = nn.Sequential(nn.Conv2d(4, 8, 1, stride=2, bias=False), nn.BatchNorm2d(8))

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (branch + self.downsample(x)).relu()


class C2f(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cv1 = conv_bn_silu(4, 8, 1)
        self.m = nn.Sequential(named(cv1=conv_bn_silu(4, 4, 3), cv2=conv_bn_silu(4, 4, 3)))
        self.cv2 = conv_bn_silu(12, 8, 1)

    def forward(self, x: Tensor) -> Tensor:
        a, b = self.cv1(x).chunk(2, 1)
        return self.cv2(torch.cat([a, b, b + self.m(b)], 1))


class LeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 6, 5), nn.Conv2d(6, 16, 5)
        self.fc1, self.fc2, self.fc3 = nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.conv1(x).relu(), 2)
        x = functional.max_pool2d(self.conv2(x).relu(), 2)
        return self.fc3(self.fc2(self.fc1(x.flatten(1)).relu()).relu())


MODULES: dict[str, Callable[[], nn.Module]] = {
    "linear": lambda: named(linear=nn.Linear(5, 1, bias=False)),
    "conv": lambda: named(conv=nn.Conv2d(1, 3, 3)),
    "permute": lambda: named(conv=nn.Conv2d(1, 4, 3), y=Permute()),
    "reshape": lambda: named(conv=nn.Conv2d(1, 4, 3), both=Reshape()),
    "batchnorm": lambda: named(conv=nn.Conv2d(1, 3, 3), norm=nn.BatchNorm2d(3)),
    "cbr": lambda: named(cbr=cbr(3, 4, 3, nn.ReLU(), 1e-5)),
    "pooling": Pooling,
    "upsample": Upsample,
    "deconv": lambda: named(deconv=nn.ConvTranspose2d(2, 3, 4, stride=2, padding=1)),
    "concat": Concat,
    "elementwise": Elementwise,
    "reduce": Reduce,
    "slice": Slice,
    "resblock": lambda: named(block=ResBlock()),
    "convbnsilu": lambda: named(block=conv_bn_silu(3, 4, 3)),
    "c2f": lambda: named(block=C2f()),
    "lenet": LeNet,
}
