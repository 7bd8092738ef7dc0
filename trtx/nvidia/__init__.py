"""CUDA, TensorRT's plugins, and everything that differs among TensorRT's versions."""
