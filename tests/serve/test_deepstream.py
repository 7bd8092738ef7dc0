"""`trtx export deepstream`. DeepStream itself does not run here; with its headers, the box parser does."""

import configparser
import os
import subprocess

import numpy as np
import pytest

import trtx
from tests import models, networks
from tests.networks import for_tensorrt
from trtx import TrtxError
from trtx.cli import main
from trtx.formats.manifest import Postprocess, Preprocess, read_engine
from trtx.serve.deepstream import folder as deepstream

# Calls the parser as nvinfer does, on four candidates of a network of 96x64, and prints the objects.
CALLER = """
#include <dlfcn.h>
#include <cmath>
#include <iostream>
#include "nvdsinfer_custom_impl.h"
int main(int, char** words) {
    auto parse = (NvDsInferParseCustomFunc)dlsym(dlopen(words[1], RTLD_LAZY), "NvDsInferParseTrtx");
    float rows[4][6] = {{-4, 8, 20, 99, .5, 1}, {1, 1, 9, 9, .5, 0},
                        {NAN, 1, 9, 9, .9, 1}, {1, 1, 9, 9, .9, 2}};
    NvDsInferLayerInfo layer{};
    layer.inferDims = {2, {4, 6}, 24}, layer.layerName = "head", layer.buffer = rows;
    std::vector<NvDsInferObjectDetectionInfo> objects;
    if (!parse({layer}, {96, 64, 3}, {2, {.6, .25}, {}}, objects)) return 1;
    for (auto x : objects)
        std::cout << x.classId << ' ' << x.left << ' ' << x.top << ' ' << x.width << ' ' << x.height;
}
"""


@pytest.fixture
def engine(tmp_path):
    return trtx.build(models.detector(tmp_path, "batch: 1:2:4"), backend="cpu", labels=["a;b", "c\nd", "e"])


def parsed(path):
    config = configparser.ConfigParser()
    config.read(path)
    return dict(config["property"]) | dict(config["class-attrs-all"])


def test_the_command_writes_a_config_that_names_its_files(engine, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for_tensorrt(engine).save("my best.engine")
    assert main(["export", "deepstream", "my best.engine"]) == 0
    assert capsys.readouterr().out == "deepstream/my_best/config_infer.txt\n"
    home = tmp_path / "deepstream/my_best"
    config = parsed(home / "config_infer.txt")
    assert read_engine(home / config["model-engine-file"]).plan == engine.plan
    assert (home / config["labelfile-path"]).read_text() == "a,b\nc d\ne\n"
    assert config["custom-lib-path"] in (home / "build.sh").read_text()
    assert f"bool {config['parse-bbox-func-name']}(" in (home / "parser.cpp").read_text()
    keys = ("batch-size", "num-detected-classes", "symmetric-padding", "cluster-mode", "nms-iou-threshold")
    assert [config[key] for key in keys] == ["4", "3", "1", "2", "0.45"]


def test_nvinfers_formula_gives_the_engines_input(engine, tmp_path):
    preprocess = Preprocess(resize="stretch", order="bgr", mean=(0.1, 0.2, 0.3), std=0.5)
    changed = for_tensorrt(engine, preprocess=preprocess, postprocess=Postprocess(iou=1))
    config = parsed(deepstream.export(changed, tmp_path / "out"))
    fed = float(config["net-scale-factor"]) * (200 - np.array(config["offsets"].split(";"), float))
    np.testing.assert_allclose(fed, (200 / 255 - np.array([0.1, 0.2, 0.3])) / 0.5)
    assert [config[key] for key in ("model-color-format", "maintain-aspect-ratio", "cluster-mode")] == [
        "1",
        "0",
        "4",
    ]


def test_the_remedy_gives_an_input_that_is_taken(rtx, tmp_path):
    path = models.write(tmp_path, "tuned", models.DETECTOR.replace("s=4, p=1", "s=2, p=2"))
    with pytest.raises(TrtxError, match=f"(?s)not the plain FP32 NCHW.*with {deepstream.PLAIN_INPUT}"):
        deepstream.export(for_tensorrt(trtx.build(path, target="sm_89")), tmp_path / "out")
    plain = tmp_path / "plain.engine"
    assert (
        main(["build", str(path), "-o", str(plain), "--target", "sm_89", *deepstream.PLAIN_INPUT.split()])
        == 0
    )
    assert deepstream.export(for_tensorrt(read_engine(plain)), tmp_path / "out").exists()


def test_what_nvinfer_would_get_wrong_is_refused(engine, tmp_path):
    def built(name, **settings):
        return for_tensorrt(trtx.build(networks.write(tmp_path, name), backend="cpu", **settings))

    for refused, message in (
        (engine, "CPU engine"),
        (built("yolov8-obb"), "only upright boxes"),
        (built("yolov5", layout="end2end"), "(?s)layout is end2end.*--layout trtx"),
        (for_tensorrt(engine, preprocess=Preprocess(std=(1, 2, 3))), "std differs"),
        (for_tensorrt(engine, preprocess=Preprocess(resize="crop")), "centre crop"),
    ):
        with pytest.raises(TrtxError, match=message):
            deepstream.export(refused, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(TrtxError, match="did not write"):
        deepstream.export(for_tensorrt(engine), tmp_path.parent, tmp_path.name)


@pytest.mark.skipif("DEEPSTREAM_ROOT" not in os.environ, reason="needs DeepStream's and TensorRT's headers")
def test_the_parser_clips_boxes_and_drops_the_rest(engine, tmp_path):
    home = deepstream.export(for_tensorrt(engine), tmp_path / "my models").parent
    subprocess.run(["sh", home / "build.sh"], check=True)
    includes = [f"-I{os.environ['DEEPSTREAM_ROOT']}/sources/includes", "-I/usr/local/cuda/include"]
    command = ["g++", "-w", *includes, "-xc++", "-", "-ldl", "-o", tmp_path / "caller"]
    subprocess.run(command, input=CALLER, text=True, check=True)
    assert subprocess.check_output([tmp_path / "caller", home / "libtrtx_parser.so"]) == b"1 0 8 20 56"
