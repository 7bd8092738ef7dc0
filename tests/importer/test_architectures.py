"""Segmentation, face, restoration and text networks through from_module, tiny and with random weights."""

import pytest
from spandrel.architectures.Compact import Compact
from spandrel.architectures.ESRGAN import ESRGAN
from torch import nn
from torchvision.models import mobilenetv3
from torchvision.models._utils import IntermediateLayerGetter
from torchvision.models.segmentation import deeplabv3

import trtx
from tests.importer.architectures import CRNN, IResNet
from tests.importer.test_from_module import assert_same_outputs, imported, noise
from tests.zoo.upstream import UNet
from trtx import weights


def deeplab():
    dilated = mobilenetv3.InvertedResidualConfig(8, 3, 16, 8, False, "HS", 1, 2, 1)
    backbone = nn.Sequential(nn.Conv2d(3, 8, 3, 4, 1), mobilenetv3.InvertedResidual(dilated, nn.BatchNorm2d))
    head = nn.Sequential(deeplabv3.ASPP(8, (2, 4), 8), nn.Conv2d(8, 3, 1))
    return deeplabv3.DeepLabV3(IntermediateLayerGetter(backbone, {"1": "out"}), head)


# The module, its example's shape, and another size that the netdef must take.
MODELS = {
    "deeplabv3": (deeplab, (3, 32, 32), (24, 44)),
    "unet": (lambda: UNet(3, width=2), (3, 32, 32), (32, 48)),
    "iresnet": (IResNet, (3, 16, 16), (16, 16)),
    "rrdbnet": (lambda: ESRGAN(num_filters=4, num_blocks=1), (3, 8, 8), (6, 11)),
    "srvggnet": (lambda: Compact(num_feat=4, num_conv=2), (3, 8, 8), (6, 11)),
    "crnn": (lambda: CRNN(5), (1, 8, 12), (8, 20)),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_equals_the_module_under_its_own_weight_names_and_builds(name, tmp_path, rtx):
    make, shape, size = MODELS[name]
    module = make()
    path, _ = imported(module, tmp_path, noise(1, *shape))
    assert_same_outputs(path, module, noise(3, shape[0], *size), size=size)
    assert {*weights.read(tmp_path / "weights.wts").arrays} <= {*module.state_dict()}
    assert trtx.build(path, target="sm_89", batch="1:2:4", opt_level=0).plan
