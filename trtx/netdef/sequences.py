"""What runs along a sequence: cumulative sums, LSTMs and GRUs.

They are unrolled, so the length must be fixed. An engine then has no loop, which a CUDA graph may not hold.
"""

from collections.abc import Callable
from dataclasses import dataclass

from trtx.errors import TrtxError
from trtx.graph import Node, Parameter, Shape, ops
from trtx.graph.dims import fixed, show
from trtx.netdef.arguments import Count, function
from trtx.netdef.draft import Site
from trtx.netdef.functions import elementwise, matmul
from trtx.netdef.layout import axis_of, cat, chunk, slice_
from trtx.netdef.leaves import owner
from trtx.netdef.rearranging import flip

MAX_TIME_STEPS = 1_000  # in all the layers of one LSTM or GRU; each step is about 15 nodes

State = list[Node]  # the hidden state, then an LSTM's cell state; empty while they are zero


@function("cumsum")
def cumsum(site: Site, x: Node, *, axis: int = 1) -> Node:
    """Adds shifted copies, with the shift doubling each time: the Hillis-Steele scan."""
    axis = axis_of(x.shape, axis)
    for power in range((fixed(x.shape[axis], f"axis {axis}") - 1).bit_length()):
        shift = 2**power
        later, earlier = slice_(site, x, axis=axis, start=shift), slice_(site, x, axis=axis, stop=-shift)
        done = slice_(site, x, axis=axis, stop=shift)
        x = site.add("cumsum", ops.Concat(axis), done, elementwise(site, "add", later, earlier))
    return x


@dataclass(frozen=True)
class _Layer:
    """One layer's recurrence. Its tensors are [directions, time, batch, features]."""

    site: Site
    weight: Node
    bias: Node | None

    def recurrent(self, state: State) -> Node | None:
        """Returns the hidden state's share of the gates, or None if that is zero."""
        product = matmul(self.site, state[0], self.weight, transpose=True) if state else None
        return self.add(product, self.bias) if product else self.bias

    def add(self, a: Node, b: Node | None) -> Node:
        return elementwise(self.site, "add", a, b) if b else a

    def multiply(self, a: Node, b: Node) -> Node:
        return elementwise(self.site, "mul", a, b)

    def activate(self, kind: ops.ActivationKind, x: Node) -> Node:
        return self.site.add(kind, ops.Activation(kind), x)

    def lstm(self, x: Node, state: State) -> State:
        i, f, g, o = chunk(self.site, self.add(x, self.recurrent(state)), n=4, axis=3)
        kept = self.multiply(self.activate("sigmoid", f), state[1]) if state else None
        cell = self.add(self.multiply(self.activate("sigmoid", i), self.activate("tanh", g)), kept)
        return [self.multiply(self.activate("sigmoid", o), self.activate("tanh", cell)), cell]

    def gru(self, x: Node, state: State) -> State:
        r, z, n = chunk(self.site, x, n=3, axis=3)
        if recurrent := self.recurrent(state):
            hr, hz, hn = chunk(self.site, recurrent, n=3, axis=3)
            n = self.add(n, self.multiply(self.activate("sigmoid", self.add(r, hr)), hn))
            z = self.add(z, hz)
        n = self.activate("tanh", n)
        change = elementwise(self.site, "sub", state[0] if state else 0, n)
        return [self.add(n, self.multiply(self.activate("sigmoid", z), change))]


@function("LSTM")
def lstm(
    site: Site, x: Node, hidden: Node | None = None, cell: Node | None = None, *, c: Count, layers: Count = 1,
    bidirectional: bool = False, bias: bool = True, batch_first: bool = True, states: bool = False,
    parent: bool = False,
) -> Node | list[Node]:  # fmt: skip
    if (hidden is None) != (cell is None):
        raise TrtxError("LSTM is given only one of its first states", "give both hidden and cell, or neither")
    stack = _Stack(site, owner(site, parent), _Layer.lstm, 4, c, 1 + bidirectional, bias)
    return stack.run(x, [hidden, cell] if hidden and cell else [], layers, batch_first, states)


@function("GRU")
def gru(
    site: Site, x: Node, hidden: Node | None = None, *, c: Count, layers: Count = 1,
    bidirectional: bool = False, bias: bool = True, batch_first: bool = True, states: bool = False,
    parent: bool = False,
) -> Node | list[Node]:  # fmt: skip
    stack = _Stack(site, owner(site, parent), _Layer.gru, 3, c, 1 + bidirectional, bias)
    return stack.run(x, [hidden] if hidden else [], layers, batch_first, states)


@dataclass(frozen=True)
class _Stack:
    """The layers of an LSTM or a GRU. Both directions advance together, as one batched product."""

    site: Site
    own: Callable[..., Parameter]
    advance: Callable[[_Layer, Node, State], State]
    gates: int
    width: int
    directions: int
    bias: bool

    def run(self, x: Node, first: State, layers: int, batch_first: bool, states: bool) -> Node | list[Node]:
        site, swap = self.site, (1, 0, 2) if batch_first else None
        if len(x.shape) != 3:
            axes = "batch,time" if batch_first else "time,batch"
            raise TrtxError(f"needs [{axes},features], and its input is {show(x.shape)}", "reshape it")
        batch, length = x.shape[:2] if batch_first else x.shape[1::-1]
        if fixed(length, "the sequence's length") * layers > MAX_TIME_STEPS:
            raise TrtxError(
                f"{layers} x {length} time steps pass the limit of {MAX_TIME_STEPS:,}",
                "use a shorter sequence",
            )
        whole = (layers * self.directions, batch, self.width)
        for state in first:
            if state.shape not in (whole, (whole[0], 1, self.width)):
                raise TrtxError(f"a first state is {show(state.shape)}", f"it must be {show(whole)}")
        first = [self.shuffle(x, None, (self.directions * layers, 1, *x.shape[1:])) for x in first]
        x, last = self.shuffle(x, swap, (1, length, batch, x.shape[2])), []
        for index in range(layers):
            start = index * self.directions
            given = [slice_(site, x, axis=0, start=start, stop=start + self.directions) for x in first]
            x, state_after = self.layer(x, given, index)
            last.append(state_after)
        y = site.leaf(ops.Shuffle(None, x.shape[1:], swap), x)
        if not states:
            return y
        return [
            y,
            *(self.shuffle(self.joined(list(each), 0), None, whole) for each in zip(*last, strict=True)),
        ]

    def layer(self, x: Node, state: State, index: int) -> tuple[Node, State]:
        site, rows = self.site, self.gates * self.width
        suffixes = [f"l{index}", f"l{index}_reverse"][: self.directions]
        projected = []
        for suffix in suffixes:
            weight = self.own(f"weight_ih_{suffix}", rows, fixed(x.shape[3], "the feature count"))
            bias = self.own(f"bias_ih_{suffix}", rows) if self.bias else None
            projected.append(site.add("input", ops.Linear(weight, bias), x))
        inputs = self.joined(self.backwards(projected), 0)
        biases = self.stacked("bias_hh", suffixes, 1, rows) if self.bias else None
        layer = _Layer(site, self.stacked("weight_hh", suffixes, rows, self.width), biases)
        hidden = []
        for time in range(fixed(x.shape[1], "the sequence's length")):
            state = self.advance(layer, slice_(site, inputs, start=time, stop=time + 1), state)
            hidden.append(state[0])
        outputs = chunk(site, self.joined(hidden, 1), n=self.directions, axis=0)
        return self.joined(self.backwards(outputs), 3), state

    def stacked(self, name: str, suffixes: list[str], *shape: int) -> Node:
        weights = (self.own(f"{name}_{suffix}", 1, 1, *shape) for suffix in suffixes)
        return self.joined([self.site.add(name, ops.Constant(weight)) for weight in weights], 0)

    def backwards(self, directions: list[Node]) -> list[Node]:
        """Reverses time in the second direction, if there is one."""
        return [directions[0], *(flip(self.site, x, axes=(1,)) for x in directions[1:])]

    def joined(self, parts: list[Node], axis: int) -> Node:
        return cat(self.site, tuple(parts), axis=axis) if len(parts) > 1 else parts[0]

    def shuffle(self, x: Node, first: tuple[int, ...] | None, shape: Shape) -> Node:
        return self.site.add("shuffle", ops.Shuffle(first, shape), x)
