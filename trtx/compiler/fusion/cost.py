"""A rough model of a kernel's time, which picks the few schedules that are worth compiling and timing.

Times are in cycles. `busy` is how long a block occupies its multiprocessor's pipes, which blocks take in
turn; `latency` is how long it takes alone, which overlaps with its neighbours'.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

from trtx.compiler.fusion.chains import Chain
from trtx.compiler.fusion.tiling import Layout, Tiling, lay_out, own_area

REGISTER_FILE = 65536
LAUNCH = 2200.0  # from one kernel's end to the next one's first data


@dataclass(frozen=True)
class Gpu:
    architecture: str
    multiprocessors: int
    shared_bytes: int  # the most that a block can have
    bytes_a_cycle: float  # from the GPU's memory, for each multiprocessor
    megahertz: float


class Block(NamedTuple):
    """A thread block's size, and the most registers that each of its threads may use."""

    warps: int
    registers: int

    @property
    def resident(self) -> int:
        return REGISTER_FILE // (32 * self.warps * self.registers)


BLOCKS = (Block(4, 128), Block(4, 248), Block(8, 80), Block(8, 128), Block(8, 248), Block(16, 128))


class WarpTile(NamedTuple):
    """The arguments of tiles.cu's WarpTile."""

    m: int
    n: int
    across: int
    taps: int
    depth: int

    @property
    def prefetched(self) -> int:
        """The registers that hold weights and biases."""
        return 2 * self.n * (self.depth + 1)

    @property
    def registers(self) -> int:
        return 4 * max(self.m * self.n, 4) + self.prefetched + 4 * min(self.m, 3) + 2 * self.m + 22


class Cost(NamedTuple):
    busy: float
    latency: float
    tile: WarpTile | None = None


@cache
def convolution(pixels: int, channels: int, kernel: tuple[int, int], steps: int, block: Block) -> Cost | None:
    """The best way to share a convolution among a block's warps, or None if it has too many channels."""
    costs = (
        _convolution(pixels, kernel[0] * kernel[1] * steps, tile, block.warps)
        for tile in _warp_tiles(pixels, channels, kernel, steps, block)
    )
    return min(costs, key=lambda cost: cost.busy + cost.latency / min(block.resident, 2), default=None)


def _warp_tiles(
    pixels: int, channels: int, kernel: tuple[int, int], steps: int, block: Block
) -> Iterator[WarpTile]:
    for n in range(1, 11):
        across, rest = divmod(channels // 8, n)
        if rest or across > block.warps:
            continue
        for m in range(1, min(8, -(-pixels // (16 * (block.warps // across)))) + 1):
            # Code that runs once is fetched as slowly as it runs, so long loops stay rolled.
            unrolled = (kernel[0] * kernel[1], kernel[1], 1)
            taps = next((taps for taps in unrolled if taps * steps * m * n <= 160), 1)
            spare = block.registers - WarpTile(m, n, across, taps, 0).registers
            deepest = min(spare // (2 * n), taps * steps, max(36 // n, 3))
            depth = next((depth for depth in range(deepest, 0, -1) if taps * steps % depth == 0), 0)
            if depth:
                yield WarpTile(m, n, across, taps, depth)


def _convolution(pixels: int, steps: int, tile: WarpTile, warps: int) -> Cost:
    m, n, down = tile.m, tile.n, warps // tile.across
    groups = -(-pixels // (16 * m))
    tiles, passes, resident = groups * tile.across, -(-groups // down), tile.depth == steps
    active = min(groups, down) * tile.across
    weight_reads = (active if resident else tiles) * steps * 2 * n
    instructions = steps * (m * n + m + (0 if resident else n / 2)) + m * (40 + 14 * n)
    tensor_cores = 1.6 * tiles * steps * m * n
    shared_memory = tiles * m * (4 * steps + 2 * n) + weight_reads
    issue = tiles * instructions / 4
    from_cache = tile.across * steps * n * 256 / 56
    pipes = (tensor_cores, shared_memory, issue, from_cache, 8.0 * tiles * m * n)
    busy = max(pipes) + 0.25 * (sum(pipes) - max(pipes))
    step = max(8.0 * m * n, 14.0, 0 if resident else 280 / tile.depth)
    alone = passes * (steps * step + 1.5 * m * (40 + 14 * n) + 120)
    return Cost(
        busy, max(alone, busy * passes * down / groups * (4 / active if active < 4 else 1)) + 200, tile
    )


def _vectors(count: int, instructions: int, block: Block) -> Cost:
    """Work that each thread does on 16 bytes at a time."""
    busy = count / 32 * instructions / 3
    return Cost(busy, max(busy, -(-count // (32 * block.warps)) * instructions * 2.5) + 100)


def stage_costs(chain: Chain, layout: Layout, block: Block) -> list[Cost] | None:
    costs = []
    for stage in chain.stages:
        pixels, channels = layout.areas[stage.name].pixels, layout.channels[stage.name]
        if stage.pool:
            costs.append(_vectors(pixels * channels // 8, 20 + 12 * stage.taps, block))
        elif cost := convolution(pixels, channels, stage.kernel, stage.steps, block):
            costs.append(cost)
        else:
            return None
    return costs if max(layout.channels.values()) <= 256 * block.warps else None


class Share(NamedTuple):
    """What one thread block of a chain takes."""

    busy: float
    latency: float
    shared_bytes: int
    moved_bytes: int  # to and from the GPU's memory, if its neighbours' halos come from the cache


@lru_cache(1 << 17)
def share(chain: Chain, tiling: Tiling, block: Block) -> Share | None:
    layout = lay_out(chain, tiling)
    costs = stage_costs(chain, layout, block)
    if costs is None:
        return None

    def own_bytes(name: str) -> int:
        return 2 * own_area(chain, tiling, name).pixels * chain.channels[name] // tiling.slices

    loaded = sum(2 * layout.areas[load.name].pixels * layout.channels[load.name] for load in chain.loads)
    stored = sum(map(own_bytes, chain.stored))
    costs.append(_vectors(loaded // 16, 18, block))
    costs.append(Cost((loaded + stored) / 160, 700 + (loaded + stored) / 64))
    if chain.maps:
        logits = sum(layout.areas[name].pixels * chain.channels[name] for name in chain.maps)
        costs.append(_vectors(logits // 8, 70, block))
    moved = stored + sum(own_bytes(load.name) // (4 if load.upsampled else 1) for load in chain.loads)
    return Share(sum(c.busy for c in costs), sum(c.latency for c in costs), layout.shared_bytes, moved)


def microseconds(shares: list[tuple[Share, int]], block: Block, gpu: Gpu) -> float:
    """The time of a kernel that has so many thread blocks of each kind."""
    largest = max(share.shared_bytes for share, _ in shares)
    resident = min(block.resident, (gpu.shared_bytes + 1024) // (largest + 1024), 48 // block.warps)
    count = sum(blocks for _, blocks in shares)
    each = -(-count // gpu.multiprocessors)  # on the busiest multiprocessor
    busy = each * sum(share.busy * blocks for share, blocks in shares) / count
    latency = max(each / resident, 1) * sum(share.latency * blocks for share, blocks in shares) / count
    latency = max(latency, *(share.latency for share, _ in shares))
    memory = (
        sum(share.moved_bytes * blocks for share, blocks in shares) / gpu.multiprocessors / gpu.bytes_a_cycle
    )
    if min(each, resident) == 1:
        busy = 0  # the latency holds it
    return (LAUNCH + (busy**2 + latency**2 + memory**2) ** 0.5) / gpu.megahertz
