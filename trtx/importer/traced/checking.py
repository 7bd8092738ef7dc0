"""Compares a written netdef with the module that was traced."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from trtx.analysis import probe
from trtx.errors import TrtxError
from trtx.importer.traced import tracing
from trtx.importer.traced.definitions import Written
from trtx.importer.traced.sizes import Shape, has_sides
from trtx.importer.traced.tracing import Tensors

# A factor and an addend for the height, and for the width. The first is meant to divide by no stride.
# The last is for a reader of text, which takes one height.
_OTHER_SIZES = (((1, 13), (1, 23)), ((1, 32), (1, 64)), ((2, 0), (3, 0)), ((2, 0), (2, 0)), ((1, 0), (2, 0)))


@dataclass(frozen=True)
class Check:
    """The netdef under the config at `path` must compute what the module does."""

    path: Path
    module: torch.nn.Module
    written: Written
    tolerance: float | None

    def at_own_size(self, inputs: Tensors, others: Tensors) -> None:
        """Compare every module's result on the example, and then the outputs on other values."""
        if verdict := self._verdict(inputs, self.module) or self._verdict(others, self._outputs(others)):
            raise TrtxError(
                "does not compute what the module does",
                *verdict,
                "the files are kept: correct that line, and check it with trtx.compare; "
                "if it is only rounding, give a larger tolerance=",
                place=self.path.with_name("netdef.yaml"),
            )

    def passes_at_other_size(self, inputs: Tensors, others: Tensors, shapes: Sequence[Shape]) -> bool:
        """Say whether they agree on the example, and on `others` at the first other size that both take."""
        try:
            if self._verdict(inputs, self.module):
                return False
        except TrtxError:
            return False
        for resized in _at_other_sizes(others, shapes):
            with suppress(TrtxError):
                return not self._verdict(resized, self._outputs(resized), size=tuple(resized[0].shape[-2:]))
        return False

    def _outputs(self, inputs: Tensors) -> probe.Deferred:
        def compute() -> dict[str, torch.Tensor]:
            results = (y for _, y in tracing.results(self.module, inputs))
            return dict(zip(self.written.outputs, results, strict=False))

        return probe.Deferred(compute)

    def _verdict(self, inputs: Tensors, against: Any, **settings: Any) -> Sequence[str]:
        """Return the probe's account of a difference, which is empty if there is none."""
        report = probe.compare(
            self.path, dict(zip(self.written.inputs, inputs, strict=True)), against,
            layers=self.written.outputs, tolerance=self.tolerance, backend="cpu", precision="fp32",
            batch=len(inputs[0]), **settings,
        )  # fmt: skip
        return report.verdict() if report.first_divergence else ()


def _at_other_sizes(inputs: Tensors, shapes: Sequence[Shape]) -> Iterator[list[torch.Tensor]]:
    """Yield the inputs, tiled along each axis that is one of the first input's free sides."""
    for growth in _OTHER_SIZES:
        sides = zip(shapes[0][-2:], inputs[0].shape[-2:], growth, strict=True)
        lengths = {side: n * factor + more for side, n, (factor, more) in sides if has_sides(side)}
        resized = []
        for x, shape in zip(inputs, shapes, strict=True):
            for axis, size in enumerate(shape):
                if size in lengths:
                    x = x.index_select(axis, torch.arange(lengths[size]) % x.shape[axis])
            resized.append(x)
        yield resized
