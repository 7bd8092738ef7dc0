"""Plugin files: their mistakes, their versions, their shapes for the host code, and their kernels."""

import ctypes
import itertools
import math
import re
import shutil
import subprocess
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from trtx import TrtxError
from trtx.analysis import plugin_tests
from trtx.formats import manifest
from trtx.graph import BATCH, dims
from trtx.nvidia import plugins
from trtx.nvidia.plugins import Format, records
from trtx.nvidia.plugins.definition import POSITIONS
from trtx.nvidia.plugins.launch import Launcher, Operand
from trtx.nvidia.plugins.spec import LayerSpec

EMPTY = "TRTX_KERNEL {}"
H, W = dims.symbol("height"), dims.symbol("width")
ON_THE_HOST = """
#define __host__
#define __device__
#define __global__
#define __grid_constant__
struct {{ int x; }} blockIdx, blockDim, threadIdx;
{source}
extern "C" void run(const Call* call, int blocks, int threads) {{
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) trtx_kernel(*call);
}}
"""


def only(name):
    (plugin,) = plugins.load(name).values()
    return plugin


@pytest.mark.parametrize("name", [*plugins.shipped(), "subsample.py", "polynomial.py"])
def test_kernels_equal_their_references_when_compiled_for_the_cpu(name, folder):
    """One thread after another, in FP32, given the struct that the Python plugin packs."""
    if not shutil.which("g++"):
        pytest.skip("g++ is not installed")
    plugin = only(name)
    source = ON_THE_HOST.format(source=re.sub(r"asm\(.*", "", plugin.definition.device_source))
    subprocess.run(
        ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", "host.so"], input=source.encode(), check=True
    )
    run = ctypes.CDLL(str(folder / "host.so")).run
    host = SimpleNamespace(
        kernel=lambda *_: None,
        launch=lambda _, grid, n, call, *__: run(call, grid[0], n),
        outside_capture=nullcontext,
    )
    random, shapes = np.random.default_rng(0), [(2, 3, 19, 23)] * len(plugin.inputs)
    inputs = [random.integers(-4, 5, shape).astype(np.float32) / 4 for shape in shapes]
    operands = [Operand(x.ctypes.data, x.shape) for x in inputs]
    for settings, given in [
        (plugin.defaults, False),
        *((s, True) for s in plugin_tests.field_values(plugin)),
    ]:
        shape = plugin.shape(shapes, settings)
        fields = plugin.fields(shapes, settings, Format.FLOAT) if given else {}
        memory = np.full(math.prod(shape) + 256, 99, np.float32)
        launch = Launcher(host, plugin.definition, LayerSpec.from_fields(fields), fields)
        launch(operands, [Operand(memory.ctypes.data, shape)], None)
        expected = plugin.compute(inputs, settings, shape)
        assert np.ptp(expected) > 0
        np.testing.assert_allclose(memory[:-256].reshape(shape), expected, atol=1e-5)
        assert (memory[-256:] == 99).all()


def test_fields_take_their_types_from_annotations_or_defaults():
    @trtx.plugin(EMPTY)
    def mine(x, *, a: float = 1, b=2, c=True, d=(1, 2.5), e=(1, 2), f: "tuple[float, float]" = (1, 2)):
        return x

    assert [field.declaration for field in mine.definition.fields] == [
        "float a = {1.0};",
        "int b = {2};",
        "int c = {1};",
        "float d[2] = {1.0, 2.5};",
        "int e[2] = {1, 2};",
        "float f[2] = {1.0, 2.0};",
    ]
    assert mine.attributes([(-1, 3)], {"a": 3, "e": [4, 5.0]}) == {
        "a": [3.0], "b": [2], "c": [1], "d": [1.0, 2.5], "e": [4, 5], "f": [1.0, 2.0], "trtx_format": [0],
    }  # fmt: skip


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@trtx.plugin\ndef f(x): return x", "mine.py:[23]: a plugin needs the CUDA source"),
        ("@trtx.plugin(K)\ndef f(x, scale=1.0): return x", r"then `\*`"),
        ("@trtx.plugin(K)\ndef f(x, *, scale): return x", "with their defaults"),
        ("@trtx.plugin(K)\ndef f(*xs): return x", "1 to 16 tensors"),
        ("@trtx.plugin(K)\ndef f(x, *, mode='a'): return x", "the default of mode is 'a'"),
        ("@trtx.plugin(K)\ndef f(x, *, top=float('inf')): return x", "a finite number"),
        ("@trtx.plugin(K)\ndef f(x, *, table=(0.0,) * 513): return x", "limit of 512"),
        ("@trtx.plugin(K)\ndef f(x, *, trtx_shape=1): return x", "cannot name"),
        ("f = trtx.plugin(K)(lambda x: x)", "cannot name"),
        ("def f(:", "mine.py:2: SyntaxError"),
        ("import no_such_package", "mine.py:2: ModuleNotFoundError"),
        ("def f(x): return x", "defines no plugin"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, message, folder):
    (folder / "mine.py").write_text(f"import trtx; K = {EMPTY!r}\n{text}\n")
    with pytest.raises(TrtxError, match=message):
        plugins.load("mine.py")


def test_a_file_saved_on_windows_is_the_same_plugin(folder):
    text = (folder / "subsample.py").read_text()
    (folder / "WINDOWS.PY").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert only("WINDOWS.PY").definition == only("subsample.py").definition


def test_an_edit_to_the_kernel_or_its_fields_is_another_version(folder):
    path, versions = folder / "subsample.py", []
    text = path.read_text()
    edits = [("", ""), ("* gain", "* gain + 0"), ("x[offset] *", "x[offset] /"), ("gain=1.0", "gain=2.0")]
    for old, new in edits:
        path.write_text(text.replace(old, new))
        versions.append(only(path).definition.version)
    assert versions[0] == versions[1]
    assert len(set(versions)) == 3


@pytest.mark.parametrize("name", ["subsample.py", "polynomial.py", "Equal"])
def test_the_manifest_holds_the_whole_plugin(name, folder):
    definition = only(name).definition
    written = plugins.record(definition, "cpp").model_dump_json()
    found = records.recorded(manifest.PluginInfo.model_validate_json(written), None)
    assert found.library_source == definition.library_source
    with pytest.raises(TrtxError, match="changed in the manifest"):
        records.recorded(manifest.PluginInfo.model_validate_json(written.replace("i >=", "i >")), None)


def followed(program, inputs):
    """The shape that the host code works out."""
    numbers = iter(program.tolist())

    def factor():
        excess, position = divmod(next(numbers), POSITIONS)
        return inputs[position // 8][position % 8] // (excess + 1)

    def term():
        return next(numbers) * math.prod([factor() for _ in range(next(numbers))])

    return tuple(sum([term() for _ in range(next(numbers))]) for _ in range(next(numbers)))


def doubled(a, b):
    assert a[1] == 2 * b[1]
    return b


@pytest.mark.parametrize(
    ("rule", "shapes"),
    [
        (lambda a, b: (a[0], a[1] * b[1] + 3), [(BATCH, 2 * H), (BATCH, W)]),
        (lambda a, b: (a[0], a[1] // 2, (b[1] + 2) // 4), [(BATCH, 32 * H), (BATCH, 8 * W - 3)]),
        (lambda a, b: (a[0], a[1] // 3 - 1), [(BATCH, 6 * H * W + 3 * H + 7), (4,)]),
        (doubled, [(BATCH, 8 * H), (BATCH, 4 * H)]),
    ],
)
def test_a_shape_rule_is_written_in_terms_of_the_inputs(rule, shapes):
    @trtx.plugin(EMPTY, shape=rule)
    def mine(a, b):
        return a

    program = mine.fields(shapes, {}, Format.FLOAT)["trtx_shape"]
    for sizes in itertools.product((1, 2, 5), repeat=3):
        symbols = dict(zip(("batch", "height", "width"), sizes, strict=True))
        actual = [dims.evaluate(shape, symbols) for shape in shapes]
        assert followed(program, actual) == rule(*actual)
