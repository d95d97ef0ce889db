"""A kubelet's configuration, turned into the plain settings that each piece takes."""

from nodekit.config._config import KubeletConfig, load

__all__ = ["KubeletConfig", "load"]
