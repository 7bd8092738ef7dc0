"""Both kinds of plugin in the real plugin registry of NVIDIA's lean runtimes.

A Runtime needs a driver, so no engine is loaded here.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from tests.nvidia.bindings import heads
from tests.nvidia.plugins import everything
from trtx import TrtxError
from trtx.nvidia import cuda, nvinfer, plugins
from trtx.nvidia.nvinfer import trt
from trtx.nvidia.plugins import YOLO_LAYER, Format, compiler
from trtx.nvidia.plugins.fields import field_collection, field_values

ARCHITECTURE = "sm_87"
TRTX_1_BYTES = 892  # what each stored engine holds for its YoloLayer_TRT


def registered_creator(kind):
    version = plugins.registered_version(YOLO_LAYER.version, kind)
    assert nvinfer.plugin_creator(YOLO_LAYER.name, version) is None
    for _ in range(2):  # as when a process builds two engines
        assert plugins.register(YOLO_LAYER, ARCHITECTURE, kind) == kind
    creator = nvinfer.plugin_creator(YOLO_LAYER.name, version)
    assert (creator.name, creator.plugin_version) == (YOLO_LAYER.name, version)
    return creator


def check_onnx_alias(kind):
    """The ONNX parser's version of the plugin is there during the parse alone, and for each parse."""
    for _ in range(2):
        with plugins.offered(YOLO_LAYER, ARCHITECTURE, kind) as record:
            assert record.kind == kind
            assert nvinfer.plugin_creator(YOLO_LAYER.name, "1").plugin_version == "1"
            with pytest.raises(TrtxError, match="another YoloLayer_TRT version 1 is registered"):
                plugins.offered(YOLO_LAYER, ARCHITECTURE, kind).__enter__()
        assert nvinfer.plugin_creator(YOLO_LAYER.name, "1") is None


def python_plugin():
    creator = registered_creator("python")
    given = heads.use(heads.head("dfl"), Format.HALF).fields
    fields, _kept = field_collection(given)
    create = trt.IPluginCreatorV3One.create_plugin
    built = create(creator, "layer", fields, trt.TensorRTPhase.BUILD)
    loaded = create(creator, "layer", built.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME)
    stored = {field.name: field_values(field).tolist() for field in loaded.get_fields_to_serialize()}
    assert stored == {name: array.tolist() for name, array in given.items()}
    check_onnx_alias("python")


def test_the_python_plugin_is_registered_found_and_created(lean):
    lean.call(python_plugin)


def cpp_plugin():
    creator = registered_creator("cpp")
    given = heads.use(heads.head("dfl"), Format.HALF).fields
    assert {field.name for field in creator.field_names} == set(given)
    fields, _kept = field_collection(given)
    built = creator.create_plugin("layer", fields)
    assert (built.plugin_type, built.num_outputs) == (YOLO_LAYER.name, 1)
    stored = bytes(built.serialize())
    assert all(array.tobytes() in stored for array in given.values())
    assert bytes(creator.deserialize_plugin("layer", stored).serialize()) == stored
    assert len(stored) == TRTX_1_BYTES
    check_onnx_alias("cpp")

    # A plugin may have no kernel of its own, when its layers bring cubins.
    empty = replace(everything.DEFINITION, kernel="", kernels=())
    plugins.register(empty, ARCHITECTURE, "cpp")
    creator, spec = nvinfer.plugin_creator(empty.name, empty.version), everything.spec(b"cubin")
    fields, _kept = field_collection(spec.use(empty).fields)
    stored = bytes(creator.create_plugin("layer", fields).serialize())
    loaded = creator.deserialize_plugin("layer", stored)
    assert stored.endswith(spec.encode().tobytes())
    assert (loaded.num_outputs, bytes(loaded.serialize())) == (3, stored)


def headers_of(major):
    for root in filter(None, os.environ.get("TRTX_TEST_HEADERS", "").split(os.pathsep)):
        if re.search(r"MAJOR\w* +(\d+)", Path(root, "include/NvInferVersion.h").read_text())[1] == str(major):
            return root
    return None


def test_the_cpp_plugin_is_registered_created_and_serialised(lean, monkeypatch):
    root = headers_of(lean.major)
    if root is None or compiler.find_nvcc() is None:
        pytest.skip(f"needs nvcc, and TensorRT {lean.major}'s headers among TRTX_TEST_HEADERS")
    monkeypatch.setenv("TENSORRT_ROOT", root)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(lean.folder), prepend=os.pathsep)
    lean.call(cpp_plugin)


def runtime_without_a_driver():
    with pytest.raises(TrtxError, match="cannot start"):
        nvinfer.create_runtime()


def test_a_runtime_is_refused_where_tensorrt_would_crash(lean):
    if cuda.device_count():
        pytest.skip("this machine has a GPU")
    lean.call(runtime_without_a_driver)
