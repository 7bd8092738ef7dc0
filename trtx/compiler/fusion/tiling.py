"""A chain's tiling: the area that each stage computes, and where each tile lies in shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from trtx.compiler.fusion.chains import Chain
from trtx.compiler.fusion.stages import Stage

BANK_BYTES = 128  # shared memory's 32 banks repeat after this


class Tiling(NamedTuple):
    """A block's share of a chain: a tile at its coarsest level, and one of `slices` of its channels."""

    height: int
    width: int
    slices: int = 1


class Area(NamedTuple):
    """Pixels, counted from the corner of the block's tile."""

    top: int
    left: int
    height: int
    width: int

    @property
    def pixels(self) -> int:
        return self.height * self.width

    def __or__(self, other: Area) -> Area:
        top, left = min(self.top, other.top), min(self.left, other.left)
        bottom = max(self.top + self.height, other.top + other.height)
        right = max(self.left + self.width, other.left + other.width)
        return Area(top, left, bottom - top, right - left)

    def read_by(self, stage: Stage) -> Area:
        """The area of its sources from which a stage computes this one."""
        step, (above, left), (height, width) = stage.stride, stage.before, stage.kernel
        corner = self.top * step - above, self.left * step - left
        return Area(*corner, (self.height - 1) * step + height, (self.width - 1) * step + width)


class Buffer(NamedTuple):
    """The last arguments of tiles.cu's Tile, in its order."""

    offset: int
    row: int
    group: int
    padding: int


@dataclass(frozen=True)
class Layout:
    areas: dict[str, Area]
    channels: dict[str, int]  # of each tensor, in one block
    buffers: dict[str, Buffer]  # of the tensors that are read again
    shared_bytes: int


def own_area(chain: Chain, tiling: Tiling, name: str) -> Area:
    """The part of a tensor that is this block's alone."""
    factor = 1 << (chain.depth - chain.level[name])
    return Area(0, 0, tiling.height * factor, tiling.width * factor)


@lru_cache(4096)
def lay_out(chain: Chain, tiling: Tiling) -> Layout:
    areas = {name: own_area(chain, tiling, name) for name in (*chain.stored, *chain.maps)}
    for stage in reversed(chain.stages):
        needed = [(part.tensor, areas[stage.name].read_by(stage)) for part in stage.sources]
        if stage.residual:
            needed.append((stage.residual.tensor, areas[stage.name]))
        for name, area in needed:
            areas[name] = areas[name] | area if name in areas else area
    channels = {
        name: count // tiling.slices if name in chain.sliceable else count
        for name, count in chain.channels.items()
    }
    buffers: dict[str, Buffer] = {}
    placed: list[tuple[int, int, int, int]] = []  # first and last stage, first and last byte
    pitches = {name: _pitches(chain, areas, name, channels[name]) for name in chain.lifetimes}
    sizes = {
        name: -(-areas[name].height * row // BANK_BYTES) * BANK_BYTES for name, (row, _, _) in pitches.items()
    }
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        born, dies = chain.lifetimes[name]
        offset = 0
        for start, end in sorted(
            (start, end) for first, last, start, end in placed if first <= dies and born <= last
        ):
            if offset + sizes[name] > start:
                offset = max(offset, end)
        placed.append((born, dies, offset, offset + sizes[name]))
        buffers[name] = Buffer(offset, *pitches[name])
    return Layout(areas, channels, buffers, max(end for *_, end in placed))


def _pitches(chain: Chain, areas: dict[str, Area], name: str, channels: int) -> tuple[int, int, int]:
    """Pads a tile so that its widest convolution reads 8 pixels from 8 banks, even across a row's end."""
    reader = chain.widest_readers.get(name)
    group = 2 if name in chain.strided else 1
    padding = 0 if group * channels // 8 % 2 else 16
    width, step = areas[name].width, group * channels * 2 + padding
    least = width * channels * 2 + (width - 1) // group * padding
    rows = range(least, least + BANK_BYTES, 16)
    if reader is None:
        return least, group, padding
    wanted = areas[reader.name].width * step * reader.stride // group
    return (
        next((row for row in rows if (row * reader.stride - wanted) % BANK_BYTES == 0), least),
        group,
        padding,
    )


def slice_counts(chain: Chain) -> Iterator[int]:
    for count in (1, 2, 3, 4, 5, 8, 16, 32):
        divides = all(chain.channels[name] % (8 * count) == 0 for name in chain.sliceable)
        if count == 1 or (divides and chain.sliceable):
            yield count
