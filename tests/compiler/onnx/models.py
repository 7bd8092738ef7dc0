"""Small ONNX models, in ONNX's own text form, and the two ways to run what trtx makes of them."""

import numpy as np
import pytest

import trtx
from trtx.compiler import config

onnx = pytest.importorskip("onnx")


def model(text, weights=None, opset=17, **facts):
    """`weights` gives the shape of each; their values are seeded."""
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}, "custom" : 1]> g {text}')
    random = np.random.default_rng(0)
    for name, shape in (weights or {}).items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal(shape, "f"), name))
    onnx.helper.set_model_props(proto, {key: repr(value) for key, value in facts.items()})
    return proto


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def evaluate(proto, inputs):
    from onnx.reference import ReferenceEvaluator

    names = [output.name for output in proto.graph.output]
    return dict(zip(names, ReferenceEvaluator(proto).run(None, inputs), strict=True))


def prepared(source, **settings):
    from trtx.compiler.onnx.engine import prepare

    return prepare(config.load(as_source(source), settings))


def as_source(source):
    return source.SerializeToString() if isinstance(source, onnx.ModelProto) else source


def in_onnx(source, **settings):
    """A function of the inputs: the edited model, in ONNX's reference evaluator."""
    edited = prepared(source, **settings)[0]
    onnx.load_external_data_for_model(edited.proto, str(edited.path.parent))
    return lambda inputs: evaluate(edited.proto, inputs)


def in_tensorrt(source, **settings):
    engine = trtx.build(
        as_source(source), backend="tensorrt", opt_level=0, **{"precision": "fp32"} | settings
    )
    return trtx.load(engine).infer


def for_rtx(source, output=None, **settings):
    return trtx.build(as_source(source), output, target="sm_89", opt_level=0, **settings)


def classifier(shape="1,3,4,4", target="1,-1", opset=17):
    return model(
        f"""(float[{shape}] images) => (float[1,5] logits) <int64[2] flat = {{{target}}}> {{
            features = Conv(images, w)
            rows = Reshape(features, flat)
            logits = MatMul(rows, fc)
        }}""",
        {"w": (2, 3, 1, 1), "fc": (32, 5)},
        opset,
    )


def detector(head, width, sides="8,8", **facts):
    """Ends as upstream's exports do, with 64 candidates at 8x8, whose sides are never negative."""
    last = "Transpose<perm=[0,2,1]>(rows)" if head == "yolov5" else "Identity(rows)"
    return model(
        f"""(float[1,3,{sides}] images) => (float[?,?,?] output0) <int64[3] flat = {{1,{width},-1}}> {{
            maps = Conv(images, w)
            squashed = Sigmoid(maps)
            rows = Reshape(squashed, flat)
            output0 = {last}
        }}""",
        {"w": (width, 3, 1, 1)},
        **facts,
    )
