"""An exported repository in a real Triton server, the one in NVIDIA's PyTriton wheel.

That server has the Python backend and no TensorRT, so a Python model runs the CPU engine in the plan's place.
"""

import json
import os
import platform
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import trtx
from tests import models, networks
from tests.networks import for_tensorrt, png
from trtx.serve.triton import repository as triton

pytestmark = pytest.mark.skipif(
    not os.environ.get("TRTX_TEST_TRITON"),
    reason="set TRTX_TEST_TRITON=1 to download a Triton server and run it",
)
ROOT = Path(__file__).parents[2]
ON_THE_CPU = """
from pathlib import Path
import triton_python_backend_utils as triton
import trtx

class TritonPythonModel:
    def execute(self, requests):
        predictor = trtx.load(Path(__file__).with_name("cpu.engine"))
        results = (predictor.infer({x.name(): x.as_numpy() for x in r.inputs()}) for r in requests)
        return [triton.InferenceResponse([triton.Tensor(*pair) for pair in x.items()]) for x in results]
"""


def unpack_server(folder):
    libc, version = platform.libc_ver()
    recent = libc == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 35)
    if not (recent and platform.machine() == "x86_64" and sysconfig.get_config_var("Py_ENABLE_SHARED")):
        pytest.skip("Triton needs x86-64, glibc 2.35 and a Python with a shared library")
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, "nvidia-pytriton==0.7.0"]
    if (done := subprocess.run(download, capture_output=True, text=True)).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no Triton: {done.stderr[-300:]}")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    root = folder / "pytriton/tritonserver"
    stub = root / f"python_backend_stubs/3.{sys.version_info.minor}/triton_python_backend_stub"
    if not stub.exists():
        pytest.skip("this Triton has no backend for this Python")
    for program in (root / "bin/tritonserver", Path(shutil.copy(stub, root / "backends/python"))):
        program.chmod(0o755)
    return root


def export(config, repository, name):
    engine = trtx.build(config, backend="cpu")
    triton.export(for_tensorrt(engine), repository, name)
    home = repository / f"{name}_engine"
    text = (home / "config.pbtxt").read_text()
    text = text.replace('platform: "tensorrt_plan"', 'backend: "python"').replace("KIND_GPU", "KIND_CPU")
    (home / "config.pbtxt").write_text(text)
    (home / "1/model.py").write_text(f"import sys\nsys.path += {[str(ROOT), *sys.path]}\n{ON_THE_CPU}")
    return trtx.load(engine.save(home / "1/cpu.engine"))


@pytest.fixture
def serve(tmp_path):
    grpc = pytest.importorskip("tritonclient.grpc")
    root, started = unpack_server(tmp_path / "server"), []

    def start(repository):
        venv.create(home := tmp_path / "python")  # Triton takes the first Python on the PATH
        pip = [sys.executable, "-m", "pip", "--python", home, "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, "-r", next(repository.glob("*/1/requirements.txt"))], check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [
            *(
                root / "bin/tritonserver",
                f"--model-repository={repository}",
                "--disable-auto-complete-config",
            ),
            *(f"--backend-directory={root / 'backends'}", "--allow-http=false", "--allow-metrics=false"),
            *("--grpc-address=127.0.0.1", f"--grpc-port={port}", "--exit-timeout-secs=5"),
            "--backend-config=python,shm-default-byte-size=1048576",
        ]
        python = {
            "PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
        }
        started.append(server := subprocess.Popen(command, env=os.environ | python))
        while server.poll() is None:
            with socket.socket() as caller:
                if caller.connect_ex(("127.0.0.1", port)) == 0:
                    direct = [("grpc.enable_http_proxy", 0)]
                    return grpc.InferenceServerClient(f"127.0.0.1:{port}", channel_args=direct)
            time.sleep(0.1)
        pytest.fail("Triton refused the repository")

    yield start
    for server in started:
        server.send_signal(signal.SIGINT)
        server.wait(120)


def test_triton_serves_trtxs_results(serve, tmp_path):
    from tritonclient.grpc import InferenceServerException, InferInput

    repository = tmp_path / "models"
    masks = networks.write(tmp_path, "yolov8-seg", "batch: 1:2:4\nlabels: [a, caf\u00e9, '\"']")
    predictors = {
        "masks": export(masks, repository, "masks"),
        "one": export(models.classifier(tmp_path), repository, "one"),
    }
    edited = repository / "one_postprocess/config.pbtxt"
    edited.write_text(edited.read_text().replace('string_value: "5"', 'string_value: "2"'))
    client = serve(repository)

    def ask(name, *files):
        image = InferInput("image", [len(files), 1], "BYTES")
        image.set_data_from_numpy(np.array([[data] for data in files], object))
        return [
            json.loads(text) for (text,) in client.infer(name, [image], client_timeout=120).as_numpy("result")
        ]

    frames = [models.frame(40 + 20 * seed, 100, seed) for seed in range(4)]
    with pytest.raises(InferenceServerException, match="image 1: is not an image"):
        ask("masks", png(frames[0]), b"text")
    assert ask("masks", *map(png, frames)) == [x.to_json() for x in predictors["masks"].batch(frames)]
    with ThreadPoolExecutor(4) as clients:
        answers = list(clients.map(lambda frame: ask("masks", png(frame)), frames))
    assert answers == [[predictors["masks"](frame).to_json()] for frame in frames]
    assert answers[0][0]["detections"]
    assert ask("one", png(frames[0])) == [{"classes": predictors["one"](frames[0]).to_json()["classes"][:2]}]
