import contextlib
import functools
import json
import sys
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from nodekit import Host
from nodekit.cli import main
from tests.archives import unpack
from tests.wakeups import FakeMonitor

pytest_plugins = ["nodekit.testing.fixtures"]

# Every run tries the same examples, keeps none, and passes however slow the machine is.
settings.register_profile(
    "nodekit",
    derandomize=True,
    database=None,
    max_examples=50,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("nodekit")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert (self.status, self.err) == (0, "")
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the `nodekit` command in this process, as if its output went to a pipe."""
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def host_of(tmp_path_factory):
    """Give a recording's files as a `Host`. Each is unpacked once, so do not change them."""

    @functools.cache
    def unpacked(recording):
        return Host(unpack(recording.path / "root.tar.xz", tmp_path_factory.mktemp("node")))

    return unpacked


@pytest.fixture
def monitor(monkeypatch):
    """Put a fake in pyudev's place, and give its monitor."""
    with contextlib.closing(FakeMonitor()) as fake:
        monkeypatch.setitem(sys.modules, "pyudev", fake.module)
        yield fake
