import numpy as np
import pytest

import trtx
from tests.compiler.onnx.models import for_rtx, model, noise, onnx, prepared
from trtx import TrtxError

PAIRS = """
import trtx

@trtx.plugin("TRTX_KERNEL {}", shape=lambda x: (*x[:-1], x[-1] // 2))
def pairs(x):
    return x[..., ::2] + x[..., 1::2]
"""


def calling(call):
    return model(
        f"""(float[1,2,4] x) => (float[1,?] y) <int64[2] flat = {{1,-1}}> {{
            changed = custom.{call}
            y = Reshape(changed, flat)
        }}"""
    )


def fields(source, **settings):
    edited = prepared(source, **settings)[0]
    return {x.name: onnx.helper.get_attribute_value(x) for x in edited.graph.node[0].attribute}


def test_attributes_take_their_fields_types_and_defaults():
    found = fields(calling("customScalar<scalar=3>(x)"))
    assert (found["scalar"], found["scale"]) == ([3.0], [1.0])
    assert isinstance(found["scalar"][0], float)


def test_a_plugin_of_ones_own_is_told_its_shape_and_the_batch_passes_through_it(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(PAIRS)
    monkeypatch.setenv("TRTX_TRUST", "1")
    settings = {"onnx_plugins": str(tmp_path / "mine.py"), "batch": "1:2:4"}
    assert "trtx_shape" in fields(calling("pairs(x)"), **settings)
    assert prepared(calling("pairs(x)"), **settings)[0].graph.node[-1].input[1].startswith("/batch/")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("customScalar<scael=3.0>(x)", "no field scael\n.*scale"),
        ('customScalar<scale="big">(x)', "it must be a finite number"),
        ("customScalar(x, x)", "it takes x"),
        ("Equal(x, x)", "take it for ONNX's own"),
    ],
)
def test_a_wrong_call_is_refused(call, message):
    with pytest.raises(TrtxError, match=message):
        prepared(calling(call))


def test_rtx_says_that_it_has_no_plugins(rtx):
    with pytest.raises(TrtxError, match="has no plugins, and this needs customScalar"):
        for_rtx(calling("customScalar(x)"))


@pytest.mark.gpu
def test_a_custom_operator_runs_as_the_plugin_of_its_name(tensorrt, tmp_path):
    if not tensorrt.version.plugins:
        pytest.skip(f"{tensorrt.version} has no plugins")
    source, x = calling("customScalar<scalar=3, scale=0.5>(x)").SerializeToString(), noise(3, 2, 4)
    engine = trtx.build(source, tmp_path / "custom.engine", batch="1:2:4", precision="fp32", opt_level=0)
    assert [plugin.name for plugin in engine.manifest.plugins] == ["customScalar"]
    np.testing.assert_allclose(trtx.load(engine.path).infer(x)["y"], (x.reshape(3, 8) + 3) / 2, atol=1e-5)
