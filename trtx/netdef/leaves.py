"""The layers that own weights. Their keys and shapes are those of PyTorch's modules."""

from collections.abc import Callable

from trtx.errors import TrtxError
from trtx.graph import Node, Parameter, ops
from trtx.graph.dims import fixed, show
from trtx.netdef.arguments import Count, Counts, Epsilon, Padding, Window, function
from trtx.netdef.draft import Site
from trtx.netdef.functions import elementwise


def _channels(x: Node, axis: int = 1) -> int:
    if len(x.shape) < 2:
        raise TrtxError(f"{show(x.shape)} has no axis after the batch", "reshape it")
    return fixed(x.shape[axis], "the channel count")


def _check_groups(groups: int, inputs: int, outputs: int) -> None:
    if inputs % groups or outputs % groups:
        raise TrtxError(
            f"{groups} groups do not divide {inputs} input and {outputs} output channels",
            "choose a group count that divides both",
        )


def owner(site: Site, parent: bool) -> Callable[..., Parameter]:
    """With `parent`, the weights bear the enclosing block's path, as those of a subclass of the layer do."""
    if not parent:
        return site.weight
    block, dot, _ = site.key.rpartition(".")
    return lambda suffix, *shape: Parameter(f"{block}{dot}{suffix}", shape)


@function("Conv")
def conv(
    site: Site, x: Node, *, c: Count, k: Window = (1, 1), s: Window = (1, 1), p: Padding | None = None,
    d: Window = (1, 1), g: Count = 1, bias: bool = False, parent: bool = False,
) -> Node:  # fmt: skip
    _check_groups(g, _channels(x), c)
    padding = p or (((k[0] - 1) * d[0] + 1) // 2, ((k[1] - 1) * d[1] + 1) // 2)
    own = owner(site, parent)
    weight = own("weight", c, _channels(x) // g, *k)
    return site.leaf(ops.Conv(weight, own("bias", c) if bias else None, s, padding, padding, d, g), x)


@function("Deconv")
def deconv(
    site: Site, x: Node, *, c: Count, k: Window, s: Window = (1, 1), p: Padding = (0, 0),
    output_padding: Padding = (0, 0), g: Count = 1, bias: bool = True, parent: bool = False,
) -> Node:  # fmt: skip
    _check_groups(g, _channels(x), c)
    own = owner(site, parent)
    weight = own("weight", _channels(x), c // g, *k)
    return site.leaf(ops.Deconv(weight, own("bias", c) if bias else None, s, p, output_padding, g), x)


@function("Linear")
def linear(site: Site, x: Node, *, c: Count, bias: bool = True, parent: bool = False) -> Node:
    own = owner(site, parent)
    weight = own("weight", c, _channels(x, -1))
    return site.leaf(ops.Linear(weight, own("bias", c) if bias else None), x)


@function("BN")
def batch_norm(site: Site, x: Node, *, eps: Epsilon = 1e-5, parent: bool = False) -> Node:
    names = ("weight", "bias", "running_mean", "running_var")
    weight, bias, mean, variance = (owner(site, parent)(name, _channels(x)) for name in names)
    return site.leaf(ops.Scale(weight, bias, mean, variance, float(eps)), x)


@function("LayerNorm")
def layer_norm(site: Site, x: Node, *, eps: Epsilon = 1e-5, parent: bool = False) -> Node:
    own, size = owner(site, parent), _channels(x, -1)
    return site.leaf(ops.LayerNorm(own("weight", size), own("bias", size), float(eps)), x)


@function("GroupNorm")
def group_norm(site: Site, x: Node, *, groups: Count, eps: Epsilon = 1e-5, parent: bool = False) -> Node:
    own, size = owner(site, parent), _channels(x)
    return site.leaf(ops.GroupNorm(own("weight", size), own("bias", size), groups, float(eps)), x)


@function("PReLU")
def prelu(site: Site, x: Node, *, shared: bool = False, parent: bool = False) -> Node:
    """Has a slope for each channel, or with `shared` one for all."""
    shape = (1, 1 if shared else _channels(x), *[1] * (len(x.shape) - 2))
    slopes = site.add("weight", ops.Constant(owner(site, parent)("weight", *shape)))
    below = elementwise(site, "mul", elementwise(site, "min", x, 0), slopes)
    return site.leaf(ops.Elementwise("add"), site.add("relu", ops.Activation("relu"), x), below)


@function("Param")
def param(site: Site, *, shape: Counts) -> Node:
    return site.leaf(ops.Constant(Parameter(site.key, shape)))
