"""Compiles the layers of a narrow transformer, such as a DETR's decoder, into a few CUDA kernels.

graph --patterns--> attention as one op --regions--> regions --program--> kernels --source--> CUDA --layer-->
a plugin layer for each region. docs/fusion.md describes it.

Tokens are a tensor of [batch, tokens, ...], and a token's features are all the later axes, flattened.
"""
