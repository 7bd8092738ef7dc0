"""Makes a PyTorch module's `topk` break its ties as the reference does."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from trtx.analysis.difference import difference
from trtx.analysis.probe.baseline import Baseline
from trtx.analysis.probe.measures import TOLERANCES
from trtx.analysis.probe.sources import as_array
from trtx.graph import ops


def ranking_as(baseline: Baseline) -> AbstractContextManager[Any]:
    """Inside it, `topk` gives the baseline's indices, if by the caller's own scores they are as good."""
    return _RankingAs(baseline) if baseline.rankings else nullcontext()


class _RankingAs(TorchFunctionMode):
    def __init__(self, baseline: Baseline) -> None:
        super().__init__()
        self._baseline = baseline

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        arguments: tuple[Any, ...] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        result = function(*arguments, **keywords or {})
        if function not in (torch.topk, torch.Tensor.topk) or not arguments:
            return result
        scores, baseline = arguments[0], self._baseline
        for name, ranked in baseline.rankings.items():
            top = baseline.graph.by_name[name]
            assert isinstance(top.op, ops.TopK)
            if (scores.shape, result.indices.shape) == (baseline.values[top.inputs[0]].shape, ranked.shape):
                indices = torch.from_numpy(ranked).to(result.indices)
                values = scores.gather(top.op.axis, indices)
                if difference(as_array(values), as_array(result.values)).relative <= TOLERANCES["fp32"]:
                    return type(result)((values, indices))
        return result
