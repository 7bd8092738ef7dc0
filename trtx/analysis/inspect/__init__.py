"""What a config, a weight file or an engine holds, as plain records."""

from trtx.inspection.configs import ConfigReport, of_config
from trtx.inspection.engines import EngineReport, of_engine
from trtx.inspection.wts import WeightsReport, of_weights

__all__ = ["ConfigReport", "EngineReport", "WeightsReport", "of_config", "of_engine", "of_weights"]
