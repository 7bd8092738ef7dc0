"""Each family of models against upstream's module, its image processor and its post-processing."""

import numpy as np
import pytest
import torch
from PIL import Image

import trtx
from tests.importer.pretrained import tiny
from trtx.formats import catalog

pytestmark = pytest.mark.slow


def picture(height=90, width=120):
    colours = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC)


def frame(image):
    return np.ascontiguousarray(np.asarray(image)[..., ::-1])


def error(ours, theirs):
    theirs = np.asarray(theirs)
    assert ours.shape == theirs.shape
    return np.abs(ours - theirs).max() / np.abs(theirs).max()


def same_classes(result, model, processor, image):
    scores = model(**processor(image, return_tensors="pt")).logits[0].softmax(0).sort(descending=True)
    assert list(result.labels) == [model.config.id2label[n] for n in scores.indices.tolist()]
    assert error(result.scores, scores.values) < 0.01


def same_vector(result, model, processor, image):
    pixels = processor(image, return_tensors="pt").pixel_values
    assert error(result.vector, getattr(model, "get_image_features", model)(pixels).pooler_output[0]) < 0.02


def same_map(result, model, processor, image):
    outputs = model(**processor(image, return_tensors="pt"))
    (theirs,) = processor.post_process_semantic_segmentation(outputs, [image.size[::-1]])
    assert len(theirs.unique()) > 1
    assert (result.classes == theirs.numpy()).mean() > 0.995


def same_depth(result, model, processor, image):
    outputs = model(**processor(image, return_tensors="pt"))
    (theirs,) = processor.post_process_depth_estimation(outputs, [image.size[::-1]])
    assert error(result.depth, theirs["predicted_depth"]) < 0.02
    assert result.kind == "inverse"


# A picture's size, and the comparison, whose limit allows for resizing that differs by a grey level.
RESULTS = {
    "resnet": ((90, 120), same_classes),
    "vit": ((90, 120), same_classes),
    "segformer": ((90, 120), same_map),
    "depth_anything": ((90, 90), same_depth),  # upstream keeps the aspect, and an engine has one size
    "dinov2": ((90, 120), same_vector),
    "clip": ((90, 120), same_vector),
}


@pytest.mark.parametrize("name", tiny.OUTPUTS)
def test_a_saved_model_gives_upstreams_outputs_and_results(name, tmp_path, rtx):
    model, processor = tiny.saved(getattr(tiny, name), tmp_path / name)
    engine = trtx.build(tmp_path / name, backend="cpu", batch="1:2:2")
    images = torch.randn(2, *engine.manifest.inputs[0].shape[1:])
    size, compare = RESULTS[name]
    with trtx.load(engine) as predictor:
        (ours,) = predictor.infer(images.numpy()).values()
        assert error(ours, tiny.OUTPUTS[name](model, images)) < 1e-4
        compare(predictor(frame(picture(*size))), model, processor, picture(*size))
    assert trtx.build(tmp_path / f"{name}.trtx/config.yaml", target="sm_89", opt_level=0).plan


@pytest.mark.parametrize(
    "changes", [{}, {"use_swiglu_ffn": True, "qkv_bias": False, "mlp_ratio": 2, "layer_norm_eps": 0.01}]
)
def test_dinov2_has_the_written_netdef_which_takes_other_sizes(changes, tmp_path):
    model, _ = tiny.saved(tiny.dinov2, tmp_path / "dino", **changes)
    engine = trtx.build(tmp_path / "dino", backend="cpu", size="28:70:98")
    assert (
        (tmp_path / "dino.trtx/netdef.yaml")
        .read_text()
        .endswith(catalog.shipped("netdef")["dinov2"].read_text())
    )
    with trtx.load(engine) as predictor:
        for size in [(70, 70), (28, 98)]:
            images = torch.randn(1, 3, *size)
            assert error(predictor.infer(images.numpy())["embedding"], model(images).pooler_output) < 1e-4


def test_depth_in_metres_at_the_size_that_upstream_gives_a_wide_picture(tmp_path):
    changes = {"depth_estimation_type": "metric", "max_depth": 20}
    model, processor = tiny.saved(tiny.depth_anything, tmp_path / "metres", **changes)
    image = picture(84, 126)
    with trtx.load(trtx.build(tmp_path / "metres", backend="cpu", size="56x84")) as predictor:
        result = predictor(frame(image))
    outputs = model(**processor(image, return_tensors="pt"))
    (theirs,) = processor.post_process_depth_estimation(outputs, [(84, 126)])
    assert result.kind == "metric"
    assert error(result.depth, theirs["predicted_depth"]) < 0.02


def test_timms_resnet_by_name_gives_timms_classes(tmp_path, monkeypatch):
    import timm

    monkeypatch.chdir(tmp_path)
    with trtx.load(trtx.build("timm:resnet18.a1_in1k", backend="cpu")) as predictor:
        result = predictor(frame(picture(300, 400)))
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().requires_grad_(False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    scores, classes = model(transform(picture(300, 400))[None])[0].softmax(0).topk(5)
    names = catalog.shipped("labels")["imagenet"].read_text(encoding="utf-8").splitlines()
    assert list(result.labels) == [names[n] for n in classes]
    assert error(result.scores, scores) < 0.01
    assert (tmp_path / "resnet18.a1_in1k.trtx/netdef.yaml").exists()


def test_real_dinov2_by_name_gives_upstreams_vector(tmp_path, monkeypatch):
    from transformers import AutoImageProcessor, AutoModel

    monkeypatch.chdir(tmp_path)
    name, image = "facebook/dinov2-small", picture(300, 400)
    model, processor = AutoModel.from_pretrained(name), AutoImageProcessor.from_pretrained(name)
    images = processor(image, return_tensors="pt").pixel_values
    theirs = model.requires_grad_(False)(images).pooler_output
    with trtx.load(trtx.build(f"hf:{name}", backend="cpu")) as predictor:
        assert error(predictor.infer(images.numpy())["embedding"], theirs) < 1e-4
        assert torch.cosine_similarity(torch.tensor(predictor(frame(image)).vector), theirs) > 0.999
