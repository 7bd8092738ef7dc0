import lzma
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from trtx.errors import TrtxError
from trtx.formats.catalog import ROOT
from trtx.weights import export, read


class Detect(nn.Module):
    def __init__(self):
        super().__init__()
        self.nc, self.stride = 2, torch.tensor([8.0, 16.0])
        self.register_buffer("anchors", torch.tensor([[[1.0, 2.0]], [[3.0, 4.0]]]))
        self.m = nn.ModuleList([nn.Conv2d(1, 7, 1)])


@pytest.fixture(autouse=True)
def best(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRTX_CACHE", str(tmp_path / "cache"))
    model = nn.ModuleDict({"model": nn.Sequential(nn.Conv2d(3, 1, 1), Detect())}).half()
    model.names = {1: "dog", 0: "cat"}
    torch.save({"model": None, "ema": model, "opt": {"imgsz": 320, "project": Path("runs")}}, "best.pt")
    return Path("best.pt")


@pytest.fixture(autouse=True)
def publisher(best, monkeypatch):
    state = SimpleNamespace(body=best.read_bytes(), status=200, missing=0, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            self.send_response(state.status)
            self.send_header("Content-Length", str(len(state.body) + state.missing))
            self.end_headers()
            self.wfile.write(state.body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("TRTX_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        server.shutdown()


def test_anchor_head_and_facts(best):
    assert export(best) == Path("weights/best.wts")
    weights = read(Path("weights/best.wts"))
    assert weights.arrays["model.1.anchor_grid"].tolist() == [8, 16, 48, 64]
    assert weights.arrays["model.1.strides"].tolist() == [8, 16]
    facts = weights.facts
    assert (facts.labels, facts.task, facts.size) == (("cat", "dog"), "detect", (320, 320))
    assert (facts.params, facts.shapes["model.1.anchors"]) == ({"classes": 2}, (2, 1, 2))


def test_a_stored_anchor_grid_wins_over_the_anchors(best):
    head = Detect()
    head.register_buffer("anchor_grid", torch.full((2, 1, 1, 1, 1, 2), 32.0))
    torch.save({"model": nn.ModuleDict({"model": nn.Sequential(nn.Conv2d(3, 1, 1), head)})}, best)
    arrays = read(export(best)).arrays
    assert arrays["model.1.anchors"].tolist() == [4, 4, 2, 2]
    assert arrays["model.1.anchor_grid"].tolist() == [32] * 4


def test_output_folder(best, tmp_path):
    assert export(best, tmp_path) == tmp_path / "best.wts"
    assert export(best, "new/") == Path("new/best.wts")


def test_never_overwrites_the_checkpoint(best):
    before = best.read_bytes()
    Path("link.wts").symlink_to(best)
    for output in (best.resolve(), "link.wts"):
        with pytest.raises(TrtxError, match="the checkpoint itself"):
            export(best, output)
    assert best.read_bytes() == before


def test_type_applies_only_where_the_checkpoint_is_silent(best, caplog):
    torch.save({"w": torch.ones(1)}, "plain.pth")
    assert read(export("plain.pth", kind="cls")).facts.task == "classify"
    assert read(export(best, kind="seg")).facts.task == "detect"
    assert "seg is ignored" in caplog.text


def test_nan_keeps_the_old_output(best):
    before = export(best).read_bytes()
    torch.save({"good": torch.ones(1), "bad": torch.tensor([1, torch.nan])}, best)
    with pytest.raises(TrtxError, match="NaN or infinity in bad"):
        export(best)
    assert Path("weights/best.wts").read_bytes() == before


def test_script_runs_from_any_folder():
    command = [sys.executable, ROOT / "tools/gen_wts.py", "-w", "best.pt", "-o", "out.wts", "-t", "detect"]
    assert subprocess.check_output(command, text=True) == "out.wts\n"
    assert read(Path("out.wts")).facts.labels == ("cat", "dog")


def test_download_happens_once_with_progress(publisher, capsys):
    assert export("yolov5s.pt") == export("yolov5s") == Path("weights/yolov5s.wts")
    assert publisher.requests == ["/ultralytics/yolov5/releases/download/v7.0/yolov5s.pt"]
    assert "100%" in capsys.readouterr().err


def test_only_a_bare_known_name_that_is_absent_downloads(best, publisher):
    best.rename("yolov8n.pt")
    export("yolov8n")
    with pytest.raises(TrtxError, match="give just yolov5s"):
        export("runs/yolov5s.pt")
    with pytest.raises(TrtxError, match="did you mean yolov5"):
        export("yolov5z.pt")
    assert not publisher.requests


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"missing": 9}, "cut off"), ({"status": 404}, "404"), ({"body": b"<html>"}, "not a PyTorch")],
)
def test_failed_download_leaves_nothing(best, publisher, fault, cause):
    vars(publisher).update(fault)
    with pytest.raises(TrtxError, match=cause):
        export("yolox_s")
    assert [path for path in Path().rglob("*") if path.is_file()] == [best]


def test_matches_tensorrtx(data):
    Path("theirs.wts").write_bytes(lzma.decompress((data / "models/yolov5n.wts.xz").read_bytes()))
    assert export(data / "models/yolov5n.pt").read_bytes().split() == Path("theirs.wts").read_bytes().split()


@pytest.mark.parametrize(
    ("name", "entries", "task", "params"),
    [
        ("yolov8n", 355, "detect", {"classes": 80}),
        ("yolo11n-pose", 541, "pose", {"classes": 1, "keypoints": [17, 3]}),
        ("yolo26n-seg", 844, "segment", {"classes": 80}),
    ],
)
def test_ultralytics(data, name, entries, task, params):
    weights = read(export(data / f"models/{name}.pt"))
    assert (len(weights.arrays), weights.facts.task, weights.facts.params) == (entries, task, params)
    assert (weights.facts.labels[0], weights.facts.size) == ("person", (640, 640))
