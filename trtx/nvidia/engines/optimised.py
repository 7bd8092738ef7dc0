"""TensorRT's layers after optimisation, traced back by their names to the layers that it was given."""

from __future__ import annotations

import json
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trtx.errors import TrtxError

Run = list[tuple[str, float]]  # each layer's name and milliseconds, in the order they ran

# Layers that TensorRT adds to move data for another, whose name they bear.
_ADDED = re.compile(
    r"Reformatting CopyNode for \w+ Tensor \d+ to (.+)|reshape_(?:before|after)_(.+)|(.+) copy", re.DOTALL
)
_RANGE = re.compile(r"ForeignNode\[.+\.\.\..+\]")  # names only the two ends of what it holds
# Words of TensorRT's own come first, since a netdef may well have a layer named `0`.
_BETWEEN_NAMES = re.compile(
    r"\(Unnamed Layer\* \d+\) \[\w+\]|\[profile \d+\]|PWN\(|ForeignNode\[|_myl\d+_\d+|:\d+|\.\.\."
    r"|[\s,+|(){}\[\]]"
)
_PRECISION = re.compile(r"\b(?:u?int\d+|fp\d+|bf16|bfloat16|float|half|bool)\b")
_KERNEL_TYPES = re.compile(r"gemm\w*?_(i8|f16|f32)(i8|f16|f32)_")  # what it reads, and what it writes
_SPELLINGS = {"float": "fp32", "half": "fp16", "bfloat16": "bf16", "i8": "int8", "f16": "fp16", "f32": "fp32"}


@dataclass(frozen=True)
class Optimised:
    name: str
    kind: str
    precision: str  # of its tensors: `fp16`, or `fp32>fp16` where it converts; empty if TensorRT is silent
    tactic: str
    fuses: tuple[str, ...]  # the given layers that it carries out; none if it only moves data
    blocks: tuple[str, ...]  # none if its name tells nothing
    spans: bool = False  # whether it also holds unnamed layers, between the first and last block
    milliseconds: float | None = None


def parse(information: str, blocks: Mapping[str, str]) -> list[Optimised]:
    """Reads the engine inspector's JSON. `blocks` has each given layer's block, in their order."""
    try:
        # Metadata is joined with control characters, which some versions leave unescaped.
        entries = json.loads(information, strict=False)["Layers"]
    except (ValueError, KeyError, TypeError) as error:
        raise TrtxError(f"TensorRT's account of the engine cannot be read: {error}") from error
    return [describe({"Name": entry} if isinstance(entry, str) else entry, blocks) for entry in entries]


def describe(entry: Mapping[str, Any], blocks: Mapping[str, str]) -> Optimised:
    name = entry.get("Name", "")
    added = None if name in blocks else _ADDED.fullmatch(name)
    subject = "".join(added.groups("")) if added else name
    words = {subject, *_BETWEEN_NAMES.split(f"{subject} {entry.get('Metadata') or ''}")}
    named = tuple(given for given in blocks if given in words)
    reads, writes = (_precision(entry.get(side) or ()) for side in ("Inputs", "Outputs"))
    # With dynamic shapes 8.6 gives no formats, but a convolution's kernel is named for its types.
    if not (reads or writes) and (kernel := _KERNEL_TYPES.search(entry.get("TacticName", ""))):
        reads, writes = (_SPELLINGS[word] for word in kernel.groups())
    return Optimised(
        name,
        entry.get("LayerType", ""),
        ">".join(dict.fromkeys(filter(None, [reads, writes]))),
        entry.get("TacticName", ""),
        () if added else named,
        tuple(dict.fromkeys(blocks[given] for given in named)),
        bool(_RANGE.search(name)),
    )


def _precision(tensors: Iterable[Mapping[str, Any]]) -> str:
    """Reads the tensors' types from words such as `Row major linear FP16 format` or `Half`."""
    text = " ".join(str(tensor.get("Format/Datatype") or tensor.get("Datatype")) for tensor in tensors)
    return ",".join(dict.fromkeys(_SPELLINGS.get(word, word) for word in _PRECISION.findall(text.lower())))


def timed(layers: Sequence[Optimised], runs: Iterable[Run], blocks: Mapping[str, str]) -> list[Optimised]:
    """Returns the layers with their median times, then any that only the profiler names."""
    samples: dict[tuple[str, int], list[float]] = defaultdict(list)
    for run in runs:
        for key, (_, milliseconds) in zip(_numbered(name for name, _ in run), run, strict=True):
            samples[key].append(milliseconds)
    known = dict(zip(_numbered(layer.name for layer in layers), layers, strict=True))
    for key, values in samples.items():
        layer = known.get(key) or describe({"Name": key[0]}, blocks)
        known[key] = replace(layer, milliseconds=statistics.median(values))
    return list(known.values())


def _numbered(names: Iterable[str]) -> Iterator[tuple[str, int]]:
    """Numbers repeated names, since TensorRT gives one name to each copy of a tensor, for instance."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        yield name, seen[name]
