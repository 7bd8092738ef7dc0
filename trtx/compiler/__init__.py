"""Turns a config or an ONNX model into an engine and its manifest. It imports nothing from the runtime."""
