"""The YOLO netdefs and configs against upstream's own classes, with random weights."""

from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests import upstream as theirs
from tests.models import frame
from tests.zoo.rows import decoding_errors, relative_error
from trtx import netdef, reference, weights
from trtx.compiler import config
from trtx.formats import catalog
from trtx.formats.manifest import Postprocess
from trtx.graph import BATCH
from trtx.graph.dims import symbol
from trtx.tasks import nms
from trtx.tasks.image import placement, preprocess

CONFIGS = [name for name in catalog.shipped("config") if name.startswith("yolo")]
TASKS = ("seg", "pose", "obb", "cls")
# The smallest of each netdef, and each size whose wiring differs from the smallest's.
RUN = [
    "yolov3", "yolov3-spp", "yolov3-tiny", "yolov5n", "yolov5n6", "yolov5n-seg", "yolov5n-cls", "yolov8n",
    "yolov8n-p2", "yolo11n", "yolo11l", "yolo26n", "yolo26m", "yolox-nano", "yolox-tiny",
    "yolov9t", "yolov9c", "yolov9c-seg", "yolov9e", "yolov9e-seg", "yolov10m", "yolo12n", "yolo12l",
    *(f"{family}n-{task}" for family in ("yolov8", "yolo11", "yolo26") for task in TASKS),
]  # fmt: skip

load = cache(netdef.load)


def bind(name, arrays, size, batch, **params):
    shipped = config.load(name)
    request = netdef.Request(shipped.settings.variant, {**shipped.settings.params, **params}, batch, size)
    return netdef.bind(load(shipped.netdef_path), request, weights.Weights(Path("best.wts"), arrays))


def errors_by_layer(name, one_to_one):
    """With a class count and a keypoint shape that are not the netdef's, and weights that state no shapes."""
    torch.manual_seed(0)
    images = torch.rand(2, 3, 64, 128)
    module = theirs.model(name, classes=7, keypoints=(5, 2) if "v8" in name else (5, 3))
    for path, layer in module.named_modules():
        if name == "yolo12n" and path.endswith(".pe.conv"):  # the released checkpoints have these biases
            layer.bias = torch.nn.Parameter(torch.zeros(layer.out_channels))
    theirs.randomise(module, images)
    arrays = {key: values.float().numpy().ravel() for key, values in module.state_dict().items()}
    params = {"head": "OneToOneHead"} if one_to_one and "nms-free" not in name else {}
    graph, _ = bind(name, arrays, (64, 128), 2, **params)

    expected = {}

    def keep(path, result):
        if isinstance(result, torch.Tensor):
            expected[path] = result.numpy().copy()

    for path, layer in module.named_modules():
        if layer.state_dict() and (path in graph.by_name or path in graph.layers):
            layer.register_forward_hook(lambda _, __, result, path=path: keep(path, result))
    with torch.no_grad():
        decoded = module(images)
        if one_to_one:
            decoded = module.model[-1]._inference(decoded[1]["one2one"])
    while isinstance(decoded, tuple):
        decoded = decoded[0]
    first, *others = graph.outputs.values()
    expected.pop("head", None)  # YOLOX's result, which is in its own layout
    assert {graph[path].name for path in expected} >= {*([first] if "cls" in name else others)}
    ours = reference.run(graph.with_outputs([*expected, first]), {"images": images.numpy()})
    errors = {path: relative_error(ours[path], values) for path, values in expected.items()}
    assert relative_error(*ours[first]) > 0.01, "both images give the same result, so this shows little"
    return (
        errors if "cls" in name else errors | decoding_errors(ours[first], decoded.numpy(), graph[first].op)
    )


@pytest.mark.parametrize(
    ("name", "one_to_one"),
    [
        *((name, False) for name in RUN),
        ("yolov10n-nms-free", True),
        *((name, True) for name in ("yolo26n-nms-free", "yolo26n-seg", "yolo26n-pose", "yolo26n-obb")),
    ],
)
def test_every_layer_equals_upstreams(name, one_to_one, upstream):
    errors = upstream(errors_by_layer, name, one_to_one)
    print(name, max(errors.values()))
    assert len(errors) > 30
    assert {layer: error for layer, error in errors.items() if not error < 1e-4} == {}


def test_every_netdef_is_run():
    assert {config.load(name).netdef_path for name in RUN} == {
        path for name, path in catalog.shipped("netdef").items() if name.startswith("yolo")
    }


@pytest.mark.parametrize("name", CONFIGS)
def test_every_size_has_upstreams_weights_and_takes_run_time_shapes(name, upstream):
    shipped = config.load(name)
    classes = len(shipped.read_labels("default_labels"))
    shapes = upstream(theirs.shapes, name, classes)
    size = (64 * symbol("height"), 64 * symbol("width"))
    definition = load(shipped.netdef_path)
    graph = netdef.expand(
        definition, netdef.Request(shipped.settings.variant, shipped.settings.params, BATCH, size)
    )
    ours = {key: p.shape for key, (p, _) in graph.parameters.items() if key not in graph.values}
    ignored = ("*num_batches_tracked", *definition.ignore)
    assert ours == {
        key: shape
        for key, shape in shapes.items()
        if key in ours or not any(fnmatchcase(key, glob) for glob in ignored)
    }


def preprocessed(name, image, size):
    if name.startswith("yolox"):
        from yolox.data.data_augment import preproc

        return preproc(image, size)[0]
    if name.startswith("yolov5"):
        from yolov5.utils.augmentations import classify_transforms

        return classify_transforms(size[0])(image).numpy()
    from ultralytics.data.augment import classify_transforms

    return classify_transforms(size[0])(Image.fromarray(image[..., ::-1].copy())).numpy()


@pytest.mark.parametrize("shape", [(301, 700), (533, 250)], ids=str)
@pytest.mark.parametrize("name", ["yolox-nano", "yolov5n-cls", "yolov8n-cls", "yolo11n-cls", "yolo26n-cls"])
def test_frames_are_prepared_as_upstream_prepares_them(name, shape, upstream):
    settings, image = config.load(name).settings, frame(*shape)
    size = settings.size[1]
    placed = placement.place(shape, size, settings.preprocess)
    ours = preprocess.to_tensor(image, placed, settings.preprocess)
    difference = np.abs(ours - upstream(preprocessed, name, image, size))
    assert (
        difference.max() < 1.01 / settings.preprocess.divide
    )  # Pillow's rounding may differ by a grey level
    assert difference.mean() < 1e-4


def rotated_nms(candidates, iou):
    from ultralytics.utils.nms import non_max_suppression

    return non_max_suppression(torch.from_numpy(candidates.T[None]), 0.25, iou, nc=3, rotated=True)[0].numpy()


@pytest.mark.parametrize("iou", [0.1, 0.45, 0.7])
def test_rotated_nms_keeps_what_upstream_keeps(iou, upstream):
    random = np.random.default_rng(0)
    centres, sizes, scores, angles = (
        random.uniform(low, high, (400, columns)).astype(np.float32)
        for low, high, columns in ((0, 200, 2), (4, 80, 2), (0, 1, 3), (-np.pi / 4, 3 * np.pi / 4, 1))
    )
    expected = upstream(rotated_nms, np.hstack([centres, sizes, scores, angles]), iou)
    rows = np.column_stack(
        [centres - sizes / 2, centres + sizes / 2, scores.max(1), scores.argmax(1), angles]
    )
    kept = nms.suppress(rows.astype(np.float32), Postprocess(iou=iou), rotated=True)
    assert 10 < len(expected) <= 300
    np.testing.assert_array_equal(kept[:, 4:], expected[:, 4:])
