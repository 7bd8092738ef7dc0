"""A tiny U-Net, Real-ESRGAN and CRNN in FP16, from pictures to results, against the FP32 reference.

On the CPU, FP16 is simulated.
"""

import numpy as np
import pytest

import trtx
from tests.primitives import assert_close
from tests.tasks import tiny
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise

SEEDS = (0, 6, 10)  # of pictures in which no step of the CRNN is near a tie
UNET = (
    "skip: CBR(x * 8 - 4, c=8, k=3)",
    "down: CBR(maxpool(k=2), c=16, k=3)",
    "up: Deconv(c=8, k=2, s=2)",
    "both: CBR(cat(skip, up), c=8, k=3)",
    "y: Conv(standardize(axes=[2, 3]), c=4)",
)
# A dense connection as in RRDBNet, and then the end of the compact network.
REAL_ESRGAN = (
    "first: Conv(x, c=8, k=3)",
    "grown: leaky_relu(Conv(c=8, k=3), slope=0.2)",
    "dense: Conv(cat(first, grown), c=8, k=3) * 0.2 + first",
    "act: PReLU()",
    "last: pixel_shuffle(Conv(c=12, k=3))",
    "y: last * 0.2 + upsample(x)",
)
CRNN = (
    "cnn: relu(Conv(x * 8 - 4, c=16, k=[32, 8], s=8, p=0))",
    "rnn: LSTM(permute(squeeze(axis=2), to=[0, 2, 1]), c=8, bidirectional=true)",
    "y: Linear(rnn * 10, c=4, bias=false)",
)


def pairs(task, lines, backend, size):
    """Each of three pictures' results in FP16, beside the reference's."""
    built, pictures = tiny.model(task, lines, precision="fp16"), [tiny.picture(size, n) for n in SEEDS]
    half = trtx.load(make_engine(built, optimise(built, backend), backend))
    exact = trtx.load(tiny.engine(task, lines=lines))
    inputs = np.random.default_rng(0).random((2, 3, *tiny.SIZE), np.float32)
    assert_close(half.infer(inputs)["y"], exact.infer(inputs)["y"], 2e-2)
    return list(zip(half.batch(pictures), exact.batch(pictures), strict=True))


def test_a_u_net_finds_the_same_classes(backend):
    for actual, expected in pairs("semantic", UNET, backend, (45, 70)):
        assert len(np.unique(expected.classes)) == 4
        assert (actual.classes == expected.classes).mean() > 0.98


def test_real_esrgan_gives_the_same_image(backend):
    for actual, expected in pairs("restore", REAL_ESRGAN, backend, tiny.SIZE):
        assert expected.image.shape == (64, 96, 3)
        assert expected.image.std() > 30
        np.testing.assert_allclose(actual.image.astype(int), expected.image, rtol=0, atol=2)


def test_a_crnn_reads_the_same_text(backend):
    actual, expected = zip(*pairs("text", CRNN, backend, tiny.SIZE), strict=True)
    assert len({each.text for each in expected}) == 3
    assert [each.text for each in actual] == [each.text for each in expected]
    assert [each.score for each in actual] == pytest.approx([each.score for each in expected], abs=0.02)
