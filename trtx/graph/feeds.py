"""Defines the inputs that are no network's own: those of `layout: end2end`."""

from dataclasses import dataclass
from typing import Literal

from trtx.graph.ops import Input
from trtx.graph.types import ElementType


@dataclass(frozen=True)
class Feed(Input):
    """A linear input of a stated type. Layers read bytes as floats, which hold them exactly."""

    stored: Literal["uint8", "int32", "float32"] = "float32"

    def result_type(self, *inputs: ElementType) -> ElementType:
        return "int32" if self.stored == "int32" else "float"
