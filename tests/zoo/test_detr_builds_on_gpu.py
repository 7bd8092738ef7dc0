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
from trtx.compiler.tensorrt import plan

pytestmark = pytest.mark.gpu


def pins(way, step):
    if way == "unpinned":
        return False
    if way == "arithmetic":
        return step.method not in ("constant", "slice", "shuffle", "gather_v2", "concatenation", "topk")
    return True


@pytest.mark.parametrize("way", ["uncached", "single", "unpinned", "arithmetic"])
def test_it_builds(way, tensorrt, tmp_path, monkeypatch, caplog):
    config, images, expected = imported("rtdetr_v2", partial(make_tiny, "rtdetr_v2"), tmp_path)

    def build_plan(recipe, settings):
        for step in recipe.steps:
            step.pinned = step.pinned if pins(way, step) else None
        return plan.build_plan(recipe, replace(settings, timing_cache=None))

    monkeypatch.setattr("trtx.compiler.tensorrt.build_plan", build_plan)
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
