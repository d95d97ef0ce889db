"""`CgroupEvictor` on made-up cgroups, which list only children that these tests start."""

import contextlib
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from nodekit import Pod, Reason
from nodekit.cgroups import CgroupError, CgroupTree
from nodekit.eviction import CgroupEvictor, Eviction
from nodekit.testing import FakeClock, pod
from tests.builders import write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it signals through Linux's /proc")


class Kernel:
    """A clock that, whenever it is slept on, takes the children that have died off its cgroups."""

    def __init__(self, root):
        self.root, self.clock = root, FakeClock()
        self.monotonic = self.clock.monotonic
        self.alive, self.ended, self.owners = {}, {}, {}
        write(root / "sys/fs/cgroup/cgroup.controllers", "memory\n")

    def cgroup(self, pod_name):
        return self.root / f"sys/fs/cgroup/kubepods/burstable/poduid-{pod_name}"

    def start(self, name, *, listed_in="web", owner="web", stubborn=False):
        script = "trap '' TERM; exec cat" if stubborn else "exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        child = subprocess.Popen(["sh", "-c", script], bufsize=0, **pipes)
        procs = self.cgroup(listed_in) / name / "cgroup.procs"
        self.alive[name] = child, procs
        self.owners[child.pid] = owner and SimpleNamespace(pod_uid=f"uid-{owner}")
        assert self.answers(child)
        write(procs, f"{child.pid}\n")

    def answers(self, child):
        """A process that has been sent a fatal signal echoes nothing more, so there is no race."""
        with contextlib.suppress(BrokenPipeError):
            child.stdin.write(b".")
        return child.stdout.read(1) == b"."

    def sleep(self, seconds):
        for name, (child, procs) in list(self.alive.items()):
            if not self.answers(child):
                write(procs, "")
                child.communicate()
                self.ended[name] = signal.Signals(-child.returncode).name, round(self.clock.now)
                del self.alive[name], self.owners[child.pid]
        self.clock.sleep(max(seconds, 0.25))

    def evict(self, name, *, grace):
        eviction = Eviction(
            pod=Pod.from_object(pod(name)),
            grace_seconds=grace,
            message="",
            reason=Reason("test", "a test"),
            is_disruption=True,
        )
        CgroupEvictor(CgroupTree(self.root), clock=self)(eviction)

    def survivors(self):
        return [name for name, (child, _) in self.alive.items() if self.answers(child)]


@pytest.fixture
def kernel(tmp_path):
    yield (kernel := Kernel(tmp_path))
    for child, _ in kernel.alive.values():
        child.kill()
        child.communicate()


@pytest.fixture(params=["by descriptor", "by pid, as before Linux 5.3"])
def vouched(kernel, monkeypatch, request):
    """The ownership check knows this test's children, and no other process."""
    monkeypatch.setattr("nodekit.eviction._evictor.identify_process", kernel.owners.get)
    if request.param != "by descriptor":
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    return kernel


def test_a_listed_process_that_the_real_kernel_puts_in_no_such_pod_is_never_signalled(kernel):
    kernel.start("stranger")
    with pytest.raises(CgroupError) as caught:
        kernel.evict("web", grace=1)
    assert caught.value.code == "still-running"
    assert kernel.survivors() == ["stranger"]


def test_a_pod_that_heeds_sigterm_is_not_waited_for_or_killed(vouched):
    vouched.start("app")
    kill = write(vouched.cgroup("web") / "cgroup.kill", "")
    vouched.evict("web", grace=60)
    assert vouched.ended == {"app": ("SIGTERM", 0)}
    assert (vouched.monotonic(), kill.read_text()) == (0.25, "")


@pytest.mark.parametrize(("grace", "killed_at"), [(5, 5), (0, 1), (-1, 1)])
def test_sigterm_then_at_least_a_second_of_grace_then_sigkill(vouched, grace, killed_at):
    vouched.start("app")
    vouched.start("stubborn", stubborn=True)
    vouched.start("neighbour", listed_in="db", owner="db")
    vouched.evict("web", grace=grace)
    assert vouched.ended == {"app": ("SIGTERM", 0), "stubborn": ("SIGKILL", killed_at)}
    assert vouched.survivors() == ["neighbour"]


def test_only_the_pods_own_cgroup_kill_is_written(vouched):
    vouched.start("stubborn", stubborn=True)
    own = vouched.cgroup("web")
    files = [write(each / "cgroup.kill", "") for each in (own, own.parent, vouched.cgroup("db"))]
    vouched.evict("web", grace=1)
    assert [file.read_text() for file in files] == ["1", "", ""]


@pytest.mark.parametrize("owner", ["db", None], ids=["another pod's", "no pod's"])
def test_a_listed_pid_that_is_not_the_pods_survives(vouched, owner):
    vouched.start("app")
    vouched.start("outsider", owner=owner)
    with pytest.raises(CgroupError, match="still there after SIGKILL"):
        vouched.evict("web", grace=1)
    assert (vouched.ended, vouched.survivors()) == ({"app": ("SIGTERM", 0)}, ["outsider"])


def test_a_pod_without_a_cgroup_has_already_gone(vouched):
    vouched.start("app")
    vouched.evict("we", grace=60)
    assert (vouched.monotonic(), vouched.survivors()) == (0, ["app"])


def test_a_refused_signal_says_what_is_needed(vouched, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    vouched.start("app")
    with monkeypatch.context() as patch:
        patch.setattr(os, "kill", refuse)
        patch.setattr(signal, "pidfd_send_signal", refuse, raising=False)
        with pytest.raises(CgroupError, match="needs root or CAP_KILL") as caught:
            vouched.evict("web", grace=1)
    assert caught.value.code == "EPERM"
