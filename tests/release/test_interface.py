"""Every command, flag, name, argument and key of the release is still there. Any of them may gain more."""

from pathlib import Path

import numpy as np
import pytest
import yaml

import trtx
from tests.release import surface
from tests.release.fixtures import RELEASE

# By argparse's `nargs`, those that accept all that it does.
WIDER = {None: ("?", "+", "*"), "?": ("*",), "+": ("*",)}
# Keys with neither choices nor a plain default, and the ways in which their values are written.
OTHER_VALUES = {
    "netdef": ["heads.yaml"],
    "variant": ["grid"],
    "params": [{"width": 8}],
    "weights": ["absent.wts"],
    "labels": [*RELEASE["labels"], ["a", "b"], {0: "a", 1: "b"}],
    "default_labels": ["coco"],
    "size": [64, "32x64", [32, 64], "32:48x64:64"],
    "batch": [2, "1:2:4"],
    "profiles": [[{"batch": 1, "size": 32}, {"batch": "1:4:4", "size": "32:64:64"}]],
    "outputs": ["model.1", ["model.1"]],
    "cut": ["model.1"],
    "replace": [{"model.3": "avgpool(k=2)"}],
    "keep_fp32": [["model.0*"]],
    "keep_fp16": [[], ["model.0"]],
    "calibration": ["detector.int8.json"],
    "opt_level": [0, 5],
    "workspace": [512, "2GiB"],
    "timing_cache": ["timings.cache"],
    "tuning": ["off", "on"],
    "tuning.split_slices": [True, False],
    "tuning.aux_streams": [0],
    "tensorrtx.input": ["data"],
    "tensorrtx.output": ["prob"],
    "onnx": ["absent.onnx"],
    "onnx_plugins": [["blend.py"]],
    "input_shapes": [{"x": "1x8:4x8:8x8"}],
}


def assert_takes(actual, released):
    for name, argument in released["arguments"].items():
        assert name in actual["arguments"]
        found = actual["arguments"][name]
        assert found["default"] == argument["default"], name
        assert found["values"] in (argument["values"], *WIDER.get(argument["values"], ())), name
        assert not found["choices"] or set(found["choices"]) >= set(argument["choices"] or [None]), name
    for name, argument in actual["arguments"].items():
        assert not argument["required"] or released["arguments"][name]["required"], name
    for name, command in released["commands"].items():
        assert name in actual["commands"]
        if command:
            assert_takes(actual["commands"][name], command)


@pytest.mark.parametrize("command", RELEASE["commands"], ids=lambda name: name or "trtx")
def test_a_command_keeps_its_flags_choices_and_defaults(command):
    assert_takes(surface.command_line(command), RELEASE["commands"][command])


@pytest.fixture(scope="module")
def objects(unpacked):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTX_TRUST", "1")
        patch.chdir(unpacked)
        return surface.objects()


def assert_callable_as_before(actual, released, name):
    by_name = {parameter[0]: parameter for parameter in actual}
    for position, (parameter, kind, default) in enumerate(released):
        where = f"{name}({parameter})"
        if kind.startswith("VAR_"):
            assert kind in [each[1] for each in actual], where
            continue
        if kind != "POSITIONAL_ONLY":
            assert parameter in by_name, where
            assert by_name[parameter][1] in (kind, "POSITIONAL_OR_KEYWORD"), where
        found = by_name[parameter] if kind == "KEYWORD_ONLY" else actual[position]
        assert kind == "POSITIONAL_ONLY" or found[0] == parameter, where
        assert default in ("required", found[2]), where

    def required(parameters):
        return sum(default == "required" and not kind.startswith("VAR_") for _, kind, default in parameters)

    assert required(actual) <= required(released), name


@pytest.mark.parametrize("label", RELEASE["api"])
def test_an_object_keeps_its_members_and_their_arguments(label, objects):
    for name, released in RELEASE["api"][label].items():
        member = getattr(objects[label], name)
        if released is not None:
            assert_callable_as_before(surface.parameters(member), released, name)


def test_the_public_names_are_still_exported():
    for label, module in (("trtx", trtx), ("trtx.weights", trtx.weights)):
        assert set(module.__all__) >= set(RELEASE["api"][label])
    assert isinstance(trtx.__version__, str)


def test_the_import_paths_that_installed_commands_and_tracebacks_show_still_work():
    from trtx.cli import main
    from trtx.errors import TrtxError

    assert main(["run", "absent.engine", "absent.jpg"]) == 2
    assert TrtxError is trtx.TrtxError


def test_a_network_in_python_builds():
    net = trtx.Network("doubled", use=["blocks/yolo"])
    gain = net.param("gain", 2)

    @net.define
    def Step(x, *, by):
        return net.add("out", net.when(by > 1, x * by, x) + 1)

    net.output(net.add("steps as y", net.repeat(2, Step(net.input("x", [2]), by=gain))))
    predictor = trtx.load(trtx.build(net, backend="cpu", gain=3))
    assert predictor.infer(np.float32([[1, 2]]))["y"].tolist() == [[4, 7]]


def assert_accepted(config, **settings):
    """A config is checked before its weights are read, so the only complaint must be that they are absent."""
    with pytest.raises(trtx.TrtxError, match=r"^\S*absent\.wts: "):
        trtx.build(config, backend="cpu", weights="absent.wts", **settings)


@pytest.mark.parametrize(
    "wrong", [{"variant": "other"}, {"other": 1}, {"task": "other"}, {"tuning.other": 1}]
)
def test_a_wrong_setting_is_refused_before_the_weights_are_read(wrong):
    with pytest.raises(trtx.TrtxError, match="other"):
        trtx.build("heads.yaml", backend="cpu", weights="absent.wts", **wrong)


@pytest.mark.parametrize("key", [*RELEASE["config keys"], "tuning"])
def test_a_config_key_takes_its_values(key):
    values = RELEASE["config keys"].get(key, []) + OTHER_VALUES.get(key, [])
    assert values
    outer, _, inner = key.partition(".")
    for value in values:
        is_onnx = key.startswith(("onnx", "input_shapes"))
        model = {"onnx": "absent.onnx"} if is_onnx else {"netdef": "heads.yaml"}
        stated = {"config": 1, **model, outer: {inner: value} if inner else value}
        Path("keys.yaml").write_text(yaml.safe_dump(stated))
        if is_onnx:
            pytest.importorskip("onnx")
            with pytest.raises(trtx.TrtxError, match=r"absent\.onnx|TensorRT"):
                trtx.build("keys.yaml", backend="cpu")
        else:
            assert_accepted("keys.yaml")


@pytest.mark.slow
def test_the_shipped_configs_keep_their_names():
    for name in RELEASE["configs"]:
        assert_accepted(name)


def build_with_defaults(blocks, use=()):
    """`defaults:` refuses a block or a setting that does not exist, whether or not it is called."""
    netdef = {"netdef": 1, "use": list(use), "inputs": {"x": [1]}, "layers": {"y": "x + 1"}, "outputs": ["y"]}
    netdef["defaults"] = {name: dict.fromkeys(settings, 1) for name, settings in blocks.items()}
    Path("defaults.yaml").write_text(yaml.safe_dump(netdef))
    return trtx.build("defaults.yaml", backend="cpu")


@pytest.mark.parametrize("wrong", [{"Other": ["x"]}, {"relu": ["other"]}, {"CBR": ["other"]}])
def test_defaults_refuse_what_does_not_exist(wrong):
    with pytest.raises(trtx.TrtxError, match=r"(?i)other"):
        build_with_defaults(wrong)


def test_the_netdef_functions_keep_their_settings():
    assert build_with_defaults(RELEASE["functions"]).plan


@pytest.mark.parametrize("name", RELEASE["netdefs"])
def test_a_shipped_netdef_keeps_its_blocks_params_and_variants(name):
    released = RELEASE["netdefs"][name]
    assert build_with_defaults(released["blocks"], [name]).plan
    if released["params"]:
        Path("shipped.yaml").write_text(f"config: 1\nnetdef: {name}\n")
        for variant in released["variants"] or [None]:
            assert_accepted("shipped.yaml", variant=variant, params=dict.fromkeys(released["params"], 1))
