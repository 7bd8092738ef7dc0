"""What a build does about its check. Here CPU engines stand in, so that only trtx's decisions are tested."""

import logging
import shlex
from dataclasses import replace

import pytest

import trtx
from tests import models
from trtx import cli
from trtx.compiler import building
from trtx.compiler.backend import Backend
from trtx.errors import CheckError, TrtxError
from trtx.formats.manifest import PluginInfo
from trtx.frontend import checking
from trtx.frontend.resolving import resolve
from trtx.nvidia.plugins import built_in
from trtx.nvidia.plugins.yolo_layer import YOLO_LAYER

YOLO, LATER = YOLO_LAYER.name, "Later"


@pytest.fixture
def plant(monkeypatch):
    """Makes builds claim two plugins, and go wrong while they have `faulty`. Returns each build's plugins."""
    later = built_in.BuiltIn(replace(YOLO_LAYER, name=LATER), "--set tuning.fold_stem=off")
    monkeypatch.setattr(built_in, "BUILT_IN", (*built_in.BUILT_IN, later))

    def planted(faulty, how="disagrees"):
        builds = []

        def build_model(bound, backend):
            settings = bound.config.settings
            used = [YOLO] * (settings.decode != "layers") + [LATER] * settings.tuning.fold_stem
            builds.append(used)
            if faulty in used and how == "fails":
                with building._suspecting([faulty]):
                    raise TrtxError(f"{faulty} does not compile")
            if faulty in [*used, "everything"]:
                values = {**bound.graph.values, "head.anchors": 2 * bound.graph.values["head.anchors"]}
                bound = replace(bound, graph=replace(bound.graph, values=values))
            engine = building.build_model(bound, backend)
            claimed = tuple(PluginInfo(name=name, version="1", kind="cpp") for name in used)
            return replace(engine, manifest=engine.manifest.model_copy(update={"plugins": claimed}))

        monkeypatch.setattr(checking, "build_model", build_model)
        return builds

    return planted


@pytest.fixture
def build(tmp_path, caplog):
    caplog.set_level(logging.INFO, "trtx")
    (folder := tmp_path / "my models").mkdir()
    path = models.detector(folder)

    def built(check=True, **settings):
        resolved = resolve(path, settings)
        bound = building.prepare(resolved.config, Backend(), None)
        return checking.build_checked(resolved, bound, Backend(), check)

    return built


def test_a_good_build_prints_its_distances(plant, build, caplog):
    builds = plant(None)
    build(precision="fp16")
    assert builds == [[YOLO, LATER]]
    assert "the engine agrees with the reference" in caplog.text
    assert " px, scores " in caplog.text


@pytest.mark.parametrize(
    ("faulty", "how", "tried", "flags"),
    [
        (LATER, "disagrees", [[YOLO]], "--set tuning.fold_stem=off"),
        (YOLO, "disagrees", [[YOLO], []], "--set tuning.fold_stem=off --decode layers"),
        (YOLO, "fails", [[LATER]], "--decode layers"),
    ],
)
def test_a_faulty_plugin_is_given_up(faulty, how, tried, flags, plant, build, caplog):
    builds = plant(faulty, how)
    engine = build()
    assert builds[1:] == tried
    assert [plugin.name for plugin in engine.manifest.plugins] == tried[-1]
    assert f"building again without {faulty}" in caplog.text
    assert f"; {flags} builds it at the first try" in caplog.text


@pytest.mark.parametrize("asked", [{"decode": "plugin"}, {"plugin": "cpp"}], ids=str)
def test_a_plugin_that_the_user_asked_for_is_kept(asked, plant, build):
    builds = plant(YOLO)
    with pytest.raises(CheckError, match="candidates' boxes"):
        build(**asked)
    assert all(YOLO in used for used in builds)


def test_without_the_check_only_a_failed_build_is_retried(plant, build):
    builds = plant(YOLO)
    build(check=False)
    assert len(builds) == 1
    builds = plant(YOLO, "fails")
    build(check=False)
    assert builds[1:] == [[LATER]]


def test_a_disagreement_gives_a_probe_command_that_runs(plant, build, capsys):
    plant("everything")
    with pytest.raises(CheckError) as caught:
        build(size=(32, 64), outputs=["stem"], preprocess={"divide": 128})
    program, *words = shlex.split(caught.value.hints[-1])
    assert (program, words[0]) == ("trtx", "probe")
    assert "decode=layers" in words
    assert cli.main([*words, "--backend", "cpu"]) == 0
    assert "[1,3,32,64]" in capsys.readouterr().out


def test_a_disagreement_is_exit_1(tmp_path, monkeypatch, capsys):
    def build_resolved(*_, check):
        raise CheckError(f"check is {check}")

    monkeypatch.setattr("trtx.cli.build.build_resolved", build_resolved)
    for flags, said in (([], "check is True"), (["--no-check"], "check is False")):
        assert cli.main(["build", str(models.detector(tmp_path)), "--backend", "cpu", *flags]) == 1
        assert said in capsys.readouterr().err


def without_reference(folder, last, more):
    """A CPU engine, checked as one from an ONNX model is. Its scores are NaN where `last` makes them so."""
    netdef = "netdef: 1\ninputs:\n  images: [3, 8, 8]\nlayers:\n  means: mean(images, axes=[2, 3])\n"
    netdef += f"  scores: Linear({last}, c=4)\noutputs: [scores]\nignore: ['*/constant*']\n"
    engine = trtx.build(models.write(folder, "net", netdef, more), backend="cpu")
    checking.check_without_reference(engine, 0)


@pytest.mark.parametrize(
    ("last", "precision", "remedy"),
    [("log(-1 * means)", "fp32", "check the export"), ("exp(100 * means) * 0", "fp16", "FP16 may overflow")],
)
def test_with_no_reference_nan_is_refused(last, precision, remedy, tmp_path):
    with pytest.raises(CheckError, match=f"(?s)gives NaN on a photograph, in scores.*{remedy}"):
        without_reference(tmp_path, last, f"task: classify\nprecision: {precision}\n")


def test_with_no_reference_an_engine_that_does_not_run_is_refused(tmp_path):
    engine = trtx.build(models.detector(tmp_path), backend="cpu")
    with pytest.raises(CheckError, match=r"(?s)the new engine does not run.*no engine was saved"):
        checking.check_without_reference(replace(engine, plan=engine.plan[:100]), 0)


@pytest.mark.parametrize(
    ("last", "more", "said"),
    [
        ("means / means", "task: classify\nbatch: 2\n", "checked only for NaN"),  # NaN for a blank image
        ("log(-1 * means)", "", "not checked: an ONNX model has no reference"),
    ],
)
def test_with_no_reference_only_a_tasks_photograph_is_judged(last, more, said, tmp_path, caplog):
    caplog.set_level(logging.INFO, "trtx")
    without_reference(tmp_path, last, more)
    assert said in caplog.text
