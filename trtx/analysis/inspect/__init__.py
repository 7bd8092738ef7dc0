"""What a config, a weight file or an engine holds, as plain records."""

from trtx.analysis.inspect.configs import ConfigReport, of_config
from trtx.analysis.inspect.engines import EngineReport, of_engine
from trtx.analysis.inspect.wts import WeightsReport, of_weights

__all__ = ["ConfigReport", "EngineReport", "WeightsReport", "of_config", "of_engine", "of_weights"]
