"""`trtx import`, against real checkpoints and against upstream's classes in changed architectures."""

import os
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch

from tests.importer import checkpoints
from trtx import reference
from trtx.cli import main
from trtx.compiler import config, model

GATE = """\
define:
  Gate(x, *, strength):
    fc: fc(pool())
    offset: x * sigmoid(fc * strength) + Param(shape=[1, x.c, 1, 1])
"""


@pytest.fixture
def save(upstream, tmp_path):
    return lambda *arguments: upstream(checkpoints.save, tmp_path / "best.pt", *arguments)


@pytest.fixture
def imports(tmp_path):
    def run(*flags, checkpoint=tmp_path / "best.pt"):
        return main(["import", str(checkpoint), "-o", str(tmp_path / "out"), *map(str, flags)])

    return run


def imported(folder, **settings):
    return model.bound(config.load(folder / "out/config.yaml", settings))


def close(ours, theirs):
    return ours.shape == theirs.shape and np.abs(ours - theirs).max() <= 1e-4 * np.abs(theirs).max()


def check(folder, expected):
    """Every numbered layer, and the decoded rows, at another size and batch than the imported ones."""
    images = expected.pop("images")
    graph = imported(folder, size="64x96", batch=f"1:1:{len(images) + 1}").graph
    names = [name for name in expected if name.startswith("model.") or name in ("logits", "protos")]
    ours = reference.run(graph.with_outputs([*graph.outputs, *names]), {"images": images})
    assert [name for name in names if not close(ours[name], expected[name])] == []
    if "logits" not in expected:
        rows, scores = ours["boxes"], expected["scores"]
        assert close(rows[..., :4], expected["box"])
        assert close(rows[..., 4], scores.max(2))
        assert close(rows[..., 4:5], np.take_along_axis(scores, rows[..., 5:6].astype(int), 2))
        assert rows.shape[2] == 6 + expected["extras"].shape[2]
        assert rows.shape[2] == 6 or close(rows[..., 6:], expected["extras"])


@pytest.mark.parametrize(
    ("name", "task", "layers"),
    [
        ("yolov5n", "detect", 25), ("yolov8n", "detect", 23), ("yolo11n-pose", "pose", 24),
        ("yolo26n", "detect", 24), ("yolo26n-seg", "segment", 25),
    ],
)  # fmt: skip
def test_real_checkpoints(name, task, layers, data, imports, tmp_path):
    assert imports(checkpoint=data / f"models/{name}.pt") == 0
    text = (tmp_path / "out/netdef.yaml").read_text()
    assert "define:" not in text
    assert len(re.findall(r"^  \d", text, re.MULTILINE)) == layers
    found = imported(tmp_path)
    assert (found.task, found.labels[0], found.graph.inputs[0].shape) == (task, "person", (1, 3, 640, 640))

    expected = dict(np.load(data / f"expected/{name}-layers.npz"))
    rows = expected.pop("decoded")
    rows = rows if name == "yolov5n" else rows.transpose(0, 2, 1)
    centre, size, objectness, scores, extras = np.split(
        rows, np.cumsum([2, 2, name == "yolov5n", found.classes]), 2
    )
    expected["box"] = np.concatenate([centre - size / 2, centre + size / 2], 2)
    scores = scores * objectness.prod(2, keepdims=True)
    check(tmp_path, expected | {"images": expected["input"], "scores": scores, "extras": extras})


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *((name, None) for name in checkpoints.MODELS),
        *((name, "fused") for name in ("yolov5_masks", "yolov9", "yolov10", "masks26")),
        ("keypoints26", "one_to_one"),
    ],
)
def test_changed_architectures(name, change, save, imports, tmp_path):
    expected = save(name, change)
    assert imports() == 0
    check(tmp_path, expected)
    assert (config.load(tmp_path / "out/config.yaml").settings.postprocess.iou == 1) == (
        change == "one_to_one"
    )


def test_blocks_are_shipped_ones_or_are_defined_once(save, imports, tmp_path):
    save("yolov5_experiments", None, False)
    assert imports() == 0
    text = (tmp_path / "out/netdef.yaml").read_text()
    assert "  2: C3Ghost(c=32, n=2)\n" in text
    assert "  4: C3(c=32, k=[1, 3], k2=[3, 1])\n" in text
    assert text.count("  C3Ghost(x, *, c, n):\n") == 1
    assert imported(tmp_path).graph.inputs[0].shape == (1, 3, 96, 96)  # trained at 90

    save("changed_insides", None, False)
    assert imports() == 0
    text = (tmp_path / "out/netdef.yaml").read_text()
    assert "  0: CBR(images, c=8, k=3, s=2, eps=0.1)\n" in text
    assert "  2 as y2: C2f_2(c=16, n=2)\n" in text


@pytest.mark.parametrize(
    ("name", "interpolation", "mean"),
    [
        ("classifier", "pil-bicubic", (0.5, 0.4, 0.3)),
        ("torchvision_classifier", "pil-bilinear", (0,)),
        ("yolov5_classifier", "linear", (0.485, 0.456, 0.406)),
    ],
)
def test_a_classifier_keeps_its_preprocessing(name, interpolation, mean, save, imports, tmp_path):
    save(name, None, False)
    assert imports() == 0
    settings = config.load(tmp_path / "out/config.yaml").settings
    found = settings.preprocess
    assert (settings.task, found.resize, found.crop) == ("classify", "crop", 1)
    assert (found.interpolation, found.mean) == (interpolation, mean)


def test_an_unknown_module_and_the_way_on(save, imports, tmp_path, capsys):
    expected, blocks = save("small", "gated"), tmp_path / "blocks.yaml"
    assert imports() == 2
    message = capsys.readouterr().err
    assert "best.pt: model.3.0 is a tests.importer.checkpoints.Gate" in message
    assert not (tmp_path / "out").exists()

    skeleton = textwrap.dedent(re.search(r"  netdef: 1\n.*out: \.\.\.\n", message, re.DOTALL)[0])
    assert "  Gate(x):\n    offset: Param(shape=[1, 16, 1, 1])\n    pool: pool()\n    fc: fc()\n" in skeleton
    blocks.write_text(skeleton)
    assert imports("--use", blocks) == 2
    assert "blocks.yaml:7:" in capsys.readouterr().err

    blocks.write_text(GATE)
    assert imports("--use", blocks) == 0
    blocks.unlink()
    check(tmp_path, expected)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        (GATE.replace("fc: fc(pool())", "gate: pool()"), "has fc, which the block Gate does not use"),
        (GATE.replace("strength", "force"), "has no attribute force"),
        (GATE.replace("sigmoid", "sigmod"), r"blocks.yaml:4: .*sigmod(.|\n)*did you mean sigmoid"),
        (GATE.replace("x * sigmoid(fc", "x * sigmoid(fc(x)"), "has weights in both fc and offset"),
        ("layers: {}", "is not a file of blocks"),
    ],
)
def test_mistakes_in_a_block(blocks, message, save, imports, tmp_path, capsys):
    save("small", "gated", False)
    (tmp_path / "blocks.yaml").write_text(blocks)
    assert imports("--use", tmp_path / "blocks.yaml") == 2
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("extra_child", "model.2.m.0 is a .*Bottleneck that has gate, which"),
        ("extra_weight", "model.2 is a .*C2f that has gain, which"),
        ("missing_child", "model.2 is a .*C2f that has no child cv2"),
        ("reflection", "model.1.conv is a Conv2d with padding_mode='reflect'"),
        ("hook", "model.1 has hooks"),
        ("patched", r"model.2 has had its forward\(\) replaced"),
        ("stride", r"scales its boxes by \[8, 16\], and its maps have strides of \[4, 8\]"),
        ("later_layer", "model.2 reads from 4"),
        ("infinite", "model.0.bn.bias"),
        ("strange_name", r"model.2 has a child named 'a: b\\nc'"),
        ("in_place", "model.3 overwrites its input, which model.5 reads afterwards"),
        ("second_head", "has depth beside its numbered layers"),
    ],
)
def test_what_cannot_be_imported_is_refused(change, message, save, imports, tmp_path, capsys):
    save("small", change, False)
    assert imports() == 2
    assert re.search(f"best.pt: .*{message}", capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


def test_other_checkpoints_are_sent_elsewhere(imports, tmp_path, capsys):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1))
    for saved, cause in ((module, "not the numbered layers"), (module.state_dict(), "weights alone")):
        torch.save(saved, tmp_path / "best.pt")
        assert imports() == 2
        assert re.search(f"{cause}.*from_module", capsys.readouterr().err, re.DOTALL)


@pytest.mark.parametrize("labels", [("null", "a: [b, #c", '猫 "x"'), ("1e3", "two\nlines: \x85", " ~")])
def test_labels_stay_text(labels, upstream, imports, tmp_path):
    upstream(checkpoints.save, tmp_path / "best.pt", "small", None, False, {"names": dict(enumerate(labels))})
    assert imports() == 0
    assert config.load(tmp_path / "out/config.yaml").read_labels("labels") == labels


def test_a_checkpoint_runs_no_code(upstream, tmp_path):
    made = tmp_path / "made"
    upstream(checkpoints.save_with_call, tmp_path / "best.pt", str(made))
    script = (
        "import sys; from trtx.cli import main; code = main(sys.argv[1:]);"
        "sys.exit(code or 'ultralytics' in sys.modules)"
    )
    command = [sys.executable, "-c", script, "import", tmp_path / "best.pt", "-o", tmp_path / "out"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    assert not made.exists()


def test_edits_survive_a_second_import(save, imports, tmp_path, capsys):
    save("small", None, False)
    assert imports() == 0
    netdef = tmp_path / "out/netdef.yaml"
    netdef.write_text(edited := netdef.read_text() + "# mine\n")
    assert imports() == 0
    save("angles", None, False)
    assert imports() == 2
    assert "netdef.yaml: was edited" in capsys.readouterr().err
    assert (netdef.read_text(), imported(tmp_path).task) == (edited, "detect")


def test_tensorrt_builds_the_blocks_that_only_imports_have(rtx, save, imports, tmp_path):
    for name in ("yolov5_experiments", "attention"):
        save(name, None, False)
        assert imports() == 0
        engine = tmp_path / f"{name}.engine"
        assert main(["build", str(tmp_path / "out/config.yaml"), "--target", "sm_89", "-o", str(engine)]) == 0
        assert engine.stat().st_size
