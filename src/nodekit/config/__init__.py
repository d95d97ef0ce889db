"""A kubelet's configuration, turned into the plain settings that each piece takes."""

from nodekit.config._config import KubeletConfig, load
from nodekit.config._flags import parse_threshold_flag

__all__ = ["KubeletConfig", "load", "parse_threshold_flag"]
