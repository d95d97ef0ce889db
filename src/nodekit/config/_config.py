"""Finding a KubeletConfiguration in a file or object, and handing out its parts."""

from __future__ import annotations

import os
from collections.abc import Iterator

import attrs

from nodekit._errors import ParseError, expected
from nodekit._reason import Reason
from nodekit._support import documents, scalars
from nodekit._support.choice import Choice
from nodekit._support.fields import Fields, unwrap
from nodekit._thresholds import Threshold
from nodekit.cgroups._names import Driver
from nodekit.config._cpumanager import read_cpu_settings
from nodekit.config._eviction import dropped_defaults, read_eviction_settings, read_thresholds
from nodekit.config._qos import read_qos_settings
from nodekit.cpumanager._settings import Settings as CPUSettings
from nodekit.cpumanager._topology import Topology
from nodekit.eviction._settings import Settings as EvictionSettings
from nodekit.featuregates import FeatureGates
from nodekit.qos._settings import Settings as QoSSettings

_KIND = "KubeletConfiguration"
# Any of these tells a fragment without a `kind` from a file of another sort.
_FIELDS_READ = """
    cgroupDriver cgroupRoot cgroupsPerQOS cpuCFSQuota cpuCFSQuotaPeriod cpuManagerPolicy
    cpuManagerPolicyOptions enforceNodeAllocatable evictionHard evictionMinimumReclaim evictionSoft
    evictionMaxPodGracePeriod evictionPressureTransitionPeriod
    evictionSoftGracePeriod featureGates kubeReserved localStorageCapacityIsolation maxPods
    memorySwap memoryThrottlingFactor mergeDefaultEvictionSettings podPidsLimit podsPerCore
    qosReserved reservedSystemCPUs singleProcessOOMKill systemReserved topologyManagerPolicy
    topologyManagerPolicyOptions topologyManagerScope
""".split()  # noqa: SIM905


class _Enforced(Choice):
    NONE = "none"
    PODS = "pods"
    SYSTEM = "system-reserved"
    SYSTEM_CPU = "system-reserved-compressible"
    KUBE = "kube-reserved"
    KUBE_CPU = "kube-reserved-compressible"


@attrs.frozen(kw_only=True)
class KubeletConfig:
    """The settings of one kubelet. With no arguments, those of an empty configuration file.

    >>> config = KubeletConfig.from_object({"featureGates": {"MemoryQoS": True}, "maxPods": 250})
    >>> config.qos.memory_qos, config.qos.max_pods
    (True, 250)
    """

    feature_gates: FeatureGates = attrs.field(factory=FeatureGates.kubernetes, repr=False)
    cgroup_driver: Driver | None = None
    """`None` if the file does not say."""
    qos: QoSSettings = attrs.field(factory=QoSSettings)
    cpu_manager: CPUSettings = attrs.field(factory=CPUSettings)
    eviction: EvictionSettings = attrs.field(factory=EvictionSettings)
    notes: tuple[Reason, ...] = ()
    """Things that are legal, but may not be what the author meant."""

    @property
    def thresholds(self) -> tuple[Threshold, ...]:
        """The eviction thresholds, with the kubelet's defaults applied."""
        return self.eviction.thresholds

    @property
    def newest_checkpoint_version(self) -> int:
        """The newest CPU checkpoint that this kubelet can read."""
        return 3 if self.feature_gates.get("PodLevelResourceManagers") else 2

    @classmethod
    def from_object(cls, source: object, *, topology: Topology | None = None) -> KubeletConfig:
        """Read a decoded KubeletConfiguration, or the answer of the kubelet's `/configz`.

        Fields that nodekit does not use are ignored. With a `topology`, the settings are also
        checked against that machine.

        Raises:
            ParseError: With every problem found, each under its field path.
        """
        if isinstance(source, KubeletConfig):
            return source
        fields = Fields(unwrap(source))
        if (kind := fields.raw("kind")) not in (None, _KIND):
            raise expected(repr(_KIND), kind, code="not-a-config").within("kind")
        # /configz has had its defaults applied, and leaves out what is empty.
        defaulted = fields.raw("kubeletconfig") is not None
        if defaulted:
            fields = fields.child("kubeletconfig")
        elif kind is None and source and all(fields.raw(name) is None for name in _FIELDS_READ):
            raise expected(f"a {_KIND}, with that `kind`", source, code="not-a-config")

        gates = _read_gates(fields)
        enforced = fields.sequence("enforceNodeAllocatable", _Enforced)
        on_pods = not defaulted if enforced is None else "pods" in enforced
        thresholds = read_thresholds(fields, defaulted=defaulted)
        qos = read_qos_settings(fields, gates, thresholds, enforce_allocatable=on_pods)
        config = cls(
            feature_gates=gates,
            cgroup_driver=fields.get("cgroupDriver", lambda name: Driver(name) if name else None),
            qos=qos,
            eviction=read_eviction_settings(fields, gates, qos),
            cpu_manager=read_cpu_settings(fields, gates, qos.reserved, topology),
            notes=(*dropped_defaults(fields), *_surprises(fields, gates, qos), *gates.warnings),
        )
        fields.finish()
        return config


def load(path: str | os.PathLike[str], *, topology: Topology | None = None) -> KubeletConfig:
    """Read a YAML or JSON file that holds a KubeletConfiguration or `/configz` output.

    Documents of other kinds beside it, as in a kubeadm file, are passed over.
    """
    found = [document for document in documents.read_documents(path) if document is not None]
    if len(found) > 1:
        found = [d for d in found if isinstance(d, dict) and d.get("kind") == _KIND]
    try:
        if len(found) != 1:
            raise expected(f"one document of kind {_KIND}", len(found), code="not-a-config")
        return KubeletConfig.from_object(found[0], topology=topology)
    except ParseError as error:
        raise error.within(documents.display_name(path)) from None


def _read_gates(fields: Fields) -> FeatureGates:
    gates = FeatureGates.kubernetes()
    try:
        return gates.with_overrides(fields.mapping("featureGates", scalars.boolean))
    except ParseError as error:
        fields.report("featureGates", error)
        return gates


def _surprises(fields: Fields, gates: FeatureGates, qos: QoSSettings) -> Iterator[Reason]:
    if not fields.get("cgroupsPerQOS", scalars.boolean, True):
        sentence = "cgroupsPerQOS is false, so the kubelet makes no pod or QoS cgroups"
        yield Reason("no-qos-cgroups", sentence)
    if not qos.scale_quota_to_period:
        sentence = (
            "cpuCFSQuotaPeriod is {period} without the gate CustomCPUCFSQuotaPeriod: a kubelet "
            "refuses to start so, and the quotas here assume a period of 100ms"
        )
        yield Reason("period-needs-gate", sentence, period=qos.cpu_period)
    if fields.raw("memoryManagerPolicy") == "Static":
        sentence = "the memory manager is not modelled, and its hints can move a pod's CPUs"
        yield Reason("memory-manager", sentence)
    if not gates["PodLevelResources"]:
        sentence = "the gate PodLevelResources is off, but nodekit still honours spec.resources"
        yield Reason("gate-not-modelled", sentence)
