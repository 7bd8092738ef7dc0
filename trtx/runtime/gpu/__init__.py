"""Runs a TensorRT engine on the GPU, from frame to result."""
