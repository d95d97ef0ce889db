"""Comparing a node as it is with what its pods and configuration call for."""

from nodekit.node._doctor.examine import doctor
from nodekit.node._doctor.report import Finding, Report

__all__ = ["Finding", "Report", "doctor"]
