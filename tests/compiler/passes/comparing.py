"""Compares a graph with what a pass made of it."""

from tests.primitives import assert_close
from trtx import reference
from trtx.graph import ops


def assert_every_name_keeps_its_value(graph, rewritten, inputs):
    names = [name for name in graph.matching("*") if not isinstance(graph[name].op, ops.Input)]
    before, after = (reference.run(each.with_outputs(names), inputs) for each in (graph, rewritten))
    for name in names:
        assert_close(after[name], before[name], 1e-5)
