"""Tiny versions of published networks that no well-kept package holds, with their authors' weight names."""

import torch
from torch import nn


class IResidual(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(before), nn.Conv2d(before, after, 3, 1, 1, bias=False)
        self.bn2, self.prelu = nn.BatchNorm2d(after), nn.PReLU(after)
        self.conv2, self.bn3 = nn.Conv2d(after, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        shrink = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))
        self.downsample = shrink if stride > 1 else nn.Identity()

    def forward(self, x):
        y = self.prelu(self.bn2(self.conv1(self.bn1(x))))
        return self.bn3(self.conv2(y)) + self.downsample(x)


class IResNet(nn.Module):
    """ArcFace's backbone, with two of its four stages, for faces of 16x16."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 4, 3, 1, 1, bias=False), nn.BatchNorm2d(4)
        self.prelu = nn.PReLU(4)
        self.layer1 = nn.Sequential(IResidual(4, 4, 2), IResidual(4, 4, 1))
        self.layer2 = nn.Sequential(IResidual(4, 8, 2))
        self.bn2, self.fc, self.features = nn.BatchNorm2d(8), nn.Linear(8 * 4 * 4, 16), nn.BatchNorm1d(16)

    def forward(self, x):
        with torch.autocast("cpu", enabled=False):  # upstream switches FP16 on and off in this way
            x = self.layer2(self.layer1(self.prelu(self.bn1(self.conv1(x)))))
            x = self.bn2(x).flatten(1)
        return self.features(self.fc(x.float()))


class BothWays(nn.Module):
    def __init__(self, before, hidden, after):
        super().__init__()
        self.rnn, self.embedding = nn.LSTM(before, hidden, bidirectional=True), nn.Linear(2 * hidden, after)

    def forward(self, x):
        steps, batch, _ = x.shape
        return self.embedding(self.rnn(x)[0].view(steps * batch, -1)).view(steps, batch, -1)


class CRNN(nn.Module):
    """Convolutions take a line 8 pixels high down to one row, which two bidirectional LSTMs then read."""

    def __init__(self, classes):
        super().__init__()
        self.cnn = nn.Sequential(
            *(nn.Conv2d(1, 4, 3, 1, 1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(4, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2, (2, 1), (0, 1))),
            *(nn.Conv2d(8, 8, 2), nn.BatchNorm2d(8), nn.ReLU()),
        )
        self.rnn = nn.Sequential(BothWays(8, 6, 6), BothWays(6, 6, classes))

    def forward(self, x):
        return self.rnn(self.cnn(x).squeeze(2).permute(2, 0, 1)).transpose(0, 1)
