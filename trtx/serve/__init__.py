"""Runs many frames through an engine: sources, video, writers, Ray and Triton."""
