"""Cgroup names for both drivers, and cgroup values as the files of v1 or v2."""

from typing import TYPE_CHECKING

from nodekit._support.lazy import lazy_exports

__all__ = [
    "CgroupName",
    "CgroupValues",
    "Driver",
    "WeightFormula",
    "detect_driver",
    "detect_version",
    "detect_weight_formula",
]

if TYPE_CHECKING:
    from nodekit.cgroups._cpu import WeightFormula
    from nodekit.cgroups._detect import detect_driver, detect_version, detect_weight_formula
    from nodekit.cgroups._names import CgroupName, Driver
    from nodekit.cgroups._values import CgroupValues
else:
    __getattr__, __dir__ = lazy_exports(__name__, "._cpu", "._names", "._values", "._detect")
