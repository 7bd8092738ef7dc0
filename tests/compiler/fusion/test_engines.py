"""Fused kernels inside TensorRT engines."""

import numpy as np
import pytest

import trtx
from tests import models
from trtx import cli, reference
from trtx.compiler import config, model
from trtx.compiler.fusion import packing
from trtx.nvidia import plugins

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("tensorrt")]

NETDEF = """\
netdef: 1
use: [blocks/yolo]
inputs:
  images: [3, 64, 96]
layers:
  stem: CBR(images, c=16, k=6, s=2, p=2)
  first: C3(c=16)
  down: CBR(c=32, k=3, s=2)
  alone: CBR(c=32, k=3, g=32)
  second: C2f(c=32)
  head: AnchorHead([first, second], classes=3, anchors=2)
outputs: [head]
"""
ALWAYS = "opt_level: 0\ntuning: {fuse: always}\n"


def assert_equals_the_reference(engine, path, shape):
    images = np.random.default_rng(0).random(shape, np.float32)
    expected = reference.run(model.bound(config.load(path)).graph, {"images": images})["head"]
    found = trtx.load(engine).infer({"images": images})["head"]
    np.testing.assert_allclose(found[..., :4], expected[..., :4], atol=0.5)
    np.testing.assert_allclose(found[..., 4], expected[..., 4], atol=0.02)


def test_an_engine_follows_its_batch_height_and_width(tmp_path, capsys):
    path = models.write(tmp_path, "net", NETDEF, ALWAYS + "batch: 1:8:8\nsize: 32:64x96:128\n")
    engine = trtx.build(path, tmp_path / "net.engine")
    assert [plugin.name for plugin in engine.manifest.plugins] == ["FusedBlock_TRT"]
    for shape in [(1, 3, 64, 96), (8, 3, 32, 36), (3, 3, 128, 44)]:
        assert_equals_the_reference(engine.path, path, shape)
    assert list(plugins.libraries(engine)) == ["libFusedBlock_TRT.so"]
    assert cli.main(["inspect", str(engine.path)]) == 0
    assert all(kernel.name in capsys.readouterr().out for kernel in engine.manifest.fusion.kernels[:1])


@pytest.mark.parametrize("line", ["tuning: {fuse: off}", "decode: layers"])
def test_it_can_be_left_out(tmp_path, line):
    engine = trtx.build(models.write(tmp_path, "net", NETDEF, f"opt_level: 0\n{line}"))
    assert engine.manifest.fusion is None
    assert [plugin.name for plugin in engine.manifest.plugins] == ["YoloLayer_TRT"] * ("fuse" in line)


def test_a_timed_choice_is_never_slower_and_is_reused(tmp_path):
    path = models.write(tmp_path, "net", models.DETECTOR, "opt_level: 1\n")
    first, second = trtx.build(path), trtx.build(path)
    fusion = first.manifest.fusion
    assert fusion.milliseconds <= fusion.unfused_milliseconds
    assert second.manifest.fusion == fusion
    assert_equals_the_reference(second, path, (1, 3, 64, 96))


def test_an_int8_engine_fuses_its_fp16_blocks(tmp_path, data):
    more = f"{ALWAYS}precision: int8\nkeep_fp16: [stem, first]\ncalibration: {data}/images/calibration\n"
    engine = trtx.build(models.write(tmp_path, "net", NETDEF, more))
    assert {"stem", "first"} <= {
        block for kernel in engine.manifest.fusion.kernels for block in kernel.blocks
    }
    assert any(layer.kind == "quantize" for layer in engine.manifest.layers)


def test_an_int8_engine_takes_fused_blocks_where_they_are_quicker(tmp_path, data):
    more = f"opt_level: 1\nprecision: int8\ncalibration: {data}/images/calibration\n"
    path = models.write(tmp_path, "net", models.DETECTOR, more)
    engine = trtx.build(path)
    fusion = engine.manifest.fusion
    assert fusion.milliseconds <= fusion.unfused_milliseconds
    assert not any(
        x.block in fusion.fp16_blocks and x.kind == "convolution_nd" for x in engine.manifest.layers
    )
    assert trtx.build(path).manifest.fusion == fusion


def test_the_probe_reads_inner_layers_and_blames_a_wrong_kernel_on_its_block(tmp_path, monkeypatch):
    path = models.write(tmp_path, "net", NETDEF, ALWAYS)
    assert trtx.compare(path, "noise:1", layers=["first.cv3.bn", "second"]).fault is None
    pack = packing.pack

    def wrong(stage, n, values):
        if stage.nodes[0].name == "down.conv":
            values = {**values, "down.conv.weight": -values["down.conv.weight"]}
        return pack(stage, n, values)

    monkeypatch.setattr(packing, "pack", wrong)
    report = trtx.compare(path, "noise:1")
    assert report.fault[1].node.block == "down"
    assert any("fused kernel" in note and "down" in note for note in report.notes)
