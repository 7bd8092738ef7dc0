"""PyTorch's own exports of transformers' tiny detectors, for opset 16 and a static batch of 1."""

import functools
import io
from collections import Counter

import numpy as np
import pytest
import torch

from tests.compiler.onnx.models import evaluate, for_rtx, prepared
from tests.zoo import detrs
from trtx import TrtxError
from trtx.compiler.onnx import norms

pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter warns of every branch that it traces

HEADS = {"detr": "detr", "rtdetr_v2": "rtdetr-logits", "dfine_nano": "rtdetr-logits"}


class _Outputs(torch.nn.Module):
    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, *inputs):
        found = self.detector(*inputs)
        return found.logits, found.pred_boxes


@functools.cache
def exported(name, opset=16, with_mask=True):
    inputs = {"images": detrs.pictures()[:1]}
    if name == "detr" and with_mask:
        inputs["pixel_mask"] = torch.ones(1, *detrs.SIZE, dtype=torch.int64)
    torch.onnx.export(
        _Outputs(detrs.tiny(name)).eval(), tuple(inputs.values()), file := io.BytesIO(), dynamo=False,
        input_names=list(inputs), output_names=["logits", "pred_boxes"], opset_version=opset,
    )  # fmt: skip
    return file.getvalue()


def settings(name):
    return {"task": "detect", "onnx_head": HEADS[name], "batch": "1:2:2"}


def with_fused_norms(name, opset):
    edited = prepared(exported(name, opset), **settings(name))[0]
    norms.fuse_layer_norms(edited)
    edited.proto.opset_import[0].version = 17  # for ONNX's evaluator
    return edited.proto


@pytest.mark.parametrize("name", HEADS)
def test_a_larger_batch_gives_upstreams_rows(name):
    images = detrs.pictures()
    (rows,) = evaluate(with_fused_norms(name, 16), {"images": images.numpy()}).values()
    np.testing.assert_allclose(rows, detrs.upstream_rows(name, detrs.tiny(name), images), atol=1e-3)


@pytest.mark.parametrize("name", HEADS)
def test_it_builds(name, rtx):
    assert for_rtx(exported(name, 16), **settings(name)).manifest.outputs[0].shape == (-1, 12, 6)


def test_with_its_norms_fused_d_fine_has_the_operators_of_opset_17():
    older, newer = (
        Counter(node.op_type for node in with_fused_norms("dfine_nano", opset).graph.node)
        for opset in (16, 17)
    )
    assert b"LayerNormalization" not in exported("dfine_nano", 16)
    assert set(older - newer) <= {"Constant"} and not newer - older


def test_detr_is_tied_to_its_batch_if_its_mask_is_a_constant():
    with pytest.raises(TrtxError, match=r"Gather.* is tied to a batch of 1"):
        prepared(exported("detr", with_mask=False), **settings("detr"))
