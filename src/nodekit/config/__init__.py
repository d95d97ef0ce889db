"""A KubeletConfiguration, turned into the plain settings that each piece takes."""

from nodekit.config._config import KubeletConfig, load
from nodekit.config._eviction import parse_threshold_flag

__all__ = ["KubeletConfig", "load", "parse_threshold_flag"]
