"""Writes a group's kernel as calls of tiles.cu's templates, and packs the weights that it reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np

from trtx.compiler.fusion import cost, packing
from trtx.compiler.fusion.chains import Chain, Group
from trtx.compiler.fusion.cost import Block, WarpTile
from trtx.compiler.fusion.schedules import Schedule
from trtx.compiler.fusion.stages import ACTIVATIONS, Part, Stage
from trtx.compiler.fusion.tiling import Tiling, lay_out, own_area
from trtx.graph import ops
from trtx.graph.yolo import ANCHOR_HEADS, YoloDecode
from trtx.nvidia.plugins.definition import cuda_source
from trtx.nvidia.plugins.spec import CUBIN_INPUTS, CUBIN_OUTPUTS
from trtx.nvidia.plugins.yolo_layer import HEADS

# Every kernel's one parameter, which spec.cu fills in.
CALL = f"""\
struct Tensor {{ void* data; int height, width; }};
struct Call {{ const char* weights; Tensor inputs[{CUBIN_INPUTS}], outputs[{CUBIN_OUTPUTS}];
              void* workspace; long long batch; }};"""


@cache
def library(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def kernel(group: Group, schedule: Schedule) -> str:
    """Returns the kernel's source, which ptx.cu must precede."""
    block = schedule.block
    lines = [
        f"constexpr int WARPS = {block.warps};",
        CALL,
        library("tiles.cu"),
    ]
    if group.decode:
        lines += [cuda_source("yolo_decode.cu"), _head(group.decode)]
    lines += [
        f'extern "C" __global__ void __launch_bounds__(THREADS, {block.resident})',
        "trtx_kernel(const __grid_constant__ Call call) {",
        "unsigned block = blockIdx.x, candidates = 0;",
    ]
    offset = 0
    for index, (chain, tiling) in enumerate(zip(group.chains, schedule.tilings, strict=True)):
        lines += ["{", *_Writer(chain, tiling, block, offset).lines(group, index), "}"]
        offset += sum(map(packing.packed_size, chain.stages))
    return "\n".join([*lines, "}\n"])


def weights(group: Group, schedule: Schedule, values: ops.Values, table: np.ndarray | None = None) -> bytes:
    """`table` is the head's anchors or distances, which come last."""
    packed = [
        packing.pack(stage, tile.n, values)
        for chain, tiling in zip(group.chains, schedule.tilings, strict=True)
        for stage, tile in zip(chain.stages, _warp_tiles(chain, tiling, schedule.block), strict=True)
        if tile
    ]
    return b"".join(packed) + (b"" if table is None else table.astype(np.float32).tobytes())


def weights_size(group: Group) -> int:
    table = group.decode and group.decode.table
    return _table_offset(group) + (4 * table.size if table else 0)


def _table_offset(group: Group) -> int:
    return sum(packing.packed_size(stage) for chain in group.chains for stage in chain.stages)


def _warp_tiles(chain: Chain, tiling: Tiling, block: Block) -> list[WarpTile | None]:
    costs = cost.stage_costs(chain, lay_out(chain, tiling), block)
    assert costs is not None
    return [stage.tile for stage in costs]


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def _head(op: YoloDecode) -> str:
    point_size = op.keypoints[1] if op.keypoints else 0
    members = {"head": HEADS.index(op.head), "classes": op.classes, "bins": op.bins, "point_size": point_size}
    members |= {"angle": int(op.angle), "direct": int(op.direct)}
    return f"struct Head {{ static constexpr int {_listed(f'{k} = {v}' for k, v in members.items())}; }};"


def _function(activation: ops.Activation | None, halved: bool = False) -> str:
    """`halved` says that the weights give SiLU half its argument already."""
    if activation is None:
        return "[](float x) { return x; }"
    body = ACTIVATIONS[activation.kind].format(alpha=f"float({activation.alpha!r})")
    return (
        f"[](float x) {{ {'x /= 2.f; ' if activation.kind == 'silu' and not halved else ''}return {body}; }}"
    )


class _Writer:
    """The statements of one chain."""

    def __init__(self, chain: Chain, tiling: Tiling, block: Block, offset: int) -> None:
        self.chain, self.tiling, self.block = chain, tiling, block
        self.layout = lay_out(chain, tiling)
        self.tiles = _warp_tiles(chain, tiling, block)
        self.offsets = np.cumsum([offset, *map(packing.packed_size, chain.stages)])

    def lines(self, group: Group, index: int) -> Iterator[str]:
        yield from self._position()
        if index < len(group.chains) - 1:
            yield "if (block < blocks) {"
        yield from self._origins()
        for name, area in self.layout.areas.items():
            yield f"using {name}_area = Area<{_listed(area)}>;"
        for name, buffer in self.layout.buffers.items():
            yield f"using {name} = Tile<{name}_area, {self.layout.channels[name]}, {_listed(buffer)}>;"
        yield from self._stages()
        if group.decode:
            yield from self._decode(group, group.decode, index)
        if index < len(group.chains) - 1:
            assert group.decode is not None
            yield from (
                "return;",
                "}",
                f"block -= blocks, candidates += {group.decode.anchors} * height * width;",
            )

    def _position(self) -> Iterator[str]:
        largest, (height, width, slices) = self.chain.largest, self.tiling
        size, depth = f"call.inputs[{largest.input}]", self.chain.depth
        scale = " * 2" if largest.upsampled else ""
        yield f"const int height = {size}.height{scale}, width = {size}.width{scale};"
        yield f"const unsigned columns = (width - 1u) / {width << depth} + 1;"
        yield f"const unsigned blocks = ((height - 1u) / {height << depth} + 1) * columns * {slices};"

    def _origins(self) -> Iterator[str]:
        height, width, slices = self.tiling
        yield f"const int slice = block % {slices}, row = block / {slices} / columns;"
        yield f"const int column = block / {slices} - row * columns;"
        for level in range(self.chain.depth + 1):
            factor = 1 << (self.chain.depth - level)
            corner = f"row * {height * factor}, column * {width * factor}"
            size = f"((height - 1) >> {level}) + 1, ((width - 1) >> {level}) + 1"
            yield f"const Origin level{level}{{{corner}, {size}}};"

    def _stages(self) -> Iterator[str]:
        started = 0  # how many stages have begun to fetch their weights

        def start_up_to(end: int) -> Iterator[str]:
            nonlocal started
            for index in range(started, min(end, len(self.tiles))):
                if self.tiles[index]:
                    yield self._convolution(index)
            started = max(started, end)

        yield from start_up_to(self._reach(0))
        yield "wait_for_previous_kernel();"
        for load in self.chain.loads:
            image = f"Image<{load.input_channels}>(call.inputs[{load.input}])"
            first = f"{load.start}{self._slice_start(load.name)}"
            yield f"load<{load.name}, {int(load.upsampled)}>({image}, {self._origin(load.name)}, {first});"
        yield "wait_for_copies();"
        for index, stage in enumerate(self.chain.stages):
            yield from start_up_to(self._reach(index))
            yield "__syncthreads();"
            yield from self._stage(stage)

    def _reach(self, index: int) -> int:
        """Counts the stages whose weights are fetched before this one runs: the next too, if they fit."""
        tile, following = (*self.tiles[index : index + 2], None)[:2]
        needed = (tile.registers if tile else 48) + (following.prefetched + 8 if following else 0)
        return index + 1 + (needed <= self.block.registers)

    def _origin(self, name: str) -> str:
        return f"level{self.chain.level[name]}"

    def _is_sliced(self, name: str) -> bool:
        return self.tiling.slices > 1 and name in self.chain.sliceable

    def _slice_start(self, name: str) -> str:
        return f" + slice * {self.layout.channels[name]}" if self._is_sliced(name) else ""

    def _first_channel(self, stage: Stage, part: Part) -> str:
        """Where in its tile a part starts that the stage reads channel by channel."""
        return "0" if self._is_sliced(part.tensor) else f"{part.start}{self._slice_start(stage.name)}"

    @staticmethod
    def _window(stage: Stage) -> str:
        return f"Window<{_listed((*stage.kernel, stage.stride, *stage.before))}>"

    def _convolution(self, index: int) -> str:
        stage = self.chain.stages[index]
        sources = _listed(f"Channels<{part.tensor}, {part.start}, {part.channels}>" for part in stage.sources)
        tile = f"WarpTile<{_listed(self.tiles[index] or ())}>"
        arguments = f"call.weights + {self.offsets[index]}, {'slice' if self._is_sliced(stage.name) else 0}"
        types = f"{stage.name}_area, {self._window(stage)}, {tile}, {sources}"
        return f"Convolution<{types}> {stage.name}_conv({arguments});"

    def _stage(self, stage: Stage) -> Iterator[str]:
        name, origin = stage.name, self._origin(stage.name)
        if name in self.chain.stored:
            output = f"call.outputs[{self.chain.stored.index(name)}]"
            yield f"const Image<{stage.channels}> {name}_image({output});"
        if stage.pool:
            (part,) = stage.sources
            types = f"{name}_area, {self._window(stage)}, {self.layout.channels[name]}, {part.tensor}"
            arguments = f"{self._origin(part.tensor)}, {origin}, {self._first_channel(stage, part)}"
            yield f"max_pool<{types}>({arguments}, [&](int y, int x, int channel, Halves<4> result) {{"
        else:
            yield f"{name}_conv.run([&](int y, int x, int channel, auto sums) {{"
            yield f"    auto result = sums.map({_function(stage.activation, halved=True)});"
        if added := stage.residual:
            first = self._first_channel(stage, added)
            yield f"    result = result + {added.tensor}::at<decltype(result)>(y, x, channel + {first});"
        if stage.last_activation:
            yield f"    result = result.map({_function(stage.last_activation)});"
        if name in self.layout.buffers:
            reader = self.chain.widest_readers.get(name)
            padded = f".or_zero({origin}.inside(y, x))" if reader and reader.taps > 1 else ""
            yield f"    {name}::at<decltype(result)>(y, x, channel) = result{padded};"
        if name in self.chain.stored:
            _, _, height, width = own_area(self.chain, self.tiling, name)
            condition = "" if self._is_sliced(name) else "if (slice == 0) "
            arguments = f"{origin}, y, x, channel{self._slice_start(name)}, result"
            yield f"    {condition}{name}_image.store<{name}_area, {height}, {width}>({arguments});"
        yield "});"

    def _decode(self, group: Group, op: YoloDecode, level: int) -> Iterator[str]:
        height, width, _ = self.tiling
        start = _table_offset(group)
        anchored = op.table and op.head in ANCHOR_HEADS
        entry = f"({level * op.anchors} + anchor) * {op.table.shape[-1]}" if op.table and anchored else "0"
        first = f"anchor * {5 + op.classes + op.extras}" if op.coupled else "0"
        maps = (*self.chain.maps, self.chain.maps[0])  # a head with no extras has no map for them
        logits = _listed(
            f"Logits<{maps[section.map // len(op.strides)]}>(y, x, {first} + {section.start})"
            for section in op.sections(level)
        )
        yield from (
            "__syncthreads();",
            f"constexpr unsigned COUNT = {op.anchors * height * width}, ROW = {6 + op.extras};",
            "for (unsigned i = threadIdx.x / LANES; i < COUNT; i += THREADS / LANES) {",
            f"    const int anchor = i / {height * width}, y = i / {width} % {height}, x = i % {width};",
            "    if (!level0.inside(y, x)) continue;",
            "    const int cell = (level0.top + y) * width + level0.left + x;",
            "    const int candidate = candidates + anchor * height * width + cell;",
            "    const long long index = 1LL * blockIdx.y * call.outputs[0].height + candidate;",
            f"    const float* table = reinterpret_cast<const float*>(call.weights + {start}) + {entry};",
            f"    decode(Head{{}}, table, {op.strides[level]}, level0.top + y, level0.left + x, {logits},",
            "           static_cast<float*>(call.outputs[0].data) + index * ROW, ROW);",
            "}",
        )
