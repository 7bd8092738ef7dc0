import json
from dataclasses import asdict

import pytest

from tests.engines import real_engine
from tests.primitives import written
from trtx.analysis import inspect
from trtx.analysis.inspect.timing import UNATTRIBUTED
from trtx.compiler.building import make_engine
from trtx.compiler.optimising import optimise
from trtx.formats.manifest import read_engine

pytestmark = pytest.mark.gpu


def show(report):
    for layer in report.optimised:
        print(json.dumps(asdict(layer)))
    for row in report.profile.blocks:
        print(f"{row.name:24} {row.layers:3} layers {row.milliseconds:8.4f} ms")
    print(f"{report.profile.milliseconds:.4f} ms on {report.profile.device}")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_small_engine_shows_its_fusions_and_times(tensorrt, precision):
    lines = "a: CBR(c=32, k=3)", "b: maxpool(k=2)", "c as y: CBR(c=32, k=3)"
    built = written([32, 32, 32], *lines, precision=precision, batch="1:2:4")
    engine = make_engine(built, optimise(built, tensorrt), tensorrt)
    report = inspect.of_engine(engine, profile=True, batch=3)
    show(report)
    assert report.profile.shapes == {"x": (3, 32, 32, 32)}
    assert report.profile.milliseconds > 0
    assert all(layer.milliseconds is None for layer in inspect.of_engine(engine).optimised)
    precisions = {layer.precision for layer in report.optimised}
    assert precision in " ".join(precisions)
    assert precision == "fp16" or "fp16" not in " ".join(precisions)
    if not tensorrt.version.strongly_typed:  # the others compile it whole, to kernels with opaque names
        assert any({"a.conv", "a.bn"} <= set(layer.fuses) for layer in report.optimised)
        assert {"a", "b", "c"} <= {block for row in report.profile.blocks for block in row.blocks}


def test_real_yolov5n_is_timed_by_block(tensorrt, data, tmp_path):
    report = inspect.of_engine(read_engine(real_engine(data, tmp_path, "yolov5n")), profile=True)
    show(report)
    profile = report.profile
    assert profile.milliseconds == pytest.approx(sum(layer.milliseconds or 0 for layer in report.optimised))
    assert any(layer.precision == "fp16" for layer in report.optimised)
    if not tensorrt.version.strongly_typed:
        given = report.manifest.layers
        assert len(report.optimised) < len(given)
        convolutions = {layer.name for layer in given if layer.kind == "convolution_nd"}
        assert convolutions <= {name for layer in report.optimised for name in layer.fuses}
        unattributed = sum(row.milliseconds for row in profile.blocks if row.name == UNATTRIBUTED)
        assert unattributed < 0.1 * profile.milliseconds
