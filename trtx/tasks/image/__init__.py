"""Decodes images, and prepares them for a network on the CPU, as the GPU's letterbox must too."""
