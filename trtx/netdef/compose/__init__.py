"""Netdefs written in Python. They are handed to the same parser as YAML's, so the graphs are the same."""

from trtx.netdef.compose.network import Network

__all__ = ["Network"]
