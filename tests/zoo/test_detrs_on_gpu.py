"""Detection transformers in FP16 on a GPU. `$TRTX_TEST_IMPORTED` may hold them already imported."""

import contextlib
import io
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file

import trtx
from tests.compiler.fusion import token_graphs
from tests.importer.pretrained.imported import imported, kept_in
from tests.zoo import detrs
from trtx.analysis.evaluation import evaluate

pytestmark = pytest.mark.gpu

DETR = "facebook/detr-resnet-50"
SIDE = 640
ANNOTATIONS = "annotations/instances_val2017.json"


def make_tiny(name, scratch):
    model = detrs.tiny(name).half().float()
    model.save_pretrained(scratch)
    images = detrs.pictures()
    return scratch, images, {"rows": torch.from_numpy(detrs.upstream_rows(name, model, images))}


def with_random_weights(name, folder):
    """Returns a full-size model's config, and weights for it. RF-DETR has a netdef and no shipped config."""
    source = name
    if name == "rfdetr":
        source = folder / "config.yaml"
        settings = "task: detect\nsize: 560\npreprocess: {resize: stretch}\npostprocess: {iou: 1}\n"
        source.write_text(f"config: 1\nnetdef: rfdetr\n{settings}")
    drawn = token_graphs.drawn_weights(source)
    for key in drawn:
        if key.endswith("conv1.convolution.weight"):  # no ReLU follows, so dfine_x would grow to overflow
            drawn[key] *= 0.5**0.5
    save_file(drawn, folder / "weights.safetensors")
    return source, folder / "weights.safetensors"


def make_real(coco, _):
    """Scores transformers' own results with pycocotools. Boxes are clipped to the image, as trtx's are."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval
    from transformers import AutoImageProcessor, DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained(DETR).eval()
    processor = AutoImageProcessor.from_pretrained(DETR, size={"height": SIDE, "width": SIDE})
    truth, records = COCO(coco / ANNOTATIONS), []
    categories = {each["name"]: number for number, each in truth.cats.items()}
    for number, entry in truth.imgs.items():
        picture = Image.open(coco / "val2017" / entry["file_name"]).convert("RGB")
        with torch.no_grad():
            raw = model(**processor(picture, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(raw, 0.001, [picture.size[::-1]])
        for box, score, label in zip(found["boxes"].numpy(), found["scores"], found["labels"], strict=True):
            x1, y1, x2, y2 = box.clip(0, picture.size * 2).tolist()
            if (category := categories.get(model.config.id2label[int(label)])) is not None:
                record = {"image_id": number, "category_id": category, "score": float(score)}
                records.append(record | {"bbox": [x1, y1, x2 - x1, y2 - y1]})
    scoring = COCOeval(truth, truth.loadRes(records), "bbox")
    with contextlib.redirect_stdout(io.StringIO()):
        for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
            step()
    return f"hf:{DETR}", np.zeros((1, 1, SIDE, SIDE), np.uint8), {"map": torch.tensor(scoring.stats[0])}


def assert_gives_rows(source, fuse, images, expected, **settings):
    settings |= {"precision": "fp16", "opt_level": 0, "batch": len(images), "tuning": {"fuse": fuse}}
    rows = trtx.load(trtx.build(source, check=False, **settings)).infer({"images": images})["boxes"]
    boxes, scores = detrs.distances(rows, expected)
    print(f"boxes {boxes.round(2)} px, scores {scores.round(4)}")
    # Rounding may swap the last query that is chosen for another, whose rows then have no match.
    assert np.quantile(boxes, 0.75) < 0.5, (rows, expected)
    assert np.quantile(scores, 0.75) < 0.01, (rows, expected)


@pytest.mark.parametrize("fuse", ["off", "always"])
@pytest.mark.parametrize("name", ["rtdetr_v2", "dfine", "dfine_nano", "rfdetr"])
def test_a_tiny_detector_gives_pytorchs_objects(name, fuse, tensorrt, tmp_path):
    config, images, expected = imported(name, partial(make_tiny, name), tmp_path)
    assert_gives_rows(config, fuse, images, expected["rows"])


@pytest.mark.parametrize("fuse", ["off", "always"])
def test_ultralytics_rtdetr_gives_pytorchs_objects(fuse, tensorrt, request, tmp_path):
    folder = kept_in("ultralytics", tmp_path)
    if not (folder / "rows.npy").exists():
        folder.mkdir(exist_ok=True)
        np.save(folder / "rows.npy", request.getfixturevalue("upstream")(detrs.save_ultralytics, folder))
    checkpoint = shutil.copy(folder / "best.pt", tmp_path)  # since its import is written beside it
    assert_gives_rows(
        checkpoint, fuse, detrs.pictures().numpy(), np.load(folder / "rows.npy"), size=detrs.SIZE
    )


@pytest.mark.parametrize("fuse", ["off", "always"])
@pytest.mark.parametrize(
    "name", ["rtdetr_r18vd", "rfdetr", "dfine_n", "dfine_s", "dfine_m", "dfine_l", "dfine_x"]
)
def test_a_full_size_detector_passes_the_builds_check(name, fuse, tensorrt, tmp_path, caplog):
    source, weights = with_random_weights(name, tmp_path)
    with caplog.at_level("INFO", "trtx"):
        trtx.build(source, weights=weights, precision="fp16", opt_level=0, tuning={"fuse": fuse})
    print(*(line for line in caplog.messages if "apart on" in line or "magnifies" in line))
    assert "the engine agrees with the reference" in caplog.text


@pytest.mark.parametrize("fuse", ["off", "always"])
def test_real_detr_scores_as_in_pytorch(fuse, tensorrt, data, tmp_path):
    coco = data / "images" / "coco50"
    config, _, expected = imported("detr-resnet-50", partial(make_real, coco), tmp_path)
    engine = trtx.build(config, precision="fp16", opt_level=0, check=False, tuning={"fuse": fuse})
    ours = evaluate(engine, coco / "val2017", coco / ANNOTATIONS, iou=1).metrics["box_map"]
    print(f"DETR's mAP with fuse={fuse}: {ours:.4f}, and {expected['map']:.4f} in PyTorch")
    assert ours == pytest.approx(float(expected["map"]), abs=0.005)
