"""Pods as the kubelet sees them: defaulted, summed and classified."""

from nodekit._pod.container import Container, ContainerKind
from nodekit._pod.pod import Pod, Volume
from nodekit._pod.qos_class import QoSClass
from nodekit._pod.resources import ResourceList, Resources

__all__ = ["Container", "ContainerKind", "Pod", "QoSClass", "ResourceList", "Resources", "Volume"]
