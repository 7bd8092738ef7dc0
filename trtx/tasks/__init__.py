"""Frames and results, and the pre- and post-processing on the CPU that the GPU's kernels must equal."""
