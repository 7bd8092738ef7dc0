"""A small compiler that turns chains of convolutions into one CUDA kernel each."""
