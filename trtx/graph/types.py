"""What a tensor holds. Whether a float is FP32 or FP16 is not its type, but its node's precision."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

from trtx.errors import TrtxError
from trtx.graph.dims import Shape

ElementType: TypeAlias = Literal["float", "int32", "bool"]

ANY: tuple[ElementType, ...] = get_args(ElementType)
NUMBERS: tuple[ElementType, ...] = ("float", "int32")


class TensorSpec(NamedTuple):
    shape: Shape
    type: ElementType = "float"


def common_type(what: str, given: Sequence[ElementType], allowed: Sequence[ElementType]) -> ElementType:
    """Returns the one type that all the inputs have. Nothing is converted unless a cast says so."""
    for each in given:
        if each not in allowed:
            raise TrtxError(
                f"{what} takes {' or '.join(allowed)} tensors, and is given {each}",
                f"convert it with cast(x, to={allowed[0]})",
            )
    if len(set(given)) > 1:
        raise TrtxError(
            f"{what} takes tensors of one type, and is given {' and '.join(dict.fromkeys(given))}",
            f"convert one with cast(x, to={min(given, key=ANY.index)})",
        )
    return given[0] if given else "float"
