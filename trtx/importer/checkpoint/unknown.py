"""Reports, in one error, every class in a checkpoint that trtx cannot translate."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from trtx.errors import Place, TrtxError
from trtx.importer.checkpoint.modules import own_tensors
from trtx.importer.checkpoint.wirings import SHIPPED
from trtx.importer.output import printable, skeleton
from trtx.weights.checkpoint import Record, StoredTensor

LIST = "torch.nn.modules.container.ModuleList"


class UnknownClassError(TrtxError):
    """Some of the checkpoint's classes have no translation."""


@dataclass(frozen=True)
class Unknown:
    """A module that has no translation. `cause` is a sentence that starts with its path."""

    module: Record
    cause: str


def unknown_error(found: Iterable[Unknown], offer_trust: bool) -> TrtxError:
    """Return the error that names each class once, with the skeleton of a block for it."""
    classes: dict[str, list[Unknown]] = {}
    for each in found:
        classes.setdefault(each.module.class_name, []).append(each)
    causes = [
        printable(first.cause) + (f" (and {len(rest)} more of its class)" if rest else "")
        for first, *rest in classes.values()
    ]
    trust = (
        "either add --trust, in the folder that you trained in: trtx then runs your code and traces it",
        "or, to run no code, write each forward() as a block, with one line for each child:",
    )
    return UnknownClassError(
        *([f"trtx does not know what {len(causes)} of its classes compute"] if len(causes) > 1 else []),
        *causes,
        *(trust if offer_trust else ["write each forward() as a block, with one line for each child:"]),
        "netdef: 1",
        "define:",
        *(line for first, *_ in classes.values() for line in _skeleton(first.module)),
        "save that as blocks.yaml and run again with --use blocks.yaml. In it, `conv(a)` stands for "
        "self.conv(a), and a call with no tensor takes the line above",
    )


def _skeleton(module: Record) -> list[str]:
    takes_list = isinstance(module.attributes.get("f"), list | tuple)
    calls = {}
    for name, tensor in own_tensors(module).items():
        calls[name] = f"Param(shape={list(tensor.shape) or [1]})" if isinstance(tensor, StoredTensor) else ""
    for name, child in module.children.items():
        several = f"each(maps, {name}())" if takes_list else f"chain(len({name}), {name}())"
        calls[name] = several if child.class_name == LIST else f"{name}()"
    return skeleton(module.class_name, calls, "maps" if takes_list else "x")


def forked_layer(error: TrtxError, paths: Sequence[str]) -> str | None:
    """Return the layer in which an error arose, if only shipped wirings lie between the two.

    Those are right for upstream's classes, so the layer's class must be a fork's.
    """
    if not isinstance(error.place, Place) or error.place.file != str(SHIPPED):
        return None
    callers = (found[1] for hint in error.hints if (found := re.fullmatch("called from (.*)", hint)))
    outside = next((place for place in callers if not place.startswith(str(SHIPPED))), None)
    return outside if outside in paths else None
