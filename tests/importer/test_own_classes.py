"""Checkpoints with classes of the user's: traced under `--trust`, or described with `--use`."""

import importlib
import io
import os
import re
import shutil
import sys
from contextlib import redirect_stderr
from pathlib import Path

import pytest
import torch
from torch import nn

import trtx
from tests.importer import checkpoints
from tests.importer.test_checkpoint import check, close
from trtx.cli import main

BLOCKS = """\
define:
  ChannelGate(x):
    mlp: mlp(average(x))
    again: mlp(largest(x))
    out: sigmoid(mlp + again)
  CBAM(x):
    channels as gated: x * channels()
    pixels: gated * sigmoid(pixels(cat(mean(gated, axes=1, keep=true), max(gated, axes=1, keep=true))))
  HardSwish(x): hardswish()
  CoordAtt(x):
    conv1: conv1(cat(pool_h(x), permute(pool_w(x), to=[0, 1, 3, 2]), axis=2))
    bn1: bn1()
    act: act()
    parts as rows, columns: split(sizes=[x.h, x.w], axis=2)
    conv_h: sigmoid(conv_h(rows))
    conv_w: sigmoid(conv_w(permute(columns, to=[0, 1, 3, 2])))
    out: x * conv_h * conv_w
"""


def attend(model, kind):
    """One as a layer of its own, and one deep inside a known class."""
    checkpoints.put(model, 3, nn.Sequential(kind(16), model.model[3]))
    model.model[4].m[0].m.append(kind(8))


def new_head(model, kind):
    head = kind(3, (16, 32))
    head.stride = model.model[5].stride
    checkpoints.put(model, 5, head)


def fuse(model, own):
    checkpoints.put(model, 3, own.Fusion(16)).model[3].f = [1, 2]
    checkpoints.put(model, 4, own.Conv(16, 32, 3, 2)).save.append(1)


CHANGES = {
    "cbam": lambda model, own: attend(model, own.CBAM),
    "coordinates": lambda model, own: attend(model, own.CoordAtt),
    "both": lambda model, own: (attend(model, own.CBAM), model.model[4].m[0].m.append(own.CoordAtt(8))),
    "fusion": fuse,
    "narrow_head": lambda model, own: new_head(model, own.NarrowHead),
    "shared_head": lambda model, own: new_head(model, own.SharedHead),
    "list_head": lambda model, own: new_head(model, own.ListHead),
    "shifted_head": lambda model, own: new_head(model, own.ShiftedHead),
    "sorted": lambda model, own: model.model[4].m[0].m.append(own.Sorted()),
}  # fmt: skip


def train(folder, change):
    """Leave best.pt and mine.py in the folder, and no trace of mine.py in this process."""
    shutil.copy(Path(__file__).with_name("own_classes.py"), folder / "mine.py")
    sys.modules.pop("mine", None)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        own = importlib.import_module("mine")

        if change == "coordinates":  # as if the training script had defined them
            for kind in (own.CoordAtt, own.HardSwish):
                kind.__module__ = "__main__"
                patch.setattr(sys.modules["__main__"], kind.__name__, kind, raising=False)
            with (folder / "mine.py").open("a") as script:
                script.write("raise SystemExit('training starts')")

        def make():
            CHANGES[change](model := checkpoints.small(), own)
            return model

        patch.setitem(checkpoints.MODELS, change, make)
        expected = checkpoints.save(folder / "best.pt", change)
    del sys.modules["mine"]
    return expected


def command(folder, words):
    """Run trtx in the folder, and return its exit status and its messages."""
    with pytest.MonkeyPatch.context() as patch, redirect_stderr(io.StringIO()) as messages:
        patch.chdir(folder)
        patch.setattr(os, "environ", dict(os.environ))
        return main(words.split()), messages.getvalue()


@pytest.fixture
def trained(upstream, tmp_path):
    return lambda change: upstream(train, tmp_path, change)


@pytest.fixture
def run(upstream, tmp_path):
    return lambda words: upstream(command, tmp_path, words)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("change", "block"), [("cbam", "CBAM"), ("coordinates", "CoordAtt")])
def test_one_command_gives_an_engine_that_equals_pytorch(change, block, backend, trained, run, tmp_path):
    expected = trained(change)
    flags = f"--backend {backend} --precision fp32 --opt-level 0 --size 32:64:96 --batch 2"
    status, messages = run(f"build best.pt --trust {flags} -o best.engine")
    assert status == 0, messages
    text = (tmp_path / "best.trtx/netdef.yaml").read_text()
    assert re.search(rf"^  {block}\(x", text, re.MULTILINE)
    assert "  2 as y2: C2f(c=16, n=2, add=true)\n" in text
    assert "  5 as boxes: DflHead(" in text
    rows = trtx.load(tmp_path / "best.engine").infer(expected["images"])["boxes"]
    assert close(rows[..., :4], expected["box"])
    assert close(rows[..., 4], expected["scores"].max(2))


@pytest.mark.parametrize(
    ("change", "lines"),
    [
        ("fusion", ["stage: C2f", "stage_2: C2f", "3: Fusion(y1, _"]),
        ("narrow_head", ["out: yolo_layer("]),
        ("list_head", ["decoded: yolo_layer("]),
        ("shared_head", ["shared_2: CBR(", "decoded: yolo_layer("]),
    ],
)
def test_traced_classes_keep_shipped_blocks_and_the_decoder(change, lines, trained, run, tmp_path):
    expected = trained(change)
    status, messages = run("import best.pt --trust -o out")
    assert status == 0, messages
    text = (tmp_path / "out/netdef.yaml").read_text()
    assert [line for line in lines if line not in text] == [], text
    check(tmp_path, expected)


def test_without_trust_every_class_is_listed_and_blocks_will_do(trained, tmp_path, monkeypatch, capsys):
    expected = trained("both")
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("open('ran', 'w')")
    assert main(["import", "best.pt", "-o", "out"]) == 2
    message = capsys.readouterr().err
    assert "what 4 of its classes compute" in message
    for name in ("CBAM", "ChannelGate", "CoordAtt", "HardSwish"):
        assert message.count(f" is a mine.{name},") == message.count(f"  {name}(x):") == 1
    assert "--trust" in message
    assert "--use" in message

    Path("blocks.yaml").write_text(BLOCKS)
    assert main(["import", "best.pt", "-o", "out", "--use", "blocks.yaml"]) == 0
    assert not Path("ran").exists()
    check(tmp_path, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("sorted", r"model.4.m.0.m.2 is a mine.Sorted that cannot be traced: .*no function for sort"),
        ("shifted_head", "model.5 is a mine.ShiftedHead whose block does not compute what your code does"),
    ],
)
def test_what_tracing_cannot_get_right_is_refused(change, message, trained, run, tmp_path):
    trained(change)
    status, messages = run("import best.pt --trust -o out")
    assert status == 2
    assert re.search(message, messages), messages
    assert not (tmp_path / "out").exists()


def test_missing_code_is_named(trained, run, tmp_path):
    trained("cbam")
    (tmp_path / "mine.py").unlink()
    status, messages = run("import best.pt --trust -o out")
    assert status == 2
    assert re.search("mine.CBAM: ModuleNotFoundError.*folder that you trained in.*--use", messages, re.DOTALL)


def edit_bottleneck(folder):
    from ultralytics.nn.modules import Bottleneck

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Bottleneck, "forward", lambda self, x: x - self.cv2(self.cv1(x)))
        return checkpoints.save(folder / "best.pt", "small"), command(folder, "import best.pt --trust -o out")


def test_trust_finds_an_edited_forward_in_a_known_class(upstream, tmp_path):
    expected, (status, messages) = upstream(edit_bottleneck, tmp_path)
    assert status == 0, messages
    assert re.search("model.2.m.0 is a .*Bottleneck that differs from upstream's", messages)
    check(tmp_path, expected)


@torch.no_grad()
def fork(folder, name):
    """Save a YOLOv5 with the RKNN fork's Focus, a plain convolution, or with yolov5_obb's wider Detect."""
    from yolov5.models import common

    model = checkpoints.early_yolov5()
    with pytest.MonkeyPatch.context() as patch:
        if name == "Focus":
            model.model[0].conv = common.Conv(3, 8, 3, 2)
            patch.setattr(common.Focus, "forward", lambda self, x: self.conv(x))
        else:
            head = model.model[-1]
            head.m = nn.ModuleList(nn.Conv2d(m.in_channels, m.out_channels + 4 * 180, 1) for m in head.m)
        torch.save({"model": model.eval(), "train_args": {"imgsz": 64}}, folder / "best.pt")
        return [command(folder, f"import best.pt -o out {flag}") for flag in ("", "--trust")]


@pytest.mark.parametrize(("name", "traces"), [("Focus", True), ("Detect", False)])
def test_a_fork_s_class_is_said_to_differ(name, traces, upstream, tmp_path):
    (status, message), (trusted, messages) = upstream(fork, tmp_path, name)
    assert status == 2
    assert re.search(rf"best.pt: model.\d+ is a \S+{name} that differs from upstream's", message), message
    assert "--use" in message
    assert f"  {name}({'x' if traces else 'maps'}):" in message
    assert "wirings.yaml" not in message
    assert trusted == (0 if traces else 2), messages


def own_anchor_head(folder):
    from yolov5.models import yolo

    with pytest.MonkeyPatch.context() as patch:
        model = checkpoints.yolov5(*map(checkpoints.down, (8, 8)), ([0, 1], 1, "Detect", ["nc", "anchors"]))
        model.model[2].act, forward = nn.Tanh(), yolo.Detect.forward
        patch.setattr(yolo.Detect, "forward", lambda self, maps: forward(self, [*map(self.act, maps)]))
        patch.setitem(checkpoints.MODELS, "own", lambda: model)
        return checkpoints.save(folder / "best.pt", "own"), command(folder, "import best.pt --trust -o out")


def test_a_changed_anchor_head_is_traced_up_to_the_decoder(upstream, tmp_path):
    expected, (status, messages) = upstream(own_anchor_head, tmp_path)
    assert status == 0, messages
    assert "decoded: yolo_layer(" in (tmp_path / "out/netdef.yaml").read_text()
    check(tmp_path, expected)


def test_a_family_without_a_config_is_sent_to_the_import(capsys):
    assert main(["build", "yolov7-tiny", "--backend", "cpu"]) == 2
    assert "`trtx import`" in capsys.readouterr().err
