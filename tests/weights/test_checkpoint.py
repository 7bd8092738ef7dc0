import io
import os
import pickle
import struct
import tarfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from trtx.errors import TrtxError
from trtx.weights.checkpoint import damage_reported, load

SAVERS = {
    "zip": torch.save,
    "legacy": lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=False),
    "safetensors": save_file,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "best.pt"


def assert_same(arrays, state):
    assert arrays.keys() == state.keys()
    for name, tensor in state.items():
        assert arrays[name].shape == tensor.shape
        assert np.array_equal(arrays[name], tensor.detach().double().numpy())


@pytest.mark.parametrize("layout", SAVERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_state_dicts(path, layout, dtype):
    state = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3)).to(dtype).state_dict()
    state["empty"] = torch.zeros(0, 2)
    SAVERS[layout](state, path)
    assert_same(load(path).arrays, state)


@pytest.mark.parametrize("layout", ["zip", "legacy"])
def test_module_tree(path, layout):
    shared = nn.Conv2d(2, 4, 3, stride=2, bias=False).to(memory_format=torch.channels_last)
    model = nn.Sequential(shared, nn.Sequential(nn.BatchNorm2d(4), shared))
    model.register_buffer("cache", torch.ones(2), persistent=False)
    model.register_buffer("view", torch.arange(24.0).view(4, 6)[1:, ::2].T)
    model.register_buffer("expanded", torch.arange(2.0).expand(3, 2))
    SAVERS[layout]({"model": nn.DataParallel(model), "ema": None}, path)
    checkpoint = load(path)
    assert_same(checkpoint.arrays, model.state_dict())
    assert list(checkpoint.arrays) == list(model.state_dict())
    conv = checkpoint.model.children["0"]
    assert (conv.class_name, conv.attributes["stride"]) == ("torch.nn.modules.conv.Conv2d", (2, 2))
    assert conv is checkpoint.model.children["1"].children["1"]


def test_tar_layout(path):
    def pickles(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    members = {
        "storages": pickles(1, (7, "cpu", torch.FloatStorage))
        + struct.pack("<q5f", 5, *range(5))
        + pickles([]),
        "tensors": pickles(1, (9, 7, torch.FloatTensor)) + struct.pack("<i4x5q", 2, 2, 2, 1, 2, 1),
        "pickle": b"(dVw\nctorch.nn.parameter\nParameter\n(P9\ntRs.",
    }
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    assert load(path).arrays["w"].tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod."])
@pytest.mark.parametrize("key", ["state_dict", "model", "ema", "generator"])
def test_nesting_and_prefixes(path, key, prefix):
    state = nn.Linear(2, 2).state_dict()
    torch.save({key: {prefix + name: value for name, value in state.items()}, "loss": torch.ones(1)}, path)
    assert_same(load(path).arrays, state)


def test_prefers_ema(path):
    ema = nn.Linear(2, 2)
    torch.save({"model": nn.Linear(2, 2), "ema": ema}, path)
    assert_same(load(path).arrays, ema.state_dict())


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("layout", ["zip", "legacy"])
def test_hostile_pickle_runs_nothing(path, tmp_path, layout):
    marker = str(tmp_path / "ran")
    calls = [
        Call(os.mkdir, marker),
        Call(exec, f"open({marker!r}, 'w')"),
        Call(pickle.loads, pickle.dumps(Call(os.mkdir, marker))),
        Call(getattr, Call(__import__, "os"), "mkdir"),
    ]
    SAVERS[layout]({"model": {"w": torch.ones(1)}, "calls": calls}, path)
    checkpoint = load(path)
    assert list(tmp_path.iterdir()) == [path]
    assert checkpoint.saved["calls"][0].arguments == (marker,)
    assert checkpoint.saved["calls"][3].class_name == "builtins.getattr"


@pytest.mark.parametrize("layout", SAVERS)
def test_truncation(path, layout):
    SAVERS[layout]({"w": torch.ones(64)}, path)
    whole = path.read_bytes()
    for length in range(0, len(whole), 13):
        path.write_bytes(whole[:length])
        with pytest.raises(TrtxError, match=r"best\.pt: "):
            load(path)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ({"epoch": 3}, "holds no tensors"),
        ({"a": {"w": torch.ones(1)}, "b": {"w": torch.ones(1)}}, "several models: a, b"),
        ({"w": torch.eye(2).to_sparse()}, "w is not a plain dense tensor"),
        ({"w": torch.ones(1, dtype=torch.complex64)}, "w cannot be read"),
        ({"w": torch.ones(1).expand(1 << 40)}, "does not fit its storage"),
    ],
)
def test_refusals(path, saved, cause):
    torch.save(saved, path)
    with pytest.raises(TrtxError, match=cause):
        load(path)


def test_module_that_contains_itself(path):
    model = nn.Linear(1, 1)
    model._modules["again"] = model
    torch.save(model, path)
    with pytest.raises(TrtxError, match="contains itself"):
        load(path)


def test_running_out_of_memory_is_not_called_damage(tmp_path):
    with pytest.raises(TrtxError, match="not enough memory"), damage_reported(tmp_path / "a.pt"):
        np.empty(1 << 60, np.uint8)
