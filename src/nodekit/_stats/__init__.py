"""The kubelet's `/stats/summary` document. A number that was not measured is `None`."""

from nodekit._stats.parts import (
    CPUStats,
    FilesystemStats,
    MemoryStats,
    PidStats,
    Pressure,
    Stall,
    SwapStats,
    VolumeStats,
)
from nodekit._stats.summary import ContainerStats, NodeStats, PodStats, Summary, Usage

__all__ = [
    "CPUStats",
    "ContainerStats",
    "FilesystemStats",
    "MemoryStats",
    "NodeStats",
    "PidStats",
    "PodStats",
    "Pressure",
    "Stall",
    "Summary",
    "SwapStats",
    "Usage",
    "VolumeStats",
]
