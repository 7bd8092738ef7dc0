"""Imports a model of transformers or timm, by its name or from the folder that it was saved in."""
