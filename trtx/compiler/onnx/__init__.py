"""ONNX models, which TensorRT's parser turns into a network. They have no graph of ours and no reference."""

import importlib.util

from trtx.errors import TrtxError

if importlib.util.find_spec("onnx") is None:
    raise TrtxError("reading an ONNX model needs the onnx package", "pip install onnx")

from trtx.compiler.onnx.engine import build

__all__ = ["build"]
