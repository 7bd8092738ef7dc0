"""Builds netdefs in Python. They go through the same parser as YAML files, so the graphs are the same."""

from trtx.netdef.compose.network import Network

__all__ = ["Network"]
