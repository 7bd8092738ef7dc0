import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from PIL import Image

import trtx
from tests import models, videos
from trtx.formats.catalog import ROOT
from trtx.serve import cluster

# Started with `ray start`, a cluster reports over the network even that its usage statistics are off.
HEAD = """
import sys, ray
context = ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=80 << 20)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""


@pytest.fixture
def engine(tmp_path):
    return trtx.build(models.hot_cell(tmp_path), tmp_path / "hot.engine", backend="cpu")


@pytest.fixture
def head():
    """The address of a real cluster that keeps to loopback, its process, and the environment to join it."""
    with tempfile.TemporaryDirectory(prefix="ray") as home:  # a socket's path must be short
        # With no such file, Ray asks each cloud's metadata address where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        environment = os.environ | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds to loopback alone
            "RAY_enable_worker_prestart": "0",
            "RAY_memory_monitor_refresh_ms": "0",
            "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", HEAD], env=environment, **pipes) as process:
            address = process.stdout.readline().strip()
            yield address, process.pid, environment
            started = psutil.Process(process.pid).children(recursive=True)
        for straggler in psutil.wait_procs(started, timeout=3)[1]:
            with suppress(psutil.NoSuchProcess):
                straggler.kill()


def reader_of(path, ancestor, run):
    """The process below `ancestor` that opens the file during the run."""
    while run.poll() is None:
        time.sleep(0.2)
        for process in psutil.Process(ancestor).children(recursive=True):
            with suppress(OSError):
                if any(link.readlink() == path for link in Path(f"/proc/{process.pid}/fd").iterdir()):
                    return process
    pytest.fail(run.stderr.read())


@pytest.mark.skipif(sys.platform != "linux", reason="the worker is found through /proc")
def test_each_image_appears_once_though_a_worker_is_killed(engine, head, tmp_path):
    address, pid, environment = head
    assert address.startswith("127.0.0.1:")
    names = [f"{index:02}.png" for index in range(48)]
    for index, name in enumerate(names):
        Image.fromarray(videos.picture(index)).save(tmp_path / name)
    # Whoever reads this pipe waits, so the run is certain to be midway and that worker to hold a share.
    gate = tmp_path / names[40]
    gate.rename(tmp_path / "whole")
    os.mkfifo(gate)
    flags = ["--ray", address, "--json", "--yolo", "labels", "--save", "out"]
    with subprocess.Popen(
        [sys.executable, "-m", "trtx", "run", engine.path, "gone.png", *names, *flags],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as run:
        lines = [run.stdout.readline()]
        with gate.open("r+b", buffering=0):
            victim = reader_of(gate.resolve(), pid, run)
            midway = len(list((tmp_path / "labels").iterdir()))
            (tmp_path / "whole").replace(gate)
            victim.kill()
        lines += run.stdout
        errors = run.stderr.read()
    assert (run.returncode, "gone.png: cannot be read" in errors) == (1, True), errors
    print(errors)
    assert 0 < midway <= 40
    results = [json.loads(line) for line in lines]
    assert [result["source"] for result in results] == names
    assert [result["detections"][0]["box"] for result in results] == list(map(videos.box, range(48)))
    assert len(list((tmp_path / "labels").iterdir())) == len(list((tmp_path / "out").iterdir())) == 48


def test_what_is_refused_before_ray_starts(engine):
    def refusal(address, source="a.png"):
        with pytest.raises(trtx.TrtxError) as caught:
            next(cluster.predict(address, engine, [Path(source)], {}))
        return str(caught.value)

    assert "takes only images" in refusal("auto", "a.mp4")
    for address in ("local", "", "ray://127.0.0.1:1"):
        assert "is not a Ray cluster's address" in refusal(address)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "no Ray cluster answers" in refusal(f"127.0.0.1:{deaf.getsockname()[1]}")
