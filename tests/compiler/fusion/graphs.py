"""Random networks of all that can be fused, and the shipped ones as the fusion pass sees them."""

import random
from dataclasses import replace

import numpy as np

from trtx.compiler import config, model, optimising, passes
from trtx.compiler.backend import Backend
from trtx.compiler.fusion.cost import Gpu
from trtx.compiler.fusion.stages import ACTIVATIONS
from trtx.graph import Graph, Parameter, dims, make_node, ops

H200 = Gpu("sm_90", 132, 232_448, 14.7, 1980)
ORIN = Gpu("sm_87", 16, 166_912, 7.8, 1300)
GEFORCE = Gpu("sm_89", 24, 101_376, 3.7, 2460)


def shipped(name, **settings):
    """Every weight is 1."""
    return optimised(model.unbound(config.load(name, settings)))


def optimised(bound):
    options = optimising.Options.of(bound, Backend(), "fp16")
    return optimising.run_passes(bound.graph, replace(options, tensorrt=True))


class Network:
    """`Network(seed).graph` has odd sizes and channel counts, lopsided padding, and a run-time batch."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.values = [], {}
        size = (
            self.random.choice([3, 8, 12, 16, 40]),
            self.random.randint(1, 27),
            self.random.randint(1, 27),
        )
        x = self.add(ops.Input((dims.symbol("batch"), *size)))
        blocks = [self.conv, self.strided, self.bottleneck, self.split, self.pools, self.neck]
        for block in self.random.choices(blocks, k=self.random.randint(2, 3)):
            x = block(x)
        self.conv(x)
        graph = Graph(tuple(self.nodes), {"y": self.nodes[-1].name}, values=self.values)
        self.graph = passes.to_half(graph, half_inputs=True)

    def add(self, op, *inputs):
        self.nodes.append(make_node(f"n{len(self.nodes)}", op, inputs))
        return self.nodes[-1]

    def parameter(self, array):
        name = f"p{len(self.values)}"
        self.values[name] = array.astype(np.float32)
        return Parameter(name, array.shape)

    def activation(self, x):
        kind = self.random.choice([None, *ACTIVATIONS])
        return self.add(ops.Activation(kind, 0.1), x) if kind else x

    def conv(self, x, channels=None, stride=1):
        channels = channels or self.random.choice([5, 8, 16, 24, 32, 51, 64])
        kernel = self.random.choice([(1, 1), (1, 1), (3, 3), (3, 3), (2, 2), (1, 3), (5, 5)])
        before = tuple(self.random.choice([side // 2, self.random.randrange(side)]) for side in kernel)
        after = tuple(side - 1 - pad for side, pad in zip(kernel, before, strict=True))
        shape = (channels, x.shape[1], *kernel)
        weight = self.parameter(self.numbers.normal(0, np.prod(shape[1:]) ** -0.5, shape))
        bias = self.parameter(self.numbers.normal(0, 0.5, channels)) if self.random.random() < 0.5 else None
        x = self.add(ops.Conv(weight, bias, (stride, stride), before, after), x)
        if self.random.random() < 0.5:
            statistics = (self.parameter(self.numbers.uniform(0.5, 1.5, channels)) for _ in range(4))
            x = self.add(ops.Scale(*statistics, 1e-3), x)
        return self.activation(x)

    def strided(self, x):
        if self.random.random() < 0.3:
            return self.add(ops.Pool("max", (3, 3), (2, 2), (1, 1)), x)
        return self.conv(x, stride=2)

    def bottleneck(self, x):
        return self.activation(self.add(ops.Elementwise("add"), x, self.conv(self.conv(x), x.shape[1])))

    def split(self, x):
        half = self.random.choice([8, 16, 24])
        x = self.conv(x, 2 * half)
        first, second = (self.add(ops.Slice.along(x.shape, 1, start, half), x) for start in (0, half))
        return self.conv(self.add(ops.Concat(1), first, second, self.bottleneck(second)))

    def pools(self, x):
        side, parts = self.random.choice([3, 5, 9]), [self.conv(x)]
        for _ in range(2):
            parts.append(self.add(ops.Pool("max", (side, side), (1, 1), (side // 2, side // 2)), parts[-1]))
        return self.conv(self.add(ops.Concat(1), *parts))

    def neck(self, x):
        larger = self.add(ops.Resize((2 * x.shape[2], 2 * x.shape[3])), x)
        return self.conv(self.add(ops.Concat(1), larger, self.conv(larger)))
