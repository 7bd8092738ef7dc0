"""from_module on published models and on hand-written ones. Every import checks itself with the probe."""

import itertools
from collections import OrderedDict, namedtuple

import pytest
import timm
import torch
import torchvision
from torch import nn

import trtx
from tests.primitives import assert_close
from tests.zoo.upstream import randomised
from trtx import TrtxError, from_module, weights


class Own(nn.Module):
    """A module whose forward is a function of itself and its inputs."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *x):
        return self.function(self, *x)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def imported(module, folder, *inputs, **options):
    path = from_module(randomised(module, *inputs), inputs, folder, **options)
    return path, (folder / "netdef.yaml").read_text()


def assert_same_outputs(path, module, *inputs, **settings):
    """On an engine of its own, so that nothing rests on the import's check alone."""
    engine = trtx.build(path, backend="cpu", batch=len(inputs[0]), **settings)
    names = [tensor.name for tensor in engine.manifest.inputs]
    ours = trtx.load(engine).infer({name: x.numpy() for name, x in zip(names, inputs, strict=True)})
    with torch.no_grad():
        theirs = torch.utils._pytree.tree_leaves(module(*(x.clone() for x in inputs)))
    for actual, expected in zip(ours.values(), theirs, strict=True):
        assert_close(actual, expected.float().numpy(), 1e-4)
    return list(ours)


def test_a_resnet_is_blocks_and_takes_its_own_state_dict_at_any_size(tmp_path):
    module = torchvision.models.resnet18(num_classes=3)
    options = {"task": "classify", "labels": ("a", "b: c", "no"), "preprocess": {"mean": (0.5, 0.4, 0.3)}}
    path, text = imported(module, tmp_path, noise(1, 3, 32, 32), **options)
    assert "  layer1: repeat(2, BasicBlock(c=64))\n" in text
    assert len(text.splitlines()) < 45
    with torch.no_grad():
        module.fc.weight.neg_()
    weights.write(tmp_path / "later.wts", {key: x.float().numpy() for key, x in module.state_dict().items()})
    assert_same_outputs(path, module, noise(3, 3, 40, 56), size=(40, 56), weights=tmp_path / "later.wts")
    manifest = trtx.build(path, backend="cpu").manifest
    assert (manifest.labels, manifest.preprocess.mean) == (options["labels"], (0.5, 0.4, 0.3))


PUBLISHED = {
    "timm-efficientnet-same-padding": lambda: timm.create_model("test_efficientnet", pad_type="same"),
    "timm-convnext": lambda: timm.create_model("test_convnext", depths=(1, 1, 2, 1)),
    "timm-vit": lambda: timm.create_model("test_vit", img_size=32, depth=2, dynamic_img_size=False),
    "torchvision-vit": lambda: torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 32),
    "torchvision-swin": lambda: torchvision.models.SwinTransformer([4, 4], 8, [2], [2], [3, 3]),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_models(name, tmp_path, rtx):
    module = PUBLISHED[name]()
    path, text = imported(module, tmp_path, noise(1, 3, 32, 32))
    assert_same_outputs(path, module, noise(3, 3, 32, 32))
    if "swin" not in name:  # whose position biases are gathered from a table
        assert {*weights.read(tmp_path / "weights.wts").arrays} <= {*module.state_dict()}
    assert "define:" in text
    assert "softmax" not in text
    assert max(map(len, text.splitlines())) <= 121
    assert trtx.build(path, target="sm_89", batch="1:2:4", opt_level=0).plan


def each(*layers):
    return Own(lambda m, x: [layer(x) for layer in m.layers], layers=nn.ModuleList(layers))


class Fusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.x = nn.Linear(5, 4)

    def forward(self, maps, extra):
        gate = self.x(extra).sigmoid()
        return maps * gate[..., None, None], gate


class Twins(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.fuse, self.unused = nn.Conv2d(3, 4, 3), Fusion(), nn.Linear(2, 2)

    def forward(self, left, right, facts):
        maps, gate = self.fuse(self.shared(left) - self.shared(right), facts)
        return {"maps": maps, "scores": namedtuple("Scores", "gate again facts")(gate, gate, facts)}


def test_several_inputs_and_outputs_keep_their_names(tmp_path):
    module, inputs = Twins(), (noise(2, 3, 8, 8), noise(2, 3, 8, 8).flip(2), noise(2, 5))
    path, text = imported(module, tmp_path, *inputs)
    names = assert_same_outputs(path, module, *inputs)
    assert names == ["maps", "scores_gate", "scores_again", "scores_facts"]
    assert "  left: [3, 8, 8]\n  right: [3, left.h, left.w]\n  facts: [5]\n" in text
    assert "  fuse as scores_gate, maps: Fusion(" in text
    assert 'ignore: ["unused.*"]' in text


def test_any_name_of_a_child_is_safe(tmp_path):
    names = ["a: b\n#", "null", "class", "nearest", "_", "out", "output", "relu", "größe", "c", "x", "a-b"]

    def summed(m, x):
        return sum(itertools.accumulate(m.children(), lambda y, child: child(y), initial=x))

    inner = [Own(summed, **{name: nn.Linear(3, 3) for name in names}) for _ in range(2)]
    module = nn.Sequential(OrderedDict(output=inner[0], input=inner[1]))
    assert_same_outputs(imported(module, tmp_path, noise(1, 3))[0], module, noise(2, 3))


def test_a_lone_layer_in_training_and_in_fp16_is_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in (nn.BatchNorm1d(3), nn.BatchNorm1d(3).half()):
        dtype = module.weight.dtype
        assert from_module(module, noise(2, 3).to(dtype)).resolve() == tmp_path / "batchnorm1d/config.yaml"
        assert (module.training, module.weight.dtype, module.num_batches_tracked) == (True, dtype, 0)
    assert "running_var" in weights.read(tmp_path / "batchnorm1d/weights.wts").arrays


def test_a_module_that_takes_one_batch_size(tmp_path):
    module = Own(lambda m, x: m.fc(x.view(1, 12)), fc=nn.Linear(12, 2))
    path, text = imported(module, tmp_path, noise(1, 3, 4))
    assert "only a batch of 1" in text
    assert_same_outputs(path, module, noise(1, 3, 4) + 1)


class Hyperbolic(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)

    def forward(self, x):
        return self.fc(x).sinh()


BLOCKS = """\
netdef: 1
define:
  Hyperbolic(x):
    fc: Linear(c=3)
    out: (exp(fc) - LAST * exp(-fc)) / 2
"""


def test_an_unknown_operation_gets_a_skeleton_and_then_the_users_block_is_checked(tmp_path):
    module = nn.Sequential(nn.Linear(2, 3), nn.Sequential(Hyperbolic(), nn.Tanh()))
    with pytest.raises(TrtxError, match=r"(?s)1\.0 is a Hyperbolic.*calls sinh.*define:") as caught:
        imported(module, tmp_path / "model", noise(1, 2))
    assert {"  Hyperbolic(x):", "    fc: Linear(c=3)"} <= {*caught.value.hints}
    assert not (tmp_path / "model").exists()

    blocks = tmp_path / "my blocks.yaml"
    blocks.write_text(BLOCKS.replace("LAST", "2"))
    with pytest.raises(TrtxError, match=r"(?s)does not compute.*first divergence: 1\.0\n"):
        imported(module, tmp_path / "model", noise(1, 2), use=blocks)
    blocks.write_text(BLOCKS.replace("LAST", "1"))
    assert_same_outputs(imported(module, tmp_path / "model", noise(1, 2), use=blocks)[0], module, noise(4, 2))


@pytest.mark.parametrize(
    ("module", "example", "message"),
    [
        (
            nn.Sequential(Own(lambda _, x: x if x.sum() > 0 else -x)),
            noise(1, 2),
            "(?s)^0 is a Own.*cannot trace",
        ),
        (nn.MaxPool2d(2, dilation=2), noise(1, 1, 8, 8), "(?s)the model is a MaxPool2d.*with dilation"),
        (Own(lambda _, x: x + torch.rand(2)), noise(1, 2), "calls rand"),
        (Own(lambda _, x: x.long()), noise(1, 2), "dtype=torch.int64"),
        (Own(lambda _, x: x + torch.arange(x.shape[0])[:, None]), noise(1, 2), "does not compute"),
        (Own(lambda _, x: None), noise(1, 2), "returns no tensor"),
        (nn.Linear(3, 2), noise(1, 2), "fails on the example"),
        (nn.Linear(2, 2), noise(2), "needs the same batch"),
        (nn.Embedding(2, 2), torch.zeros(1, 2).long(), "a tensor of torch.int64"),
        ("best.pt", noise(1, 2), "trtx import"),
    ],
)
def test_refusals(module, example, message, tmp_path):
    with pytest.raises(TrtxError, match=message):
        from_module(module, example, tmp_path)


def test_a_bad_setting_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(TrtxError, match="resize"):
        from_module(nn.Linear(2, 2), noise(1, 2), tmp_path / "model", preprocess={"resise": "crop"})
    assert not (tmp_path / "model").exists()
