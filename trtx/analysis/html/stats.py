"""Holds what a page says of one layer."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class LayerStats:
    figures: Mapping[str, str] = field(default_factory=dict)  # by their captions
    error: float | None = None  # drawn on a logarithmic scale
    milliseconds: float | None = None
    failed: bool = False
    picture: bytes | None = None  # a PNG
