"""The nodes that call a plugin. They are plain data, so storing or listing them runs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtx.graph import Op, Shape
from trtx.graph.ops import Values
from trtx.nvidia.plugins.authoring import Plugin, Value
from trtx.nvidia.plugins.definition import Library, Use
from trtx.nvidia.plugins.scripts import Script


@dataclass(frozen=True)
class BuiltInCall(Op):
    """The base of ops that become one layer of a built-in plugin, with a LayerSpec.

    A subclass overrides `results` and `use`, and registers its CPU twin with the reference's `compute`.
    """

    def use(self, inputs: Sequence[Shape], values: Values, half: bool) -> Use:
        """Returns the layer. `values` are the graph's weights, and `half` says that the node is FP16."""
        raise NotImplementedError(f"{type(self).__name__} has no layer")


@dataclass(frozen=True)
class PluginCall(Op):
    script: Script
    kind: str  # the plugin's name
    settings: tuple[tuple[str, Value], ...]
    size: Shape

    @property
    def plugin(self) -> Plugin:
        return self.script.plugins()[self.kind]

    def shape(self, *inputs: Shape) -> Shape:
        return self.size


@dataclass(frozen=True)
class LibraryCall(Op):
    library: Library
    settings: tuple[tuple[str, str, Value | str], ...]  # each field's name, type and value
    size: Shape

    @property
    def kind(self) -> str:
        return self.library.name

    def shape(self, *inputs: Shape) -> Shape:
        return self.size
