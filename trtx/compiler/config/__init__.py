"""A config: how one checkpoint is deployed."""

from trtx.compiler.config.loaded import Config
from trtx.compiler.config.reading import Source, load, nearest_key
from trtx.compiler.config.settings import Settings, Shapes, Tensorrtx, Tuning

__all__ = ["Config", "Settings", "Shapes", "Source", "Tensorrtx", "Tuning", "load", "nearest_key"]
