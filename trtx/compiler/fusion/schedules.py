"""The ways in which a group can be run, best first by the cost model."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from trtx.compiler.fusion import cost
from trtx.compiler.fusion.chains import Chain, Group
from trtx.compiler.fusion.cost import Block, Gpu, Share
from trtx.compiler.fusion.tiling import Tiling, lay_out, slice_counts
from trtx.graph import dims

_SIDES = (2, 4, 5, 8, 10, 16, 20, 32, 40)
_SHORTLIST = 32


class Workload(NamedTuple):
    batch: int
    sizes: tuple[tuple[int, int], ...]  # each chain's height and width, at its coarsest level

    @staticmethod
    def of(group: Group, symbols: dict[str, int]) -> Workload:
        sizes = []
        for chain in group.chains:
            batch, _, *sides = dims.evaluate(group.inputs[chain.largest.input].shape, symbols)
            height, width = (-(-(side << chain.largest.upsampled) >> chain.depth) for side in sides)
            sizes.append((height, width))
        return Workload(batch, tuple(sizes))


class Schedule(NamedTuple):
    block: Block
    tilings: tuple[Tiling, ...]  # one for each chain

    def shared_bytes(self, group: Group) -> int:
        return max(lay_out(*pair).shared_bytes for pair in zip(group.chains, self.tilings, strict=True))


def block_count(tiling: Tiling, size: tuple[int, int]) -> int:
    """For one image."""
    return -(-size[0] // tiling.height) * -(-size[1] // tiling.width) * tiling.slices


def shortlist(group: Group, workload: Workload, gpu: Gpu) -> list[tuple[float, Schedule]]:
    """Returns the schedules worth timing. One like an earlier one waits, as the model errs alike on both."""
    left = ranked(group, workload, gpu)[:200]
    chosen: list[tuple[float, Schedule]] = []
    likeness: Counter[object] = Counter()
    while left and len(chosen) < _SHORTLIST:
        best = min(left, key=lambda s: s[0] * 1.06 ** (likeness[s[1].block] + likeness[s[1].tilings]))
        likeness.update(best[1])
        chosen.append(left.pop(left.index(best)))
    return chosen


def ranked(group: Group, workload: Workload, gpu: Gpu) -> list[tuple[float, Schedule]]:
    """The schedules that fit the GPU, each with its estimated microseconds."""
    found = []
    for block in cost.BLOCKS:
        options = [
            _best_tilings(chain, size, workload.batch, block, gpu, len(group.chains))
            for chain, size in zip(group.chains, workload.sizes, strict=True)
        ]
        for chosen in itertools.product(*options):
            time = cost.microseconds([(share, blocks) for _, share, blocks in chosen], block, gpu)
            found.append((time, Schedule(block, tuple(tiling for tiling, _, _ in chosen))))
    return sorted(found)


def _best_tilings(
    chain: Chain, size: tuple[int, int], batch: int, block: Block, gpu: Gpu, chains: int
) -> Sequence[tuple[Tiling, Share, int]]:
    options = []
    for tiling in _tilings(chain, size, batch, gpu):
        if share := cost.share(chain, tiling, block):
            options.append((tiling, share, batch * block_count(tiling, size)))
    options.sort(key=lambda option: cost.microseconds([option[1:]], block, gpu))
    return options[: 12 if chains <= 3 else 4]


@lru_cache(64)
def _tilings(chain: Chain, size: tuple[int, int], batch: int, gpu: Gpu) -> list[Tiling]:
    fitting = []
    for height, width in _tile_sizes(size):
        for slices in slice_counts(chain):
            tiling = Tiling(height, width, slices)
            blocks = batch * block_count(tiling, size) / gpu.multiprocessors
            # Small shares repeat work, which pays only to fill the GPU.
            small = (slices > 2 and blocks > 8) or (height * width << 2 * chain.depth < 32 and blocks > 4)
            if not small and lay_out(chain, tiling).shared_bytes <= gpu.shared_bytes:
                fitting.append(tiling)
    return fitting


def _tile_sizes(size: tuple[int, int]) -> Iterator[tuple[int, int]]:
    heights, widths = (sorted({-(-side // -(-side // tile)) for tile in _SIDES}) for side in size)
    for height, width in itertools.product(heights, widths):
        squarish = height <= width <= 4 * height or height == size[0] or (width == size[1] and width < height)
        if squarish and height * width <= 800:
            yield height, width
