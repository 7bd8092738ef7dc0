"""Each detection transformer equals upstream's module and post-processing, holds in FP16, and builds."""

from copy import deepcopy
from functools import cache

import numpy as np
import pytest
import torch

import trtx
from tests.compiler.fusion import graphs, running, token_graphs
from tests.zoo import detrs
from trtx import TrtxError, reference, tasks
from trtx.compiler import config, model
from trtx.compiler.passes import to_half
from trtx.importer.checkpoint.importing import import_checkpoint
from trtx.importer.pretrained import detectors, naming
from trtx.importer.pretrained.importing import import_pretrained

IMAGES = detrs.pictures()


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    @cache
    def make(name):
        folder, module = tmp_path_factory.mktemp(name), detrs.tiny(name)
        module.save_pretrained(folder / "saved")
        return module, import_pretrained(naming.parse(folder / "saved"), folder / "out", size=detrs.SIZE)

    return make


def graph_of(path):
    return model.bound(config.load(path, {"batch": "1:2:2"})).graph


def assert_same_rows(rows, expected):
    assert rows.shape == expected.shape
    boxes, scores = detrs.distances(rows, expected)
    assert boxes.max() < 1e-4 * max(detrs.SIZE)
    assert scores.max() < 1e-4


@pytest.mark.parametrize("name", detrs.MAKERS)
def test_it_equals_transformers(name, imported):
    module, path = imported(name)
    graph = graph_of(path).with_outputs(["logits", "pred_boxes", "boxes"])
    ours = reference.run(graph, {"images": IMAGES.numpy()})
    with torch.no_grad():
        theirs = module(IMAGES)
    for output in ("logits", "pred_boxes"):
        np.testing.assert_allclose(ours[output], theirs[output], atol=1e-4)
    assert_same_rows(ours["boxes"], detrs.upstream_rows(name, module, IMAGES))


def probed(path, module):
    return trtx.compare(path, IMAGES[:1].numpy(), against=module, backend="cpu", size=detrs.SIZE)


@pytest.mark.parametrize("name", detrs.MAKERS)
def test_the_probe_finds_no_fault_where_the_netdef_only_has_other_shapes(name, imported):
    module, path = imported(name)
    assert probed(path, module).first_divergence is None


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("rtdetr_v2", "model.decoder.layers.1.encoder_attn.sampling_offsets"),
        ("dfine_nano", "model.decoder.layers.0.self_attn_layer_norm"),
        ("rfdetr", "model.backbone.backbone.encoder.layer.1.norm1"),
    ],
)
def test_the_probe_blames_a_changed_layer(name, layer, imported):
    module, path = imported(name)
    changed = deepcopy(module)
    changed.get_submodule(layer).bias.data += 0.5
    assert f"first divergence: {layer}\n" in str(probed(path, changed))


@pytest.mark.parametrize("name", ["rtdetr_v2", "dfine_nano", "rfdetr"])
def test_simulated_fp16_keeps_the_boxes(name, imported):
    graph = graph_of(imported(name)[1])
    half, full = (
        reference.run(each, {"images": IMAGES.numpy()})["boxes"] for each in (to_half(graph), graph)
    )
    boxes, scores = detrs.distances(half, full)
    assert np.quantile(boxes, 0.75) < 0.25
    assert np.quantile(scores, 0.75) < 0.005


@pytest.mark.parametrize("name", ["rtdetr_v2", "dfine_nano", "detr", "rfdetr"])
def test_it_builds(name, imported, rtx):
    manifest = trtx.build(imported(name)[1], target="sm_89", opt_level=0, batch="1:2:2").manifest
    assert (manifest.task, manifest.classes, manifest.outputs[0].shape) == ("detect", 5, (-1, 12, 6))


def test_overlapping_boxes_are_all_kept_and_their_order_fails_no_check(imported):
    _, path = imported("detr")  # whose untrained queries all give nearly one box
    frame = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    assert len(trtx.load(trtx.build(path, backend="cpu"), conf=0.01)(frame)) == 12

    engine = trtx.build(imported("rtdetr_v2")[1], backend="cpu")
    (rows,) = trtx.load(engine).infer({"images": IMAGES[:1].numpy()})["boxes"]
    swapped = rows[np.arange(12) ^ 1]
    swapped[:, 4] = rows[:, 4] = np.repeat(rows[::2, 4], 2)
    pairs = tasks.named("detect").output_pairs([swapped], [rows], engine.manifest)
    assert not any(np.abs(pair.actual - pair.expected).max() for pair in pairs if "classes" not in pair.name)


@pytest.mark.parametrize("name", ["rtdetr_v2", "dfine_nano", "rfdetr"])
def test_a_model_whose_cells_tie_imports(name, tmp_path):
    module = detrs.tiny(name)
    for key, tensor in module.state_dict().items():
        if "enc_score_head" in key or "enc_out_class_embed" in key:
            tensor.zero_()
    module.save_pretrained(tmp_path / "saved")
    assert import_pretrained(naming.parse(tmp_path / "saved"), tmp_path / "out", size=detrs.SIZE).is_file()


@pytest.mark.parametrize("name", ["rtdetr_v2", "dfine_nano", "rfdetr"])
def test_an_import_compares_the_boxes(name, tmp_path, monkeypatch):
    run = detectors._Detector.run

    def with_moved_boxes(adapter, images):
        found = run(adapter, images)
        return found | {"pred_boxes": found["pred_boxes"] + 0.05}

    monkeypatch.setattr(detectors._Detector, "run", with_moved_boxes)
    detrs.tiny(name).save_pretrained(tmp_path / "saved")
    with pytest.raises(TrtxError, match="first divergence: pred_boxes"):
        import_pretrained(naming.parse(tmp_path / "saved"), tmp_path / "out", size=detrs.SIZE)


@pytest.mark.parametrize(("name", "mean"), [("rtdetr", 0), ("dfine_nano", 0), ("detr", 0.485)])
def test_with_no_processor_each_gets_its_familys_normalisation(name, mean, imported):
    assert config.load(imported(name)[1]).settings.preprocess.mean[0] == mean


def test_settings_that_the_netdef_lacks_are_all_named(tmp_path):
    module = detrs.tiny("rtdetr_v2")
    module.config.update({"decoder_method": "discrete", "normalize_before": True})
    module.save_pretrained(tmp_path / "saved")
    with pytest.raises(TrtxError, match=r"(?s)decoder_method is 'discrete'.*normalize_before is True"):
        import_pretrained(naming.parse(tmp_path / "saved"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_ultralytics_checkpoint(upstream, tmp_path, rtx):
    expected = upstream(detrs.save_ultralytics, tmp_path)
    engine = trtx.build(tmp_path / "best.pt", backend="cpu", size=detrs.SIZE, batch=2)
    assert_same_rows(trtx.load(engine).infer({"images": IMAGES.numpy()})["boxes"], expected)
    manifest = trtx.build(tmp_path / "best.pt", target="sm_89", opt_level=0).manifest
    assert (manifest.labels, manifest.preprocess.resize) == (tuple("abcde"), "stretch")
    assert manifest.postprocess.iou == 1
    with pytest.raises(TrtxError, match="GELU, which upstream's RTDETRDecoder does not"):
        import_checkpoint(tmp_path / "changed.pt", tmp_path / "out")


def test_ultralytics_decoder_and_encoder_each_become_token_kernels(upstream, tmp_path):
    upstream(detrs.save_ultralytics, tmp_path)
    graph = token_graphs.optimised(import_checkpoint(tmp_path / "best.pt", tmp_path / "out")).pruned()
    (tmp_path / "kernels").mkdir()
    encoder, decoder = token_graphs.check(running.Emulated(tmp_path / "kernels"), graph, graphs.ORIN, batch=1)
    assert [len(x.shape) for x in (*encoder.program.region.inputs, *encoder.program.region.outputs)] == [4, 4]
    assert {len(x.shape) for x in decoder.program.region.inputs} == {4}
    assert graph["boxes"] in decoder.program.region.outputs
