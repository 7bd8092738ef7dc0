"""Reads a pickled module: which class it is, what it holds, and whether it was patched."""

import re
from collections.abc import Iterator
from typing import Any

from trtx.errors import TrtxError
from trtx.importer import leaves
from trtx.importer.output import block_name
from trtx.weights.checkpoint import Record, entries

# The modules whose classes are known by name, each with the start of its blocks' names in wirings.yaml.
_MODULES = {
    **dict.fromkeys(("models.common", "models.experimental", "utils.activations"), ""),
    **{f"ultralytics.nn.modules{part}": "" for part in ("", ".block", ".conv", ".head", ".transformer")},
    "torch.nn.modules.activation": "",
    "models.yolo": "",
    "torchvision.models.resnet": "TorchVision",
}
# Upstream's classes that compute what one of torch.nn's does.
_AS_LEAVES = {
    "DWConvTranspose2d": "ConvTranspose2d",
    "MemoryEfficientMish": "Mish",
    "Silence": "Identity",
    **{name: name for name in ("SiLU", "Hardswish", "Mish")},
}


def known_name(class_name: str) -> str:
    """Return the name under which wirings.yaml knows an upstream class, or "" for any other class."""
    module = class_name.rpartition(".")[0].removeprefix("yolov5.")  # as PyPI's yolov5 names its modules
    name = block_name(class_name)
    if name == "C2f_v2":  # Torch-Pruning's example defines it, in a script that each user copies and names
        return name
    if module == "models.yolo" and name in ("Detect", "Segment"):
        return f"Anchor{name}"
    return _MODULES[module] + name if module in _MODULES else ""


def known_as(module: Record) -> str:
    """Return the name of a module's shipped wiring. Its contents tell apart classes that share a name."""
    name = known_name(module.class_name)
    if name.startswith("Anchor") and "reg_max" in module.attributes:  # YOLOv9's
        return name.removeprefix("Anchor")
    if name == "RepConv" and {"rbr_dense", "rbr_reparam"} & {*module.children}:
        return "RepConvV7"
    if name in ("IDetect", "IAuxDetect") and "forward" in module.attributes:
        return "FusedIDetect"
    return name


def leaf_call(module: Record, path: str = "") -> leaves.Call | None:
    """Return the single netdef call that a module is, or None if it needs a block."""
    name = known_name(module.class_name)
    if name == "Concat":
        axis = module.attributes["d"]
        return leaves.Call("cat", {} if axis == 1 else {"axis": axis})
    if name in _AS_LEAVES or module.class_name.startswith("torch.nn.modules."):
        return leaves.leaf(_AS_LEAVES.get(name, module.class_name), module.attributes, path)
    return None


def own_tensors(module: Record) -> dict[str, Any]:
    """Return a module's parameters and persistent buffers, without its children's."""
    groups = [entries(module.attributes.get(group)) for group in ("_parameters", "_buffers")]
    transient = module.attributes.get("_non_persistent_buffers_set", ())
    return {k: v for group in groups for k, v in group.items() if v is not None and k not in transient}


def has_weights(module: Record) -> bool:
    return bool(own_tensors(module)) or any(map(has_weights, module.children.values()))


def walk(module: Record) -> Iterator[Record]:
    yield module
    for child in module.children.values():
        yield from walk(child)


def check_unpatched(module: Record, path: str) -> None:
    """Refuse an instance that does not behave as its class does, or whose children no netdef can name."""
    attributes = module.attributes
    for name in [*module.children, *own_tensors(module)]:
        if not isinstance(name, str) or not re.fullmatch(r"(?!_$)\w+", name):
            raise TrtxError(
                f"{path} has a child named {name!r:.60}", "rename it, with letters, digits and _ only"
            )
    if entries(attributes.get("_forward_hooks")) or entries(attributes.get("_forward_pre_hooks")):
        raise TrtxError(
            f"{path} has hooks, which may change what it computes",
            "remove them and save the model again; after pruning, call torch.nn.utils.prune.remove",
        )
    if "forward" in attributes:
        # A bound method is pickled as getattr(module, name).
        owner, method = (*getattr(attributes["forward"], "arguments", ()), None, None)[:2]
        allowed = ("forward_split",) if "bn" in module.children else ("forward_split", "forward_fuse")
        if owner is not module or {"fuseforward": "forward_fuse"}.get(str(method), method) not in allowed:
            raise TrtxError(f"{path} has had its forward() replaced", "save the model without that change")
