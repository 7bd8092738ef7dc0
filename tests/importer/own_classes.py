"""A user's additions to YOLO. Tests copy this file into the folder where they train and build."""

import torch
from torch import nn
from ultralytics.nn.modules import C2f, Conv, Detect


class ChannelGate(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.average, self.largest = nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(1)
        self.mlp = nn.Sequential(nn.Conv2d(c, c // 4, 1), nn.ReLU(), nn.Conv2d(c // 4, c, 1))
        self.squash = nn.Sigmoid()

    def forward(self, x):
        return self.squash(self.mlp(self.average(x)) + self.mlp(self.largest(x)))


class CBAM(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.channels, self.pixels = ChannelGate(c), nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x):
        x = x * self.channels(x)
        return x * self.pixels(torch.cat([x.mean(1, True), torch.max(x, 1, True)[0]], 1)).sigmoid()


class HardSwish(nn.Module):
    def __init__(self):
        super().__init__()
        self.clip = nn.ReLU6(inplace=True)

    def forward(self, x):
        return x * self.clip(x + 3) / 6


class CoordAtt(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.pool_h, self.pool_w = nn.AdaptiveAvgPool2d((None, 1)), nn.AdaptiveAvgPool2d((1, None))
        self.conv1, self.bn1, self.act = nn.Conv2d(c, 8, 1), nn.BatchNorm2d(8), HardSwish()
        self.conv_h, self.conv_w = nn.Conv2d(8, c, 1), nn.Conv2d(8, c, 1)

    def forward(self, x):
        strips = torch.cat([self.pool_h(x), self.pool_w(x).permute(0, 1, 3, 2)], 2)
        rows, columns = torch.split(self.act(self.bn1(self.conv1(strips))), [x.shape[2], x.shape[3]], 2)
        return x * self.conv_h(rows).sigmoid() * self.conv_w(columns.permute(0, 1, 3, 2)).sigmoid()


class Fusion(nn.Module):
    """Takes a list, computes with its weights, calls a known module twice, and has a child for training."""

    def __init__(self, c):
        super().__init__()
        self.shares, self.stage = nn.Parameter(torch.rand(2)), C2f(c, c)
        self.norm, self.auxiliary = nn.GroupNorm(2, c), nn.Conv2d(c, 1, 1)

    def forward(self, maps):
        shares = self.shares.softmax(0)
        return self.norm(shares[0] * self.stage(maps[0]) + shares[1] * self.stage(maps[1]))


class NarrowHead(Detect):
    def __init__(self, nc, ch):
        super().__init__(nc, ch=ch)
        self.cv3 = nn.ModuleList(nn.Sequential(Conv(c, 8), nn.Conv2d(8, nc, 1)) for c in ch)


class SharedHead(Detect):
    def __init__(self, nc, ch):
        super().__init__(nc, ch=(8, 8))
        self.stems, self.shared = nn.ModuleList(Conv(c, 8) for c in ch), Conv(8, 8, 3)

    def forward(self, maps):
        return super().forward([self.shared(stem(x)) for stem, x in zip(self.stems, maps, strict=True)])


class ShiftedHead(NarrowHead):
    def forward(self, maps):
        result = super().forward(maps)
        return result if self.training else (result[0] + 5, result[1])


class Sorted(nn.Module):
    def forward(self, x):
        return x.sort(1)[0]


class ListHead(NarrowHead):
    """In training it gives one map a level, as Ultralytics' heads did up to 8.3."""

    def forward(self, maps):
        if not self.training:
            return super().forward(maps)
        return [torch.cat([self.cv2[i](x), self.cv3[i](x)], 1) for i, x in enumerate(maps)]
