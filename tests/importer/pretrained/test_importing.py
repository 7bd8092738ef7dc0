"""Names, folders, the user's edits and refusals."""

import json
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import trtx
from tests.importer.pretrained import tiny
from trtx import cli
from trtx.errors import TrtxError
from trtx.importer.pretrained.naming import Name, parse


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def restate(folder, **keys):
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def refusal(folder="mine", **settings):
    """Return the message, once it is seen that the failure left nothing behind."""
    before = sorted(Path().rglob("*"))
    with pytest.raises(TrtxError) as caught:
        trtx.build(folder, "mine.engine", backend="cpu", **settings)
    assert sorted(Path().rglob("*")) == before
    assert ".partial" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("hf:facebook/dinov2-small", Name("hf", "facebook/dinov2-small")),
        ("HF: facebook/dinov2-small/", Name("hf", "facebook/dinov2-small")),
        ("hf:https://huggingface.co/facebook/dinov2-small", Name("hf", "facebook/dinov2-small")),
        ("timm:timm/resnet18.a1_in1k", Name("timm", "resnet18.a1_in1k")),
        ("resnet18", None),
        ("c:/models/best.pt", None),
    ],
)
def test_names_as_typed(typed, meant):
    assert parse(typed) == meant


@pytest.mark.parametrize("typed", ["hf:", "hf:../up", "hf:a/b/c", "hf:a b", "timm:local-dir:x"])
def test_what_is_no_name(typed):
    assert "is not a model's name" in refusal(typed)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert "pip install 'trtx[hub]'" in refusal("timm:resnet18")


def test_a_misspelt_name_of_timms():
    import timm  # noqa: F401

    assert "did you mean resnet18.a1_in1k" in refusal("timm:resnet18.a1_in1")


@pytest.mark.slow
class TestASavedFolder:
    def test_its_files_lie_beside_it_and_edits_are_kept(self, capsys):
        tiny.saved(tiny.dinov2, "run.v2")
        assert cli.main(["build", "run.v2/", "--backend", "cpu"]) == 0
        assert capsys.readouterr().out == "run.v2.engine\n"
        config = Path("run.v2.trtx/config.yaml")
        config.write_text(config.read_text() + "batch: 3\n")
        assert trtx.build("run.v2/config.json", backend="cpu").manifest.inputs[0].shape[0] == 3
        tiny.saved(tiny.dinov2, "run.v2", num_hidden_layers=1)
        weights = Path("run.v2.trtx/weights.wts").read_bytes()
        assert "was edited" in refusal("run.v2")
        assert Path("run.v2.trtx/weights.wts").read_bytes() == weights

    def test_trtx_import_takes_it(self):
        tiny.saved(tiny.dinov2, "mine")
        assert cli.main(["import", "mine", "-o", "new/place"]) == 0
        assert trtx.build("new/place/config.yaml", backend="cpu").manifest.task == "embed"

    def test_probe_and_inspect_take_it(self, capsys):
        tiny.saved(tiny.dinov2, "mine")
        assert cli.main(["probe", "mine", "noise:7", "--backend", "cpu"]) == 0
        assert cli.main(["inspect", "mine"]) == 0
        assert "encoder.layer" in capsys.readouterr().out

    def test_with_no_processor_it_warns(self, caplog):
        tiny.saved(tiny.dinov2, "mine")
        Path("mine/preprocessor_config.json").unlink()
        assert trtx.build("mine", backend="cpu").manifest.inputs[0].shape == (1, 3, 70, 70)
        assert "has no image processor" in caplog.text

    def test_several_labels_at_once_get_no_softmax(self, caplog):
        tiny.saved(tiny.resnet, "mine", problem_type="multi_label_classification")
        assert trtx.build("mine", backend="cpu").manifest.task is None
        assert "raw logits" in caplog.text

    def test_timms_own_folder_has_its_labels(self):
        import timm

        model = timm.create_model("test_resnet", num_classes=2)
        timm.models._hub.save_for_hf(model, "mine", {"label_names": ["ant", "bee"]}, safe_serialization=True)
        assert trtx.build("mine", backend="cpu").manifest.labels == ("ant", "bee")

    def test_its_own_code_never_runs(self):
        tiny.saved(tiny.dinov2, "mine")
        Path("mine/own.py").write_text("open('ran', 'w').close()\n")
        restate("mine", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Net"})
        trtx.build("mine", backend="cpu", trust=True)
        restate("mine", architectures=["Net"], quantization_config={"bits": 4})
        message = refusal(trust=True)
        assert all(part in message for part in ("mine: is a Net", "own code", "no task", "quantised"))
        assert not Path("ran").exists()

    def test_missing_or_damaged_weights(self):
        tiny.saved(tiny.resnet, "mine")
        path = Path("mine/model.safetensors")
        kept = {key: x.clone() for key, x in load_file(path).items() if not key.startswith("classifier")}
        save_file(kept, path, {"format": "pt"})
        assert "classifier.1.bias, classifier.1.weight" in refusal()
        path.write_bytes(path.read_bytes()[:-100])
        assert "the model cannot be loaded" in refusal()

    def test_a_size_that_the_model_does_not_take(self):
        tiny.saved(tiny.vit, "mine")
        assert "does not take a 48x48 image" in refusal(size=48)

    def test_missing_operations_are_all_listed(self, monkeypatch):
        from transformers.models.resnet.modeling_resnet import ResNetEmbeddings

        tiny.saved(tiny.resnet, "mine")
        monkeypatch.setattr(ResNetEmbeddings, "forward", lambda self, x: self.embedder(torch.lgamma(x).i0()))
        message = refusal()
        assert all(part in message for part in ("mine: ", "resnet.embedder", "lgamma", "i0"))

    def test_a_block_of_the_users_stands_for_its_class(self):
        tiny.saved(tiny.resnet, "mine")
        Path("blocks.yaml").write_text("netdef: 1\ndefine:\n  Flatten(x): flatten(x * 1)\n")
        assert cli.main(["import", "mine", "-o", "new/place", "--use", "blocks.yaml"]) == 0
        assert "Flatten(" in Path("new/place/netdef.yaml").read_text()
        assert trtx.build("new/place/config.yaml", backend="cpu").manifest.classes == 3

    def test_a_netdef_that_disagrees_is_not_kept(self, monkeypatch):
        from transformers.models.dinov2.modeling_dinov2 import Dinov2LayerScale

        tiny.saved(tiny.dinov2, "mine")
        monkeypatch.setattr(Dinov2LayerScale, "forward", lambda self, x: -x)
        assert "does not compute what the netdef dinov2 does" in refusal()
