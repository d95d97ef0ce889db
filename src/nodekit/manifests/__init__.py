"""Pods from the YAML and JSON files that people have."""

from nodekit.manifests._load import Manifests, load, loads

__all__ = ["Manifests", "load", "loads"]
