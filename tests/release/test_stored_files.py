"""What users stored with the release opens, and gives the results that it gave then."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import trtx
from tests.release import cases
from tests.release.fixtures import RELEASE, STORED, assert_holds, assert_near_results, assert_same_results
from trtx import weights
from trtx.cli import main


def assert_as_released(engine, name):
    compare = assert_near_results if "precision" in cases.ENGINES[name][1] else assert_same_results
    compare(cases.results(engine), RELEASE["engines"][name])


@pytest.mark.parametrize("name", cases.ENGINES)
def test_a_cpu_engine_gives_its_results(name):
    assert_as_released(f"{name}.engine", name)


@pytest.mark.parametrize("name", cases.ENGINES)
def test_a_manifest_is_read_whole(name):
    manifest = trtx.load(f"{name}.engine").manifest
    assert_holds(manifest.model_dump(mode="json"), json.loads(STORED[f"{name}.engine.json"]))


@pytest.mark.parametrize("name", cases.ENGINES)
def test_a_config_and_its_weights_build_an_engine_with_the_same_results(name):
    model, settings = cases.ENGINES[name]
    assert_as_released(cases.build(model, **settings), name)


@pytest.mark.parametrize("name", cases.MODELS)
def test_a_calibration_file_is_accepted(name):
    engine = cases.build(name, precision="int8", calibration=f"{name}.int8.json")
    assert engine.manifest.precision == "int8"


def test_a_calibration_file_is_still_refused_for_another_network():
    with pytest.raises(trtx.TrtxError, match="another"):
        cases.build("detector", precision="int8", replace={"model.3": "avgpool(k=2)"})


@pytest.mark.parametrize("name", cases.LARGE_MODELS)
def test_shipped_netdefs_and_blocks_take_the_same_weights_and_calibration_file(name):
    cases.write_weights(Path(f"{name}.wts"), RELEASE["shapes"][name])
    assert_same_results(cases.results(cases.build(name)), RELEASE["large"][name])
    engine = cases.build(name, precision="int8", calibration=f"{name}.int8.json")
    assert engine.manifest.precision == "int8"


def test_a_dynamic_engine_takes_its_whole_range():
    predictor = trtx.load("detector-dynamic.engine")
    for batch, height, width in ((1, 32, 32), (4, 64, 48)):
        images = cases.noise("images", (batch, 3, height, width))
        fixed = trtx.load(cases.build("detector", batch=batch, size=(height, width)))
        np.testing.assert_allclose(predictor.infer(images)["found"], fixed.infer(images)["found"], 1e-4, 1e-4)


@pytest.mark.parametrize("name", RELEASE["inspected"])
def test_a_tensorrt_engine_is_inspected_as_it_was(name, capsys):
    assert main(["inspect", name, "--json"]) == 0
    assert_holds(json.loads(capsys.readouterr().out), RELEASE["inspected"][name])


def test_weights_keep_their_digests():
    assert {name: weights.read(Path(f"{name}.wts")).digest for name in cases.MODELS} == RELEASE["digests"]


def test_a_sidecar_is_read_whole():
    sidecar = json.loads(STORED["detector.wts.json"])
    del sidecar["version"], sidecar["digest"]
    assert_holds(weights.read(Path("detector.wts")).facts.model_dump(mode="json"), sidecar)


def test_a_plugin_script_keeps_the_version_by_which_engines_find_it():
    assert runpy.run_path("blend.py")["Blend"].definition.version == RELEASE["plugin version"]
