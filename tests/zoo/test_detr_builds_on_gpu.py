"""A tiny RT-DETR builds in several ways. A failure shows what TensorRT's graph compiler said."""

import logging
import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import trtx
from tests.importer.pretrained.imported import imported
from tests.zoo import detrs
from tests.zoo.test_detrs_on_gpu import make_tiny
from trtx.compiler import config as configs
from trtx.compiler import model, passes
from trtx.compiler.tensorrt import lower, plan
from trtx.compiler.tensorrt.recipe import TYPES, Recipe
from trtx.graph import ops

pytestmark = pytest.mark.gpu


def pins(way, step):
    if way == "unpinned":
        return False
    if way == "arithmetic":
        return step.method not in ("constant", "slice", "shuffle", "gather_v2", "concatenation", "topk")
    return True


@pytest.mark.parametrize("way", ["uncached", "single", "unpinned", "arithmetic", "cast"])
def test_it_builds(way, tensorrt, tmp_path, monkeypatch, caplog):
    config, images, expected = imported("rtdetr_v2", partial(make_tiny, "rtdetr_v2"), tmp_path)

    def build_plan(recipe, settings):
        for step in recipe.steps:
            step.pinned = step.pinned if pins(way, step) else None
        return plan.build_plan(recipe, replace(settings, timing_cache=None))

    monkeypatch.setattr("trtx.compiler.tensorrt.build_plan", build_plan)
    read = Recipe.read

    def read_widened(net, name, dtype):
        tensor = read(net, name, dtype)
        if net.graph[name].data_type == "float16" and dtype == "float32" and tensor.step.method != "cast":
            return net.add("cast", tensor, TYPES[dtype])
        return tensor

    if way == "cast":
        monkeypatch.setattr(Recipe, "read", read_widened)
    batch = 1 if way == "single" else len(images)
    if way == "uncached":
        caplog.set_level(logging.DEBUG, "trtx")
    try:
        engine = trtx.build(config, precision="fp16", opt_level=0, batch=batch, check=False)
    except trtx.TrtxError as error:
        lines = [x[:600] for x in caplog.messages]
        said = [x for x in lines if re.search("(?i)skipping tactic|exception|error|assert", x)]
        caplog.clear()
        pytest.fail("\n".join([str(error), *said[-15:], *lines[-12:]]), pytrace=False)
    rows = trtx.load(engine).infer({"images": images[:batch]})["boxes"]
    boxes, scores = detrs.distances(rows, expected["rows"][:batch])
    print(f"{way}: boxes {boxes.round(2)} px, scores {scores.round(4)}")
    assert np.quantile(boxes, 0.75) < 0.5
    assert np.quantile(scores, 0.75) < 0.01


def part(graph, pattern):
    """Returns the nodes that match, with inputs in place of the floats that they read from others."""
    inside = [node.name for node in graph.nodes if re.search(pattern, node.name)]
    read = {name for each in inside for name in graph[each].inputs}

    def cut(node):
        if node.name in inside or node.type != "float" or isinstance(node.op, ops.Constant):
            return node
        return replace(node, op=ops.Input(node.shape), inputs=())

    ends = {f"y{n}": name for n, name in enumerate(inside) if name not in read}
    ends = {key: name for key, name in ends.items() if not isinstance(graph[name].op, ops.Constant)}
    needed = {*inside, *read}
    needed |= {name for each in needed if graph[each].type != "float" for name in graph[each].inputs}
    nodes = tuple(cut(node) for node in graph.nodes if node.name in needed)
    return replace(graph, nodes=nodes, outputs=ends).pruned()


PARTS = {
    "ends": [r"\.results", r"^model\.(anchors|enc_score_head|chosen|enc_bbox_head)", r"\.(cells|enc_output)"],
    "decoder": [r"layers\.0\.encoder_attn(?!_)", r"layers\.0\.self_attn", r"bbox_embed\.0"],
}


def parts(name, version, tmp_path):
    path, _, _ = imported("rtdetr_v2", partial(make_tiny, "rtdetr_v2"), tmp_path)
    graph = passes.to_half(model.unbound(configs.load(path, {"batch": 2})).graph)
    return {pattern: lower(part(graph, pattern), version, pin_half=True) for pattern in PARTS[name]}


@pytest.mark.parametrize("name", PARTS)
def test_each_part_builds(name, tensorrt, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "trtx")
    failures = []
    for pattern, recipe in parts(name, tensorrt.version, tmp_path).items():
        try:
            with tensorrt.driver.current():
                plan.build_plan(recipe, plan.Settings(opt_level=0))
        except trtx.TrtxError as error:
            said = [x[:600] for x in caplog.messages if re.search("(?i)skipping tactic|exception|error", x)]
            failures += [pattern, str(error), *said[-8:]]
        caplog.clear()
    assert not failures, "\n".join(failures)
