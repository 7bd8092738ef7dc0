"""The parser, on text written here in the shapes that TensorRT's engine inspector uses."""

import json

import pytest

from trtx.analysis.inspect.timing import UNATTRIBUTED, by_block
from trtx.errors import TrtxError
from trtx.nvidia.engines.optimised import describe, parse, timed

BLOCKS = {
    "0": "0",
    "m.1.conv": "m.1",
    "m.1.bn": "m.1",
    "m.1.act#activation": "m.1",
    "m.1.act": "m.1",
    "m.10.conv": "m.10",
    "m.10/cat": "m.10",
    "copy": "copy",
}


@pytest.mark.parametrize(
    ("name", "fuses", "blocks"),
    [
        ("m.10.conv", "m.10.conv", "m.10"),
        ("m.1.conv + m.1.bn", "m.1.conv m.1.bn", "m.1"),
        ("m.1.bn + PWN(PWN(m.1.act#activation), m.1.act)", "m.1.bn m.1.act#activation m.1.act", "m.1"),
        ("m.10.conv || m.1.conv + m.1.bn", "m.1.conv m.1.bn m.10.conv", "m.1 m.10"),
        ("Reformatting CopyNode for Input Tensor 0 to m.1.conv + m.1.bn", "", "m.1"),
        ("Reformatting CopyNode for Output Tensor 0 to 0", "", "0"),
        ("m.1.act:0 copy", "", "m.1"),
        ("reshape_before_m.1.conv", "", "m.1"),
        ("m.1.conv + (Unnamed Layer* 0) [Shuffle]", "m.1.conv", "m.1"),
        ("m.1.conv [profile 0]", "m.1.conv", "m.1"),
        ("{ForeignNode[m.1.conv...m.10/cat]}", "m.1.conv m.10/cat", "m.1 m.10"),
        ("m.1.conv+m.1.bn_myl0_3", "m.1.conv m.1.bn", "m.1"),
        ("__myl_MulAddSilu_myl0_0", "", ""),
        ("m_1_conv_myl0_2", "", ""),
    ],
)
def test_names_lead_back_to_the_given_layers(name, fuses, blocks):
    found = describe({"Name": name}, BLOCKS)
    assert (found.fuses, found.blocks) == (tuple(fuses.split()), tuple(blocks.split()))


@pytest.mark.parametrize(
    ("reads", "writes", "precision"),
    [
        ("Row major linear FP32", "Channel major FP16 format where channel % 8 == 0", "fp32>fp16"),
        ("Thirty-two wide channel vectorized row major Int8 format.", "Int8", "int8"),
        ("Half", "Float", "fp16>fp32"),
        ("BFloat16", "N/A due to dynamic shapes", "bf16"),
        ("Unknown format", "Unknown format", ""),
    ],
)
def test_precision_is_read_from_the_tensors(reads, writes, precision):
    entry = {"Inputs": [{"Format/Datatype": reads}] * 2, "Outputs": [{"Format/Datatype": writes}]}
    assert describe(entry, BLOCKS).precision == precision


@pytest.mark.parametrize(
    ("kernel", "precision"),
    [
        ("sm80_xmma_fprop_implicit_gemm_f32f32_f32f32_f32_nchwkcrs_nchw_tilesize32x32x8", "fp32"),
        ("sm80_xmma_fprop_implicit_gemm_indexed_wo_smem_f16f16_f16f16_f16_nhwckrsc_nhwc", "fp16"),
        ("sm80_xmma_fprop_implicit_gemm_interleaved_i8f16_i8i32_f32_nchw_vect_c_32kcrs", "int8>fp16"),
        ("sm50_xmma_pooling_coalescedC_NHWC_kMAX_2_False", ""),
    ],
)
def test_with_dynamic_shapes_it_is_read_from_the_kernels_name(kernel, precision):
    silent = [{"Format/Datatype": "N/A due to dynamic shapes"}]
    assert (
        describe({"Inputs": silent, "Outputs": silent, "TacticName": kernel}, BLOCKS).precision == precision
    )


def test_bare_names_and_metadata_are_read():
    text = '{"Layers": ["m.1.conv", {"Name": "__myl_Mul_myl0_1", "Metadata": "m.1.bn\x1fm.1.act"}]}'
    assert [layer.fuses for layer in parse(text, BLOCKS)] == [("m.1.conv",), ("m.1.bn", "m.1.act")]
    with pytest.raises(TrtxError, match="cannot be read"):
        parse("", BLOCKS)


def test_every_time_is_a_median_and_is_counted_once():
    names = ["__myl_Mul", "m.1.act:0 copy", "m.1.act:0 copy", "m.1.conv || m.10.conv", "0"]
    layers = parse(json.dumps({"Layers": names}), BLOCKS)
    run = list(zip([*names[:4], "{ForeignNode[m.1.bn...m.10/cat]}"], [1, 2, 4, 8, 16], strict=True))
    layers = timed(layers, [run, [(name, 1000) for name, _ in run], run], BLOCKS)
    assert [layer.milliseconds for layer in layers] == [1, 2, 4, 8, None, 16]
    assert [(row.name, row.layers, row.milliseconds) for row in by_block(layers, ["0", "m.1", "m.10"])] == [
        ("m.1", 2, 6),
        ("m.1 + m.10", 1, 8),
        ("m.1 ... m.10", 1, 16),
        (UNATTRIBUTED, 1, 1),
    ]
