"""Pods as the kubelet sees them: defaulted, summed and classified."""

from nodekit._pod.container import Container, ContainerKind
from nodekit._pod.pod import Pod
from nodekit._pod.qos_class import QoSClass
from nodekit._pod.reading import active_pods, read_pods
from nodekit._pod.resources import ResourceList, Resources
from nodekit._pod.restarting import RestartPolicy, RestartRule
from nodekit._pod.toleration import Toleration
from nodekit._pod.volume import Mount, Volume

__all__ = [
    "Container",
    "ContainerKind",
    "Mount",
    "Pod",
    "QoSClass",
    "ResourceList",
    "Resources",
    "RestartPolicy",
    "RestartRule",
    "Toleration",
    "Volume",
    "active_pods",
    "read_pods",
]
