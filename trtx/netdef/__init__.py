"""The netdef language: `load` a YAML file, `expand` it to a graph, `bind` that to weights."""

from trtx.netdef.binding import bind, fitting
from trtx.netdef.expansion import Request, expand
from trtx.netdef.parsing import Netdef, load

__all__ = ["Netdef", "Request", "bind", "expand", "fitting", "load"]
