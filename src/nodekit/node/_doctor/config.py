"""What a kubelet checks before it starts."""

from __future__ import annotations

import attrs

from nodekit import qos
from nodekit._errors import ParseError
from nodekit._host import Host
from nodekit._reason import Reason
from nodekit.config import KubeletConfig
from nodekit.cpumanager import CPUManager, Topology
from nodekit.node._doctor.report import Finding
from nodekit.node._node import as_inputs, own_config, read_config

# The file is not a configuration that is wrong, but no configuration at all.
_NOT_A_CONFIG = (
    "unreadable",
    "syntax",
    "encoding",
    "too-large",
    "not-a-config",
    "unknown-release",
    "duplicate",
)
_NO_CONFIG = Reason(
    "no-config",
    "without a valid configuration, quotas, reservations and most other limits are not checked",
)
_BEFORE_RESTART = "correct it before the kubelet next starts, or it will refuse to"
_HAS_NO_EFFECT = "correct the name or remove the field; as it stands, it has no effect"


def check_config(
    config: object, host: Host, topology: Topology, machine: qos.Machine
) -> tuple[KubeletConfig | None, list[Finding | Reason]]:
    """Return the configuration if a kubelet can be running on it, and what there is to say."""
    is_own = config is None
    config = own_config(host) if is_own else config
    if as_inputs(config).is_empty:
        return None, [_NO_CONFIG]
    try:
        kubelet = _start(config, topology, machine)
    except ParseError as error:
        if is_own and error.code == "unreadable":  # As from a pod that does not mount it.
            return None, [Reason("config-unreadable", "{error}", error=str(error)), _NO_CONFIG]
        if error.code in _NOT_A_CONFIG:
            raise
        findings = list(map(_finding, error.problems))
        if any(finding.fix == _BEFORE_RESTART for finding in findings):
            return None, [*findings, _NO_CONFIG]
        kubelet = read_config(attrs.evolve(as_inputs(config), strict=False), topology)
        return kubelet, [*findings, *(n for n in kubelet.notes if n.code != "misspelt-field")]
    results: list[Finding | Reason] = list(kubelet.notes)
    if machine.cgroup_version == 1 and kubelet.needs_cgroup_v2:
        results.append(
            Finding(
                check="config",
                subject="the configuration",
                message=str(kubelet.needs_cgroup_v2),
                fix="move the node to cgroup v2, or change that field",
            )
        )
    return kubelet, results


def _start(config: object, topology: Topology, machine: qos.Machine) -> KubeletConfig:
    kubelet = read_config(config, topology)
    qos.node_allocatable(machine, settings=kubelet.qos)
    CPUManager(topology, kubelet.cpu_manager)
    return kubelet


def _finding(problem: ParseError) -> Finding:
    return Finding(
        check="config",
        subject=": ".join(problem.where) or "the configuration",
        message=problem.message,
        fix=_HAS_NO_EFFECT if problem.code == "misspelt-field" else _BEFORE_RESTART,
    )
