from pathlib import Path

import pytest

from trtx import TrtxError
from trtx.compiler import config
from trtx.compiler.backend import Backend
from trtx.compiler.building import builder_options
from trtx.formats import catalog
from trtx.formats.manifest import Postprocess, Preprocess
from trtx.nvidia.nvinfer import Version

HEAD = "config: 1\nnetdef: yolov5\n"


@pytest.fixture
def load(tmp_path):
    """Loads a config whose own text starts on line 3."""

    def written(text="", head=HEAD, **overrides):
        (tmp_path / "mine.yaml").write_bytes((head + text).encode())
        return config.load(tmp_path / "mine.yaml", overrides)

    return written


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("size: 320", "size", ((320, 320),) * 3),
        ("size: '320'", "size", ((320, 320),) * 3),
        ("size: 64x96", "size", ((64, 96),) * 3),
        ("size: 64 X 96", "size", ((64, 96),) * 3),
        ("size: 64\u00d796", "size", ((64, 96),) * 3),
        ("size: 64, 96", "size", ((64, 96),) * 3),
        ("size: [64, '96']", "size", ((64, 96),) * 3),
        ("size:", "size", None),
        ("batch: 4", "batch", (4, 4, 4)),
        ("batch: 1:4:8", "batch", (1, 4, 8)),  # YAML 1.1 would read it in base 60
        ("batch: [1, 4, 8]", "batch", (1, 4, 8)),
        ("precision: FP16", "precision", "fp16"),
        ("task: Detect  # a note", "task", "detect"),
        ("keep_fp32: model.0", "keep_fp32", ("model.0",)),
        ("opt_level: '0'", "opt_level", 0),
        ("workspace: 512", "workspace", 512 << 20),
        ("workspace: 1.5", "workspace", 3 << 19),
        ("workspace: 2 GiB", "workspace", 2 << 30),
    ],
)
def test_values_as_people_type_them(load, text, key, value):
    assert getattr(load(text).settings, key) == value


def test_a_file_saved_on_windows_equals_a_clean_one(load):
    text = "size: 64x96\npostprocess:\n  conf: 1e-3\n"
    saved = load(head="\ufeff" + (HEAD + text).replace("\n", "  \r\n\r\n")).settings
    assert saved == load(text).settings
    assert saved.postprocess.conf == 0.001


@pytest.mark.parametrize(
    ("text", "line", "cause", "remedy"),
    [
        ("precison: fp16", 3, "precison is not a setting", "did you mean precision?"),
        ("Size: 320", 3, "Size is not a setting", "did you mean size?"),
        ("opt-level: 1", 3, "opt-level is not a setting", "did you mean opt_level?"),
        ("conf: 0.5", 3, "conf is not a setting", "did you mean postprocess.conf?"),
        ("depth: 0.33", 3, "depth is not a setting", "under `params:`"),
        ("classes: 3", 3, "classes is not a setting", "under `params:`"),
        ("preprocess:\n  pad: 0\n  meen: 1", 5, "preprocess.meen", "did you mean preprocess.mean?"),
        ("postprocess:\n  conf: 25", 4, "postprocess.conf cannot be 25", "less than or equal to 1"),
        ("postprocess:\n  conf: 0,5", 4, "cannot be 0,5", "number"),
        ("postprocess:\n  iou: nan", 4, "cannot be nan", "finite"),
        ("preprocess:\n  std: []", 4, "preprocess.std", "one value, or one for each"),
        ("preprocess:\n  std: 0", 4, "preprocess.std", "greater than 0"),
        ("size: 64*96", 3, "size cannot be 64*96", "HEIGHTxWIDTH"),
        ("size: 64x", 3, "size cannot be 64x", "HEIGHTxWIDTH"),
        ("size: [3, 64, 96]", 3, "size cannot be", "HEIGHTxWIDTH"),
        ("size: 99999", 3, "size cannot be 99999", "16384"),
        ("size: 64\nparams: {size: 32}", 3, "size is given twice", "drop `params.size`"),
        ("batch: 1:8", 3, "batch cannot be 1:8", "MIN:OPT:MAX"),
        ("batch: 8:4:1", 3, "batch cannot be 8:4:1", "must not fall"),
        ("workspace: 1073741824", 3, "workspace cannot be", "MiB"),
        ("precision: half", 3, "precision cannot be half", "fp16"),
        ("size: 1\nsize: 2", 4, "already given on line 3", "remove"),
    ],
)
def test_a_bad_value_gets_its_line_and_a_remedy(load, text, line, cause, remedy):
    with pytest.raises(TrtxError) as caught:
        load(text)
    assert caught.value.place.line == line
    assert cause in caught.value.cause
    assert remedy in caught.value.hints[-1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not a config"),
        ("- a", "is not a config"),
        ("nc: 80", "`config:` is missing"),
        ("config: 2", "format 2 is unknown"),
        ("config: 1", "netdef is missing"),
    ],
)
def test_other_yaml_is_refused(load, text, cause):
    with pytest.raises(TrtxError, match=cause):
        load(head=text)


def test_every_problem_is_reported_at_once(load):
    with pytest.raises(TrtxError, match=r"(?s)yaml:3: size.*yaml:4: batch"):
        load("size: big\nbatch: 0")


def test_overrides_merge_with_the_file(load):
    text = "size: 64\nparams: {width: 0.5}\npostprocess: {iou: 0.7}"
    given = {"max_objects": 9}
    settings = load(text, size=None, classes=3, postprocess=given, **{"postprocess.conf": "0.1"}).settings
    assert settings.size == ((64, 64),) * 3
    assert settings.params == {"width": "0.5", "classes": 3}
    assert (settings.postprocess.conf, settings.postprocess.iou, settings.postprocess.max_objects) == (
        0.1,
        0.7,
        9,
    )
    load(postprocess=given, **{"postprocess.conf": "0.1"})
    assert given == {"max_objects": 9}


@pytest.mark.parametrize("key", ["size", "preprocess.pad", "nothing.here"])
def test_a_bad_override_is_not_blamed_on_the_file(load, key):
    with pytest.raises(TrtxError, match=r"^option "):
        load("size: 64\npreprocess: {pad: 0}", **{key: "x"})


def test_where_paths_start(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert load().weights_path == Path("weights/mine.wts")
    assert load("weights: a.wts").weights_path == tmp_path / "a.wts"
    assert load("weights: a.wts", weights=Path("b.wts")).weights_path == Path("b.wts")
    assert load("weights: ~/a.wts").weights_path == tmp_path / "home/a.wts"
    assert load("weights: ~a draft.wts").weights_path == tmp_path / "~a draft.wts"


def test_a_netdef_beside_the_config_wins_unless_it_is_a_config(load, tmp_path):
    shipped = catalog.shipped("netdef")["yolov5"]
    assert load().netdef_path == shipped
    (tmp_path / "yolov5.yaml").write_text(HEAD)
    assert load().netdef_path == config.load(tmp_path / "yolov5.yaml").netdef_path == shipped
    (tmp_path / "yolov5.yaml").write_text("netdef: 1")
    assert load().netdef_path == tmp_path / "yolov5.yaml"


def test_a_netdef_stands_in_for_a_config():
    path = catalog.shipped("netdef")["resnet"]
    assert config.load(path).netdef_path == path


@pytest.mark.parametrize("name", ["yolov5s", "YOLOv5s", "yolov5s.yaml", "configs/yolov5s.yaml"])
def test_shipped_names_work_from_any_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert config.load(name).settings.variant == "yolov5s"


@pytest.mark.parametrize(
    ("name", "message"),
    [("yolo5s", "did you mean yolov5s"), ("best.pt", "--weights"), ("x" * 300, "no file or shipped config")],
    ids=["misspelt", "weights", "long"],
)
def test_a_name_that_is_no_config(name, message):
    with pytest.raises(TrtxError, match=message):
        config.load(name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.txt", "no\ncaf\u00e9 cup\n7"),
        ("obj.names", "\ufeffno \r\n\r\n caf\u00e9 cup\r\n7\r\n\r\n"),
        ("data.yaml", "nc: 3\nnames: [no, caf\u00e9 cup, 7]"),
        ("data.YML", "path: x\nnames:\n  2: 7\n  0: no\n  1: caf\u00e9 cup"),
    ],
)
def test_label_files(load, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert load(f"labels: {name}").read_labels("labels") == ("no", "caf\u00e9 cup", "7")


@pytest.mark.parametrize("value", ["[no, 7]", "{1: 7, 0: no}"])
def test_labels_in_the_config_stay_text(load, value):
    assert load(f"labels: {value}").read_labels("labels") == ("no", "7")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{1: a, 2: b}", "numbered from 0"),
        ("[a, [b]]", "entry 1 of labels is not one name"),
        ("cocoo", "did you mean coco"),
        ("mine.yaml", "has no `names:`"),
    ],
)
def test_bad_labels(load, value, message):
    with pytest.raises(TrtxError, match=message):
        load(f"labels: {value}").read_labels("labels")


def test_the_manual_names_every_key():
    manual = (Path(__file__).parents[2] / "docs/configs.md").read_text(encoding="utf-8")
    keys = [*config.Settings.model_fields, *Preprocess.model_fields, *Postprocess.model_fields]
    assert [key for key in keys if f"`{key}`" not in manual] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("postprocess: {conf:0.6}", "write `conf: 0.6`"),
        ("postprocess: {conf: 0,6}", "write 0.6"),
        ("postprocess:\n  conf: 0,6", "write 0.6"),
        ("postprocess:\n  conf:0.6", "a space after"),
        ("postprocess: {max_objects: 1,000}", "write 1000"),
        ("postprocess: {max_objects: 1.000}", "write 1000 or 1"),
        ("postprocess: {cnf: }", "postprocess.cnf is not a setting"),
        ("preprocess: {mean: 0.485, 0.456, 0.406}", r"\[0.485, 0.456, 0.406\]"),
        ("preprocess:\n  mean: 0.485, 0.456, 0.406", r"\[0.485, 0.456, 0.406\]"),
        ("preprocess: {order: rgb, bgr}", "preprocess.bgr is not a setting"),
        ("params: {act:relu}", "write `act: relu`"),
        ("precison:", "did you mean precision"),
        ("batch: 1.000", "no thousands separator"),
        ("size: 1,280", "no thousands separator"),
        ("workspace: 1,5 GiB", "1.5GiB"),
        ("workspace: 1 000", "1.5GiB"),
    ],
)
def test_a_slip_is_never_read_as_another_value(load, text, message):
    with pytest.raises(TrtxError, match=rf"(?s)mine.yaml:[34]: .*{message}"):
        load(text)


def test_known_keys_with_no_value_take_their_defaults(load):
    assert load("postprocess: {conf: , iou}\ntuning:\nparams: {act: }").settings == load().settings


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("\n  1: cat\n  2: dog", "data.yaml:4: names has `2: dog`, and no class 0\n.* 0 to 1"),
        ("\n  0: cat\n  2: dog", "data.yaml:4: names has `2: dog`, and no class 1"),
        ("\n  0: cat\n  1:", "data.yaml:4: entry 1 of names has no name"),
        ("\n  - cat\n  - 1: dog", "data.yaml:4: entry 1 of names is not one name"),
        (" {0: cat, 1:dog}", "data.yaml:2: `1:dog` has no space"),
        (" cat, dog", r"data.yaml:2: names must be a list"),
    ],
)
def test_a_data_sets_faulty_names_are_shown_in_its_own_file(load, tmp_path, names, message):
    (tmp_path / "data.yaml").write_text(f"nc: 2\nnames:{names}\n")
    with pytest.raises(TrtxError, match=message):
        load("labels: data.yaml").read_labels("labels")


@pytest.mark.parametrize("given", [object(), None, {"netdef": "yolov5"}])
def test_an_object_that_names_no_model_points_to_from_module(given):
    with pytest.raises(TrtxError, match=rf"(?s)of type {type(given).__name__}.*from_module"):
        config.load(given)


@pytest.mark.parametrize(
    ("tensorrt", "given", "level"),
    [("8.6.0", None, 1), ("8.6.0", 0, 0), ("10.3.0", None, 3)],
)
def test_the_default_level_depends_on_tensorrt(tensorrt, given, level):
    loaded = config.load("lenet", {"opt_level": given})
    assert builder_options(loaded, Backend(Version(False, tensorrt))).opt_level == level
