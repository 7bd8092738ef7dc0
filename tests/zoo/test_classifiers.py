"""The classifiers and U-Net against the modules that they describe."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image

from tests.primitives import assert_close
from tests.zoo import upstream
from trtx import netdef, reference, weights
from trtx.cli.demo import PHOTOGRAPH
from trtx.compiler import config, model
from trtx.formats import catalog
from trtx.graph import ops
from trtx.tasks.image.placement import place
from trtx.tasks.image.preprocess import to_tensor

FAMILIES = (
    "mlp", "lenet", "alexnet", "vgg", "resnet", "squeezenet", "densenet", "mobilenet_v2", "mobilenet_v3",
    "shufflenet_v2", "efficientnet", "convnext", "vit", "unet",
)  # fmt: skip
NETDEFS = {family: netdef.load(catalog.find("netdef", family)) for family in FAMILIES}
VARIANTS = {name: family for family, each in NETDEFS.items() for name in each.variants or [family]}
CONFIGS = [name for name in VARIANTS if name in catalog.shipped("config")]
SIZES = {"mlp": (28, 28), "lenet": (32, 32), "alexnet": (99, 131), "vit": (64, 96), "unet": (35, 50)}


def bound(name, arrays, tmp_path, **request):
    definition = NETDEFS[VARIANTS[name]]
    wanted = netdef.Request(name if definition.variants else None, **request)
    return netdef.bind(definition, wanted, weights.Weights(tmp_path / "model.wts", arrays))[0]


def assert_same_layers(graph, module, images):
    expected = {}

    def record(path):
        return lambda _, __, y: expected.setdefault(path, []).append(y.numpy().copy())

    for path, child in module.named_modules():
        child.register_forward_hook(record(path or "logits"))
        if isinstance(child, torch.nn.BatchNorm2d | torch.nn.LayerNorm):  # too small an effect to see
            (norm,) = (node for key, (_, node) in graph.parameters.items() if key == f"{path}.weight")
            assert norm.op.epsilon == child.eps, path
    with torch.no_grad():
        first, second = module(images).numpy()
    assert np.abs(first - second).max() > 1e-2 * np.abs(first).max(), "the result hardly depends on the image"

    paired = [path for path in expected if path in graph.by_name or path in graph.layers]
    assert {node.name for node in graph.nodes if isinstance(node.op, ops.Conv | ops.Linear)} <= {*paired}
    ours = reference.run(graph.with_outputs(paired), {"images": images.numpy()})
    for path in paired:
        (theirs,) = expected[path]
        assert_close(ours[path].squeeze(), theirs.squeeze(), 1e-4)


@pytest.mark.parametrize("name", [*CONFIGS, "vgg11_bn", "unet_bilinear"])
def test_it_matches_upstream_layer_by_layer(name, tmp_path):
    size = SIZES.get(VARIANTS[name], (65, 96))
    torch.manual_seed(1)
    channels = 1 if name in ("mlp", "lenet") else 3
    images = torch.randn(2, channels, *size) + torch.randn(2, channels, 1, 1)
    module = upstream.randomised(upstream.outline(name, size=size).to_empty(device="cpu"), images)
    arrays = {key: values.float().numpy().ravel() for key, values in module.state_dict().items()}
    assert_same_layers(bound(name, arrays, tmp_path, batch=2, size=size), module, images)


@pytest.mark.parametrize("name", [name for name in VARIANTS if name not in CONFIGS])
def test_the_other_variants_have_upstreams_weights(name):
    graph = netdef.expand(NETDEFS[VARIANTS[name]], netdef.Request(name, {"classes": 7}))
    ours = {key: p.shape for key, (p, _) in graph.parameters.items() if key not in graph.values}
    theirs = upstream.outline(name).state_dict()
    assert ours == {key: x.shape for key, x in theirs.items() if not key.endswith("num_batches_tracked")}


@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in ("mlp", "lenet", "unet")])
def test_a_wide_image_is_prepared_as_upstream_prepares_it(name):
    if upstream.is_from_timm(name):
        published = timm.get_pretrained_cfg(name).to_dict()
        transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=published))
    else:
        transform = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    picture, loaded = Image.open(PHOTOGRAPH).resize((701, 300)), config.load(name)
    settings, (image,) = loaded.settings, model.unbound(loaded).graph.inputs
    placement = place((300, 701), image.shape[2:], settings.preprocess)
    ours = to_tensor(np.asarray(picture)[..., ::-1], placement, settings.preprocess)
    np.testing.assert_allclose(
        ours, transform(picture).numpy(), atol=2.5 / 255 / min(settings.preprocess.std)
    )


def test_hugging_faces_names_give_the_same_vit_as_timms(tmp_path):
    images = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    sizes = {"img_size": 32, "embed_dim": 48, "depth": 2, "num_heads": 3, "num_classes": 7}
    module = upstream.randomised(timm.models.VisionTransformer(**sizes))
    renamed = {
        "cls_token": "vit.embeddings.cls_token", "pos_embed": "vit.embeddings.position_embeddings",
        "patch_embed.proj": "vit.embeddings.patch_embeddings.projection", "blocks": "vit.encoder.layer",
        "norm.": "vit.layernorm.", "norm1": "layernorm_before", "norm2": "layernorm_after",
        "attn.proj": "attention.output.dense", "mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense",
        "head": "classifier",
    }  # fmt: skip
    arrays = {}
    for key, values in module.state_dict().items():
        for old, new in renamed.items():
            key = key.replace(old, new)
        parts = ["query", "key", "value"] if "qkv" in key else [""]
        for part, rows in zip(parts, values.chunk(len(parts)), strict=True):
            arrays[key.replace("attn.qkv", f"attention.attention.{part}")] = rows.numpy().ravel()
    request = netdef.Request(None, {"width": 48, "depth": 2, "heads": 3}, 2, (32, 32))
    definition = netdef.load(catalog.find("netdef", "vit_hf"))
    graph, _ = netdef.bind(definition, request, weights.Weights(tmp_path / "vit.wts", arrays))
    with torch.no_grad():
        assert_close(reference.run(graph, {"images": images.numpy()})["logits"], module(images).numpy(), 1e-4)
