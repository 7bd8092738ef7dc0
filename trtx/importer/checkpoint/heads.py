"""Says which of a head's inputs inference reads.

YOLOv7 and YOLOv9 train with auxiliary branches, which stay in the checkpoint. Their heads take one map for
each level of each branch, and then any maps for mask prototypes.
"""

from collections.abc import Container

from trtx.importer.checkpoint.modules import known_as
from trtx.weights.checkpoint import Record

# For each head, the place among its branches of the one that upstream's validation scores.
_MAIN_BRANCH = {
    **dict.fromkeys(("IAuxDetect", "FusedIDetect", "DSegment"), 0),
    **dict.fromkeys(("DualDetect", "DualDDetect", "DualDSegment"), 1),
    **dict.fromkeys(("TripleDetect", "TripleDDetect"), 2),
}


def main_levels(head: Record) -> slice:
    """Return the inputs from which the head predicts its boxes."""
    branch = _MAIN_BRANCH.get(known_as(head))
    if branch is None:
        return slice(None)
    levels = head.attributes["nl"]
    return slice(branch * levels, (branch + 1) * levels)


def prototypes(head: Record) -> tuple[str, slice]:
    """Return the name of the child that makes the mask prototypes, and the inputs that it reads."""
    return {
        "Segment26": ("proto", slice(None)),
        "DSegment": ("proto", slice(-1, None)),
        "DualDSegment": ("proto2", slice(-1, None)),
    }.get(known_as(head), ("proto", slice(1)))


def is_detector(attributes: Container[str]) -> bool:
    """Say whether a head of an unknown class has the attributes of YOLOv5's or YOLOv8's Detect."""
    return "nc" in attributes and ("reg_max" in attributes or "na" in attributes)
