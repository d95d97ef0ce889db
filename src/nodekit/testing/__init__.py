"""Builders and fakes for testing your own policies."""

from nodekit.testing._clock import FakeClock

__all__ = ["FakeClock"]
