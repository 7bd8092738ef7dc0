from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import trtx
from trtx import weights
from trtx.cli import main, samples
from trtx.cli.samples import digits
from trtx.cli.samples.modules import Reduce
from trtx.formats import catalog

module = cache(samples.module)


@pytest.fixture(params=["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "tensorrt":
        request.getfixturevalue("tensorrt")
    return request.param


def predictor_of(name, backend, folder, **settings):
    if module(name).state_dict():
        samples.save_weights(module(name), folder / "sample.wts")
        settings["weights"] = folder / "sample.wts"
    return trtx.load(trtx.build(f"samples/{name}", backend=backend, opt_level=0, **settings))


def assert_equal(made, predictor):
    found = samples.differences(made, predictor, samples.noise(predictor.manifest))
    assert {name: distance for name, (_, distance) in found.items() if not distance <= 1e-4} == {}


def test_every_shipped_sample_has_a_module():
    shipped = {name for name in catalog.shipped("config") if name.startswith("samples/")}
    assert shipped == {f"samples/{name}" for name in samples.MODULES}


@pytest.mark.parametrize("name", samples.MODULES)
def test_it_equals_its_pytorch_module(name, backend, tmp_path):
    assert_equal(module(name), predictor_of(name, backend, tmp_path, batch=2))


@pytest.mark.parametrize(("axes", "keep"), [([1], False), ([1, 3], True), ([-1], True), ([0, 2], False)])
def test_reduce_takes_any_axes(axes, keep, backend, tmp_path):
    assert_equal(Reduce(axes, keep), predictor_of("reduce", backend, tmp_path, batch=2, axes=axes, keep=keep))


def test_lenet_reads_fresh_digits_and_a_typeface_that_it_has_not_seen(backend, tmp_path):
    predictor, random = predictor_of("lenet", backend, tmp_path), np.random.default_rng(9)
    drawn = [Image.fromarray(digits.draw(number % 10, random)) for number in range(200)]
    right = sum(predictor(image).labels[0] == str(number % 10) for number, image in enumerate(drawn))
    assert right >= 180
    for digit in "0123456789":
        image = Image.new("L", (64, 64))
        ImageDraw.Draw(image).text((32, 32), digit, 255, ImageFont.load_default(64), anchor="mm")
        image.save(tmp_path / "digit.pgm")
        assert predictor(tmp_path / "digit.pgm").labels[0] == digit


def test_a_module_that_differs_fails_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(samples.MODULES, "reduce", lambda: Reduce((1, 3)))
    assert main(["sample", "reduce", "-o", str(tmp_path), "--backend", "cpu"]) == 1
    assert "total [1,2] DIFFERS" in capsys.readouterr().out


def test_the_command_overwrites_only_its_own_weights(tmp_path, capsys):
    command = ["sample", "linear", "-o", str(tmp_path), "--backend", "cpu"]
    assert (main(command), main(command)) == (0, 0)
    weights.write(tmp_path / "linear.wts", {"linear.weight": np.arange(5.0)})
    assert main(command) == 2
    assert "no sample wrote" in capsys.readouterr().err
    assert weights.read(tmp_path / "linear.wts").arrays["linear.weight"].tolist() == [0, 1, 2, 3, 4]
