import numpy as np
import pytest

from tests.compiler.onnx.models import classifier, evaluate, for_rtx, model, noise, prepared
from trtx import TrtxError

TIED = {
    "flatten": classifier(),
    "every size written": classifier(target="1,32"),
    "already free": classifier(target="-1,32"),
    "exported at two": classifier("2,3,4,4", "2,32"),
    "one constant, two uses": model(
        """(float[1,2,3] images) => (float[1,6] y) <int64[2] flat = {1,6}> {
            a = Reshape<allowzero=1>(images, flat)
            b = Reshape(table, flat)
            y = Add(a, b)
        }""",
        {"table": (2, 3)},
    ),
    "batch merged with heads": model(
        """(float[1,4,3] images) => (float[1,12] y) <int64[3] apart = {2,2,3}, int64[2] flat = {1,12}> {
            heads = Reshape(images, apart)
            mixed = Softmax<axis=2>(heads)
            y = Reshape(mixed, flat)
        }"""
    ),
    "batch moved inwards": model(
        """(float[1,4,6] images) => (float[1,4,2,3] y) <int64[4] apart = {4,1,2,3}> {
            tokens = Transpose<perm=[1,0,2]>(images)
            heads = Reshape(tokens, apart)
            y = Transpose<perm=[1,0,2,3]>(heads)
        }"""
    ),
    "resize and class token": model(
        """(float[1,2,2,2] images) => (float[1,3,16] y)
        <int64[4] sizes = {1,2,4,4}, int64[3] flat = {1,2,16}> {
            larger = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(
                images, , , sizes)
            tokens = Reshape(larger, flat)
            y = Concat<axis=1>(token, tokens)
        }""",
        {"token": (1, 1, 16)},
    ),
    "after arithmetic on shapes": model(
        """(float[1,4,3] images) => (float[1,6] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}> {
            sizes = Shape(images)
            channels = Gather(sizes, one)
            half = Div(channels, two)
            first = Slice(images, zero, half, one)
            flat = Constant<value = int64[2] {1,6}>()
            y = Reshape(first, flat)
        }"""
    ),
}

TWO = model(
    """(float[N,3] a, float[N,3] b, float[K] shift) => (float[N,3] total, int64[N,1] best) {
        both = Add(a, b)
        total = Add(both, shift)
        best = ArgMax<axis=1>(total)
    }"""
)
OPEN = model("(float[N,3,H,W] images) => (float[N,2,H,W] y) { y = Conv(images, w) }", {"w": (2, 3, 1, 1)})


@pytest.mark.parametrize("name", TIED)
def test_a_static_batch_is_freed_and_images_do_not_mix(name, runner):
    exported, *rest = (size.dim_value for size in TIED[name].graph.input[0].type.tensor_type.shape.dim)
    run, images = runner(TIED[name], batch="1:2:4"), noise(4, *rest)
    apart = [evaluate(TIED[name], {"images": part}) for part in np.split(images, 4 // exported)]
    for count in (1, 3, 4):
        for output, values in run({"images": images[:count]}).items():
            np.testing.assert_allclose(values, np.concatenate([x[output] for x in apart])[:count], atol=1e-4)


@pytest.mark.parametrize("name", TIED)
def test_rtx_builds_it_with_a_dynamic_batch(name, rtx):
    manifest = for_rtx(TIED[name], batch="1:2:4").manifest
    assert (manifest.inputs[0].shape[0], manifest.outputs[0].shape[0], manifest.max_batch) == (-1, -1, 4)


@pytest.mark.parametrize(
    ("source", "settings", "shape", "result"),
    [
        (TIED["exported at two"], {}, (2, 3, 4, 4), (2, 5)),
        (TIED["exported at two"], {"batch": 1}, (1, 3, 4, 4), (1, 5)),
        (classifier(), {"input_shapes": {"images": "3x3x2x8"}}, (3, 3, 2, 8), (3, 5)),
        (OPEN, {"size": "4x6"}, (1, 3, 4, 6), (1, 2, 4, 6)),
        (OPEN, {"profiles": [{"size": "4x6"}, {"size": "4x8", "batch": 2}]}, (-1, 3, 4, -1), (-1, 2, 4, -1)),
    ],
)
def test_the_settings_override_the_inputs_shape(source, settings, shape, result, rtx):
    manifest = for_rtx(source, **settings).manifest
    assert (manifest.inputs[0].shape, manifest.outputs[0].shape) == (shape, result)


def test_one_engine_takes_a_range_of_sizes(runner):
    run = runner(OPEN, size="2:4x6:8", batch="1:1:2")
    for inputs in ({"images": noise(1, 3, 2, 8)}, {"images": noise(2, 3, 7, 3)}):
        np.testing.assert_allclose(run(inputs)["y"], evaluate(OPEN, inputs)["y"], atol=1e-4)


def test_several_inputs_and_an_integer_output(runner):
    inputs = {"a": noise(4, 3), "b": noise(3, 4).T.copy(), "shift": noise(3)}
    found, expected = runner(TWO, batch="1:2:4", input_shapes={"shift": 3})(inputs), evaluate(TWO, inputs)
    assert list(found) == ["total", "best"]
    for name, values in found.items():
        assert values.dtype == np.float32
        np.testing.assert_allclose(values, expected[name], atol=1e-4)


def by_image(kind, table, indices):
    """Adds to each image the row of a table that has its number in the batch."""
    return model(
        f"""(float[1,4] x) => (float[1,4] y) <int64 zero = {{0}}, int64 one = {{1}}, int64[1] axis = {{1}}> {{
            shape = Shape(x)
            count = Gather(shape, zero)
            numbers = Range(zero, count, one)
            column = Unsqueeze(numbers, axis)
            rows = {kind}({table}, {indices})
            y = Add(x, rows)
        }}""",
        {"mask": (1, 4)},
    )


def test_what_follows_the_batch_may_be_indexed_by_image(runner):
    x = noise(3, 4)
    np.testing.assert_allclose(
        runner(by_image("Gather", "x", "numbers"), batch="1:3:3")({"x": x})["y"], 2 * x
    )


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (OPEN, {}, r"images is \[N,3,H,W\].*\n.*--size"),
        (TWO, {}, r"shift is \[K\].*\n.*--shape shift="),
        (TWO, {"size": 4}, "no height and width"),
        (TWO, {"input_shapes": {"shfit": 3}}, "did you mean shift"),
        (TWO, {"input_shapes": {"": 3}}, "several inputs"),
        (OPEN, {"input_shapes": {"images": "3x4x4"}}, "as in 1x3x1x1"),
        (OPEN, {"input_shapes": {"images": "1x3x0x4"}}, "cannot be 1x3x0x4"),
        (TWO, {"input_shapes": {"shift": "3:2:4"}}, "must not fall"),
        (OPEN, {"input_shapes": {"images": "1x3x4x4"}, "batch": 2}, "given twice"),
        (OPEN, {"size": 16384, "batch": 4096}, "past the limit"),
        (classifier(opset=10), {"batch": 2}, "opset 10"),
        (
            model("(float[1,4] x) => (float[1,1] y) { y = ReduceSum(x) }"),
            {"batch": 2},
            "y does not follow the batch",
        ),
        (
            model(
                """(float[1,4,6] x) => (float[4,6] y) <int64[2] flat = {4,6}> {
                    tokens = Transpose<perm=[1,0,2]>(x)
                    y = Reshape(tokens, flat)
                }"""
            ),
            {"batch": 2},
            "Reshape_1.* is tied to a batch of 1\n.*dynamic batch",
        ),
        (by_image("Gather", "mask", "numbers"), {"batch": 2}, "Gather_4.* is tied to a batch of 1"),
        (by_image("GatherND", "mask", "column"), {"batch": 2}, "GatherND_4.* is tied to a batch of 1"),
    ],
)
def test_shapes_that_cannot_be_had_are_refused(source, settings, message):
    with pytest.raises(TrtxError, match=message):
        prepared(source, **settings)


def test_a_size_that_is_built_in_is_refused(rtx):
    with pytest.raises(TrtxError, match=r"(?s)cannot parse Reshape_1.*sizes built in"):
        for_rtx(classifier(target="1,32"), size=6)
