"""A run's settings: the model, the TOML reader, and the reference written from the model."""

from coinassay.config.model import Config
from coinassay.config.reader import load_config, parse_config
from coinassay.config.search import Interval, SearchSettings

__all__ = ["Config", "Interval", "SearchSettings", "load_config", "parse_config"]
