"""Printing: one JSON document for programs, or tables for people."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from typing import Any

from nodekit._support.lazy import import_extra


def print_json(document: Mapping[str, Any]) -> None:
    json.dump(document, sys.stdout, indent=2)  # In pieces, since the whole text can be large.
    sys.stdout.write("\n")


def require_tables() -> None:
    """Fail with the name of the extra, before a module that draws tables is imported."""
    import_extra("rich", extra="cli", purpose="output for people (anything but --json)")
