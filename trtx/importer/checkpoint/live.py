"""Runs a checkpoint's model with the user's code, for `--trust`, and compares the netdef with it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from trtx import reference
from trtx.graph import Graph
from trtx.graph.yolo import YoloDecode
from trtx.importer.checkpoint.modules import known_name
from trtx.weights.checkpoint import Checkpoint, Record
from trtx.weights.trusted import load_module, users_code

_TOLERANCE = 2e-3  # of a tensor's largest value; rounding adds up through the layers before it
_SETUP = {"__init__", "bias_init", "_initialize_biases"}  # methods that inference never calls


@dataclass(frozen=True)
class Arguments:
    """What a module was called with. Its tensors are on the meta device, so they keep only their shapes."""

    leaves: list[Any]
    structure: Any

    @property
    def shapes(self) -> list[torch.Size]:
        return [leaf.shape for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    @property
    def is_list(self) -> bool:
        positional, _ = pytree.tree_unflatten(self.leaves, self.structure)
        return len(positional) == 1 and isinstance(positional[0], list | tuple)

    def given(self, tensors: Iterable[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and named arguments, with these tensors in place of the original ones."""
        rest = iter(tensors)
        leaves = [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        return pytree.tree_unflatten(leaves, self.structure)


class LiveModel:
    """Pairs each pickled module with the one that the user's code makes of it."""

    def __init__(self, loaded: Checkpoint) -> None:
        self.model = load_module(loaded)
        self._modules: dict[int, tuple[Record, torch.nn.Module]] = {}  # by the record's id
        pending: list[tuple[Record, Any]] = [(loaded.model or Record(), self.model)]
        for record, module in pending:
            self._modules[id(record)] = record, module
            children = record.children.items()
            pending += [(child, module._modules[key]) for key, child in children if key in module._modules]

    def __getitem__(self, record: Record) -> torch.nn.Module:
        return self._modules[id(record)][1]

    def known_base(self, record: Record) -> str | None:
        """Return the upstream class from which a module inherits everything that it computes."""
        methods: set[str] = set()
        for kind in type(self[record]).__mro__:
            if known_name(name := f"{kind.__module__}.{kind.__name__}"):
                return None if any(hasattr(kind, method) for method in methods) else name
            methods |= {key for key, value in vars(kind).items() if hasattr(value, "__get__")} - _SETUP
        return None

    def arguments(self, shape: tuple[int, ...]) -> dict[torch.nn.Module, Arguments]:
        """Run the model on an image of this shape, and return what each module is first called with."""
        found: dict[torch.nn.Module, Arguments] = {}

        def note(module: torch.nn.Module, *given: Any) -> None:
            leaves, structure = pytree.tree_flatten(given)
            leaves = [x.to("meta") if isinstance(x, torch.Tensor) else x for x in leaves]
            found.setdefault(module, Arguments(leaves, structure))

        with ExitStack() as hooks:
            for module in self.model.modules():
                hooks.enter_context(module.register_forward_pre_hook(note, with_kwargs=True))
            self._run(_noise((1, *shape)))
        return found

    def differing(self, graph: Graph, modules: Mapping[str, Record]) -> list[str]:
        """Return the paths of the modules whose results differ from the graph's, in the order that they end.

        A module is left out unless it is called once and gives one tensor.
        """
        paths = {self[record]: path for path, record in modules.items() if _has(graph, path)}
        calls: Counter[str] = Counter()
        theirs: dict[str, np.ndarray] = {}

        def note(module: torch.nn.Module, _: Any, result: Any) -> None:
            calls[paths[module]] += 1
            if isinstance(result, torch.Tensor):
                theirs[paths[module]] = result.numpy().copy()

        images = _noise(graph.inputs[0].shape)
        with ExitStack() as hooks:
            for module in paths:
                hooks.enter_context(module.register_forward_hook(note))
            self._run(images)
        names = [path for path in theirs if calls[path] == 1]
        ours = reference.run(graph.with_outputs(names), {graph.inputs[0].name: images.numpy()})
        return [path for path in names if not _close(ours[path], theirs[path])]

    def head_agrees(self, graph: Graph, output: str) -> bool:
        """Say whether the graph gives the model's result: a tensor, its logits, or boxes and scores."""
        images = _noise(graph.inputs[0].shape)
        ours = reference.run(graph, {graph.inputs[0].name: images.numpy()})[output]
        rows = pytree.tree_leaves(self._run(images))[0].numpy()
        if not isinstance(graph[output].op, YoloDecode):
            return _close(ours, rows) or _close(torch.from_numpy(ours).softmax(1).numpy(), rows)
        if rows.ndim != 3 or ours.shape[1] not in rows.shape[1:]:
            return False
        if rows.shape[1] == ours.shape[1]:  # YOLOv5's: a row for each anchor, with objectness
            scores = rows[..., 4] * rows[..., 5:].max(2)
        else:
            rows = rows.transpose(0, 2, 1)
            scores = rows[..., 4:].max(2)
        centre, half = rows[..., :2], rows[..., 2:4] / 2
        boxes = np.concatenate([centre - half, centre + half], 2)
        return _close(ours[..., :4], boxes) and _close(ours[..., 4], scores)

    def _run(self, images: torch.Tensor) -> Any:
        with users_code("running it with your code"), torch.no_grad():
            return self.model(images.clone())


def _has(graph: Graph, path: str) -> bool:
    return path in graph.by_name or path in graph.layers


def _noise(shape: tuple[Any, ...]) -> torch.Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def _close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return ours.shape == theirs.shape and bool(
        np.abs(ours - theirs).max() <= _TOLERANCE * np.abs(theirs).max()
    )
