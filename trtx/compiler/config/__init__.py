"""A config: how one checkpoint is deployed."""

from trtx.config.loaded import Config
from trtx.config.reading import Source, load, nearest_key
from trtx.config.settings import Settings, Shapes, Tensorrtx, Tuning

__all__ = ["Config", "Settings", "Shapes", "Source", "Tensorrtx", "Tuning", "load", "nearest_key"]
