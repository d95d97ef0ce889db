"""Tests against a real kernel, kubelet and containerd. They run inside a lab guest."""
