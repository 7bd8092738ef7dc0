"""Refuses the sizes at which a traced netdef would not compute what its module does."""

from trtx.errors import TrtxError
from trtx.graph import Node
from trtx.netdef.arguments import Sides, function
from trtx.netdef.draft import Site

_TRACE_AGAIN = "trace the module again with an example of the size that you want"


def _show(sides: tuple[object, ...]) -> str:
    return "x".join(map(str, sides)) if all(isinstance(n, int) for n in sides) else "a range of sizes"


@function("require")
def require(site: Site, x: Node, *, size: Sides | None = None, that: bool = True) -> Node:
    if size and x.shape[-2:] != size:
        raise TrtxError(
            f"this network holds only for {_show(size)}, and is given {_show(x.shape[-2:])}",
            f"keep the size at which it was traced, or {_TRACE_AGAIN}",
        )
    if not that:
        raise TrtxError(
            f"{_show(x.shape[-2:])} does not meet this line's condition",
            f"choose a size that does, or {_TRACE_AGAIN}",
        )
    return x
