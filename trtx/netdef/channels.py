"""GroupNorm and PReLU, whose weights lie along the channels."""

from trtx.graph import Node, ops
from trtx.netdef.arguments import Count, Epsilon, function
from trtx.netdef.draft import Site
from trtx.netdef.functions import elementwise
from trtx.netdef.leaves import _channels, _owner


@function("GroupNorm")
def group_norm(site: Site, x: Node, *, groups: Count, eps: Epsilon = 1e-5, parent: bool = False) -> Node:
    own, size = _owner(site, parent), _channels(x)
    return site.leaf(ops.GroupNorm(own("weight", size), own("bias", size), groups, float(eps)), x)


@function("PReLU")
def prelu(site: Site, x: Node, *, shared: bool = False, parent: bool = False) -> Node:
    """Has a slope for each channel, or with `shared` one for all."""
    shape = (1, 1 if shared else _channels(x), *[1] * (len(x.shape) - 2))
    slopes = site.add("weight", ops.Constant(_owner(site, parent)("weight", *shape)))
    below = elementwise(site, "mul", elementwise(site, "min", x, 0), slopes)
    return site.leaf(ops.Elementwise("add"), site.add("relu", ops.Activation("relu"), x), below)
