"""The calls that `layout: end2end` makes on a TensorRT that has plugins."""

import pytest

from tests import models
from tests.compiler.end2end.cases import OPTIONS
from tests.compiler.fusion.test_engines import NETDEF
from trtx.compiler import config, model
from trtx.compiler.backend import Backend
from trtx.compiler.end2end.wrapping import Interface
from trtx.compiler.optimising import optimise
from trtx.compiler.tensorrt import lower
from trtx.compiler.tensorrt.recipe import Tensor
from trtx.nvidia.nvinfer import Version
from trtx.nvidia.plugins import Format, LayerSpec


@pytest.mark.parametrize(("number", "conversion"), [("8.6.0", "identity"), ("11.1.0", "cast")])
@pytest.mark.parametrize(
    ("precision", "pixels", "layout", "shape"),
    [
        ("fp16", Format.HALF, Format.HALF_CHANNELS_LAST, [2, 12, 32, 48]),
        ("fp32", Format.FLOAT, Format.FLOAT, [2, 3, 64, 96]),
    ],
)
def test_only_a_conversion_reads_the_bytes(number, conversion, precision, pixels, layout, shape, tmp_path):
    options, version = OPTIONS | {"precision": precision, "batch": "1:2:4"}, Version(False, number)
    bound = model.bound(config.load(models.write(tmp_path, "net", NETDEF), options))
    recipe = lower(Interface(bound).wrap(optimise(bound, Backend(version))), version, channels_last=True)
    frames, converted, *rest = recipe.steps
    assert (frames.arguments[1].name, converted.method) == ("UINT8", conversion)
    assert pixels.type in str(converted)
    assert not any(recipe.is_channels_last(node) for node in recipe.graph.inputs)
    letterbox, _, nms = (step for step in rest if step.method == "plugin")
    assert letterbox.arguments[0][0] == nms.arguments[0][0] == Tensor(converted)
    spec = LayerSpec.from_fields(letterbox.arguments[1].fields)
    assert (spec.inputs, spec.outputs[0].format) == ((pixels,), layout)
    assert [size.evaluate([(2, 100, 200, 3)]) for size in spec.outputs[0].shape] == shape
    assert [(x.tensor.step, x.tensor.index) for x in recipe.outputs] == [(nms, n) for n in range(4)]
