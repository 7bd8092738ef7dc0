"""Imports any module that torch.export can trace: it is traced, translated, outlined and written."""

from trtx.importer.traced.importing import from_module

__all__ = ["from_module"]
