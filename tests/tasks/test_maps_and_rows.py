"""The semantic, depth, embed, restore and text tasks on the CPU: against upstream, and as users run them."""

import base64
import json
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as run_lengths

torch = pytest.importorskip("torch")

import trtx  # noqa: E402
from tests import videos  # noqa: E402
from tests.tasks import tiny  # noqa: E402
from trtx import TrtxError, tasks  # noqa: E402
from trtx.analysis.check.comparing import compare  # noqa: E402
from trtx.cli import main  # noqa: E402
from trtx.formats.manifest import Preprocess  # noqa: E402
from trtx.serve.triton import stages  # noqa: E402
from trtx.tasks.image.frames import as_frame  # noqa: E402
from trtx.tasks.image.placement import place  # noqa: E402

FRAMES = [(45, 70), (13, 9), (32, 48), (2, 200)]


def result(task, output, frame=tiny.SIZE, resize="stretch", **settings):
    manifest, placement = tiny.manifest(**settings), place(frame, tiny.SIZE, Preprocess(resize=resize))
    return tasks.named(task).postprocess([output], manifest, placement, manifest.postprocess)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(line.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


@pytest.mark.parametrize("frame", FRAMES)
def test_maps_equal_those_of_transformers(frame):
    transformers = pytest.importorskip("transformers")
    logits, depth = noise(300, 8, 12), noise(*tiny.SIZE)
    outputs = SimpleNamespace(logits=torch.tensor(logits[None]), predicted_depth=torch.tensor(depth[None]))
    (classes,) = transformers.SegformerImageProcessor().post_process_semantic_segmentation(outputs, [frame])
    (right,) = transformers.DPTImageProcessor().post_process_depth_estimation(outputs, [frame])
    np.testing.assert_array_equal(result("semantic", logits, frame).classes, classes)
    np.testing.assert_allclose(result("depth", depth, frame).depth, right["predicted_depth"], atol=5e-5)


def test_a_letterbox_s_padding_stays_out_of_a_map():
    depth = np.full(tiny.SIZE, 1000, np.float32)
    depth[8:24] = noise(16, 48)
    right = torch.nn.functional.interpolate(torch.tensor(depth[None, None, 8:24]), (50, 150), mode="bicubic")
    np.testing.assert_allclose(result("depth", depth, (50, 150), "letterbox").depth, right[0, 0], atol=5e-5)


def test_one_plane_is_a_foreground_s_logit_or_probability():
    logits = noise(1, *tiny.SIZE)
    np.testing.assert_array_equal(result("semantic", logits).classes, logits[0] > 0)
    squashed = 1 / (1 + np.exp(-logits))
    np.testing.assert_array_equal(result("semantic", squashed, probabilities=True).classes, logits[0] > 0)


def test_ctc_merges_runs_before_it_drops_blanks():
    scores = np.float32(0.1 + 0.6 * np.eye(4)[[1, 1, 0, 1, 3, 2, 2, 0]])
    labels = ("a", "b", "<space>")
    found = result("text", np.log(scores) + 3, labels=labels)
    assert (found.text, found.score) == ("aa b", pytest.approx(0.7))
    found = result("text", np.roll(scores, -1, 1), labels=labels, blank="last", probabilities=True)
    assert (found.text, found.score) == ("aa b", pytest.approx(0.7))
    assert result("text", scores).text == "0 0 2 1"
    assert result("text", scores[2:3]).to_json() == {"text": "", "score": 0}


def test_a_vector_is_normalised_on_request():
    assert result("embed", np.float32([3, 4])).to_json() == {"embedding": [3, 4]}
    assert result("embed", np.float32([3, 4]), normalize=True).vector == pytest.approx([0.6, 0.8])
    assert result("embed", np.zeros(2), normalize=True).to_json() == {"embedding": [0, 0]}


@pytest.mark.parametrize("size", [(32, 48), (5, 7), (20, 131), (101, 77)])
def test_restoring_undoes_the_preprocessing_at_any_size(size):
    statistics = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}
    predictor = trtx.load(tiny.engine("restore", lines=["y: upsample(x, scale=2)"], preprocess=statistics))
    pixels = tiny.picture(size)
    np.testing.assert_array_equal(predictor(pixels).image, pixels.repeat(2, 0).repeat(2, 1))


def test_tiles_give_what_the_whole_picture_would():
    pixels = tiny.picture((90, 130))
    whole = trtx.load(tiny.engine("restore", size="90x130"))(pixels).image
    predictor = trtx.load(tiny.engine("restore"))
    assert np.ptp(whole) > 50
    for found in (predictor(pixels), predictor.tiled(pixels, overlap=0.7)):
        np.testing.assert_allclose(found.image, whole.astype(int), atol=1)
    with predictor.queue() as queue:
        with pytest.raises(TrtxError, match="never scaled"):
            queue.commit(pixels).result()
        assert queue.commit(pixels[:9, :9]).result().image.shape == (18, 18, 3)


def test_tiles_that_disagree_fade_into_each_other():
    flat = [SimpleNamespace(image=np.full((8, 100, 3), level, np.uint8)) for level in (100, 110)]
    row = tasks.named("restore").stitched(flat, np.array([(0, 0, 100, 8), (60, 0, 160, 8)])).image[0, :, 0]
    assert (row[0], row[-1], np.abs(np.diff(row.astype(int))).max()) == (100, 110, 1)


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("semantic", {"preprocess": {"resize": "crop"}}, "`resize` must be stretch or"),
        ("restore", {"preprocess": {"resize": "stretch"}}, "`resize` must be pad"),
        ("restore", {"lines": ["y: maxpool(x, k=2)"]}, "whole multiple"),
        ("depth", {"lines": ["y: relu(x)"]}, r"\[batch,1,height,width\]"),
        ("embed", {"lines": ["y: relu(x)"]}, "pooled"),
        ("text", {"lines": ["y: permute(reshape(x, to=[1152, 4]), to=[1, 0, 2])"]}, "the batch first"),
        ("text", {"labels": ["-", "a", "b", "c"]}, "none for CTC's blank"),
    ],
)
def test_what_does_not_fit_is_refused(task, settings, message):
    with pytest.raises(TrtxError, match=message):
        tiny.engine(task, **settings)


SAVED = {
    "semantic": ["a.jpg", "a.png", "clip.mp4"],
    "depth": ["a.jpg", "a.npy", "clip.mp4"],
    "embed": ["a.npy", "clip_000000.npy", "clip_000001.npy"],
    "restore": ["a.png", "clip.mp4"],
    "text": ["a.jpg", "clip.mp4"],
}


@pytest.mark.parametrize("task", tiny.NETWORKS)
def test_the_json_and_the_saved_files_hold_the_result(task, command):
    engine, pixels = tiny.engine(task).save("a.engine"), tiny.picture((50, 70))
    tiny.save("a.png", pixels)
    videos.write("clip.mp4", [np.ascontiguousarray(pixels[..., ::-1])] * 2)
    found = trtx.load(engine)(pixels)
    first, *frames = map(
        json.loads, command("run a.engine a.png clip.mp4 --json --save out").out.splitlines()
    )
    assert first == {"source": "a.png", **found.to_json()}
    assert [frame["frame"] for frame in frames] == [0, 1]
    assert sorted(path.name for path in Path("out").iterdir()) == SAVED[task]
    assert command("run a.engine a.png").out.startswith("a.png:\n  ")
    if task == "semantic":
        assert len(first["segments"]) > 2
        np.testing.assert_array_equal(Image.open("out/a.png"), found.classes)
        masks = [each["class"] * run_lengths.decode(each["mask"]) for each in first["segments"]]
        np.testing.assert_array_equal(sum(masks), found.classes)
    elif task == "depth":
        np.testing.assert_array_equal(np.load("out/a.npy"), found.depth)
        assert base64.b64decode(first["depth"]["float32"]) == found.depth.tobytes()
    elif task == "embed":
        np.testing.assert_array_equal(np.load("out/a.npy"), found.vector)
        return
    elif task == "restore":
        np.testing.assert_array_equal(cv2.imread("out/a.png"), found.image)
        np.testing.assert_array_equal(as_frame(base64.b64decode(first["image"]["png"])), found.image)
    else:
        assert set(first["text"]) == set("ab ")
    drawn, recorded = found.plot(), videos.read("out/clip.mp4")[0][1][..., ::-1]
    assert recorded.shape == drawn.shape
    assert np.abs(recorded.astype(int) - drawn).mean() < 20


@pytest.mark.parametrize("task", tiny.NETWORKS)
def test_triton_s_stages_give_the_same_json(task):
    engine, pixels = tiny.engine(task), tiny.picture((30, 40))
    predictor, encoded = trtx.load(engine), np.array([[cv2.imencode(".png", pixels)[1].tobytes()]], object)
    prepared = stages.preprocess(engine.manifest, {"image": encoded})
    outputs = {"output0": predictor.infer(prepared["tensor"])["y"], "frame": prepared["frame"]}
    assert (
        json.loads(stages.postprocess(engine.manifest, outputs)["result"][0, 0])
        == predictor(pixels).to_json()
    )


def test_eval_reads_its_flags(command):
    tiny.save("in/a.png", pixels := tiny.picture((50, 70)))
    tiny.save("truth/a.png", trtx.load(tiny.engine("semantic").save("a.engine"))(pixels).classes + 1)
    line = "eval a.engine --images in --annotations truth --json"
    assert json.loads(command(f"{line} --reduce-labels").out)["miou"] == 1
    assert "--depth-scale does not apply" in command(f"{line} --depth-scale 1000", status=2).err


@pytest.mark.parametrize("task", tiny.NETWORKS)
def test_a_build_s_check_tells_the_right_engine_from_a_wrong_one(task):
    model = tiny.model(task)
    assert not compare(tiny.engine(task), model).wrong
    *lines, last = tiny.NETWORKS[task][0]
    wrong = tiny.engine(task, lines=[*lines, f"z{last[1:]}", "y: 0.7 - 9 * z"])
    assert len(compare(wrong, model).wrong) == 2  # the output, and the result
