"""What a fake host's cgroups use."""

from __future__ import annotations

import attrs


@attrs.frozen(kw_only=True)
class Load:
    working_set_bytes: int = 0
    cache_bytes: int = 0
    swap_usage_bytes: int = 0
    cpu_ns: int = 0
    processes: int = 0
    pages_scanned: int = 0
    oom_kills: int = 0
    pressure_percent: float = 0.0

    def __add__(self, other: Load) -> Load:
        """Stalls do not add up, so a parent shows the worst of its children's."""
        sums = {f.name: getattr(self, f.name) + getattr(other, f.name) for f in attrs.fields(Load)}
        sums["pressure_percent"] = max(self.pressure_percent, other.pressure_percent)
        return Load(**sums)
