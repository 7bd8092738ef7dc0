"""Einstein summation, as reshapes and one matrix product for each pair of tensors."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import Annotated, NamedTuple

from trtx.errors import TrtxError
from trtx.graph import Dim, Node, Shape, ops
from trtx.graph.dims import show, volume
from trtx.netdef.arguments import Kind, Tensors, function
from trtx.netdef.draft import Site

Equation = Annotated[
    str, Kind("text in quotes, such as 'bij,bjk->bik'", lambda x: x if isinstance(x, str) else None)
]

_TERM = r"[A-Za-z]*(?:\.\.\.[A-Za-z]*)?"
_UNNAMED = "76543210"  # labels for the axes that `...` stands for, which line up from the right


class _Labelled(NamedTuple):
    """A tensor with a label for each axis that is longer than 1. The others broadcast, so they need none."""

    node: Node
    labels: str


@function("einsum")
def einsum(site: Site, tensors: Tensors, *, equation: Equation) -> Node:
    terms, result = _parse(equation, tensors)
    sizes: dict[str, Dim] = {}
    for term, x in zip(terms, tensors, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                name = label if label.isalpha() else "an axis of ..."
                raise TrtxError(
                    f"{name} is both {sizes[label]} and {size} in {equation!r}", "make them equal"
                )

    def arranged(x: _Labelled, groups: Sequence[Sequence[str]]) -> Node:
        """Gives one axis for each group of labels, and sums over the labels that are in none."""
        node, wanted = x.node, [label for group in groups for label in group if label in x.labels]
        long = [axis for axis, size in enumerate(node.shape) if size != 1]
        axes = dict(zip(x.labels, long, strict=True))
        if summed := tuple(axis for label, axis in axes.items() if label not in wanted):
            node = site.add("sum", ops.Reduce("sum", summed, keep=True), node)
        order = tuple(axes[label] for label in wanted)
        order += tuple(axis for axis in range(len(node.shape)) if axis not in order)
        shape: Shape = tuple(volume(sizes.get(label, 1) for label in group) for group in groups)
        moved = None if list(order[: len(wanted)]) == sorted(order[: len(wanted)]) else order
        if moved is None and shape == node.shape:
            return node
        return site.add("arrange", ops.Shuffle(moved, shape), node)

    def multiplied(a: _Labelled, index: int) -> _Labelled:
        b, needed = operands[index], result + "".join(terms[index + 1 :])
        shared = [label for label in a.labels if label in b.labels and label in needed]
        inner = [label for label in a.labels if label in b.labels and label not in needed]
        rows = [label for label in a.labels if label not in b.labels and label in needed]
        columns = [label for label in b.labels if label not in a.labels and label in needed]
        left, right = arranged(a, [shared, rows, inner]), arranged(b, [shared, inner, columns])
        product = site.add("product", ops.MatMul() if inner else ops.Elementwise("mul"), left, right)
        labels = "".join([*shared, *rows, *columns])
        apart = ops.Shuffle(reshape=tuple(sizes[label] for label in labels) or (1,))
        return _Labelled(site.add("apart", apart, product), labels)

    operands = [
        _Labelled(x, "".join(label for label, size in zip(term, x.shape, strict=True) if size != 1))
        for term, x in zip(terms, tensors, strict=True)
    ]
    return arranged(reduce(multiplied, range(1, len(operands)), operands[0]), result)


def _parse(equation: str, tensors: Sequence[Node]) -> tuple[list[str], str]:
    """Returns a label for each axis of each tensor, and for each axis of the result."""
    text = equation.replace(" ", "")
    left, arrow, result = text.partition("->")
    if not re.fullmatch(f"{_TERM}(?:,{_TERM})*(?:->{_TERM})?", text) or left.count(",") + 1 != len(tensors):
        raise TrtxError(
            f"{equation!r} is no equation for {len(tensors)} tensor{'s' * (len(tensors) > 1)}",
            "give each tensor a letter for each axis, as in 'bij,bjk->bik'",
        )
    terms, longest = [], ""
    for term, x in zip(left.split(","), tensors, strict=True):
        spare = max(0, len(x.shape) - len(term.replace("...", ""))) if "..." in term else 0
        unnamed = _UNNAMED[len(_UNNAMED) - spare :]
        terms.append(term.replace("...", unnamed))
        longest = max(longest, unnamed, key=len)
        if len(terms[-1]) != len(x.shape):
            raise TrtxError(f"{term!r} does not fit {show(x.shape)}", "give a letter for each axis")
        if len({*terms[-1]}) != len(x.shape):
            raise TrtxError(f"{term!r} takes a diagonal", "multiply by an identity matrix, and sum")
    if not arrow:
        result = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    result = result.replace("...", longest)
    if not result or len({*result}) != len(result) or not {*result} <= {*"".join(terms)}:
        raise TrtxError(
            f"{equation!r} has no result that a tensor can hold",
            "after ->, name one or more of the letters before it, once each",
        )
    return terms, result
