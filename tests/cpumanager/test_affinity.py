"""Pinning a child with several threads. The test process itself is never moved."""

import os
import subprocess
import sys

import psutil
import pytest

from nodekit import CPUSet, HostError
from nodekit.cpumanager import allowed_cpus, pin_process
from tests.builders import refusal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="threads are pinned only on Linux")

ALLOWED = CPUSet(os.sched_getaffinity(0) if sys.platform == "linux" else 0)
LAST = CPUSet(max(ALLOWED))
NO_SUCH_PID = 2**22 + 1  # Above the largest that Linux can give out.
needs_two_cpus = pytest.mark.skipif(len(ALLOWED) < 2, reason="needs two CPUs to choose between")

CHILD = """
import sys, threading

for line in sys.stdin:
    if line.strip():
        from nodekit.cpumanager import pin_process
        pin_process(line.strip())
    thread = threading.Thread(target=threading.Event().wait, daemon=True)
    thread.start()
    print(thread.native_id, flush=True)
"""


class Child:
    def __init__(self, process):
        self._process, self.pid, self.threads = process, process.pid, [process.pid]
        for _ in range(3):
            self.start_thread()

    def start_thread(self, *, after_pinning_itself_to=""):
        print(after_pinning_itself_to, file=self._process.stdin, flush=True)
        self.threads.append(int(self._process.stdout.readline()))

    @property
    def affinities(self):
        return [CPUSet(os.sched_getaffinity(thread)) for thread in self.threads]


@pytest.fixture
def child():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", CHILD], text=True, **pipes) as process:
        yield Child(process)


def failure(function, *args, **kwargs):
    with pytest.raises(HostError) as caught:
        function(*args, **kwargs)
    return caught.value.code


def test_allowed_cpus_is_this_processs_affinity_by_default(child):
    assert allowed_cpus() == allowed_cpus(child.pid) == ALLOWED


@needs_two_cpus
def test_every_thread_is_pinned_and_later_ones_inherit_it(child):
    pin_process(LAST, pid=child.pid)
    child.start_thread()
    assert child.affinities == [LAST] * 5
    assert (allowed_cpus(child.pid), allowed_cpus()) == (LAST, ALLOWED)
    pin_process(str(ALLOWED), pid=child.pid)
    assert child.affinities == [ALLOWED] * 5


@needs_two_cpus
def test_a_process_pins_itself_by_default(child):
    child.start_thread(after_pinning_itself_to=LAST)
    assert child.affinities == [LAST] * 5


@needs_two_cpus
def test_a_thread_that_starts_during_the_pinning_is_caught(child, monkeypatch):
    list_threads = psutil.Process.threads

    def list_and_then_start_one(process):
        listed = list_threads(process)
        if len(listed) == 4:
            child.start_thread()
        return listed

    monkeypatch.setattr(psutil.Process, "threads", list_and_then_start_one)
    pin_process(LAST, pid=child.pid)
    assert child.affinities == [LAST] * 5


@pytest.mark.parametrize(
    "cpus", [LAST | 8191, CPUSet(8191), CPUSet(65535)], ids=["some", "all", "the largest id"]
)
def test_cpus_that_do_not_exist_are_an_error_and_not_left_out(child, cpus):
    assert failure(pin_process, cpus, pid=child.pid) == "cpus-not-allowed"
    assert child.affinities == [ALLOWED] * 4


@needs_two_cpus
def test_a_refusal_at_the_last_thread_puts_each_back_as_it_was(child, monkeypatch):
    os.sched_setaffinity(child.threads[1], [min(ALLOWED)])
    before, affinity = child.affinities, psutil.Process.cpu_affinity

    def refusing(thread, cpus=None):
        if cpus and thread.pid == child.threads[-1]:
            raise psutil.AccessDenied(thread.pid)
        return affinity(thread, cpus)

    monkeypatch.setattr(psutil.Process, "cpu_affinity", refusing)
    assert failure(pin_process, LAST, pid=child.pid) == "not-permitted"
    assert child.affinities == before


def test_a_process_that_does_not_exist():
    assert failure(allowed_cpus, NO_SUCH_PID) == "no-such-process"
    assert failure(pin_process, ALLOWED, pid=NO_SUCH_PID) == "no-such-process"


def test_a_platform_without_affinity(monkeypatch):
    monkeypatch.delattr(psutil.Process, "cpu_affinity")
    assert failure(allowed_cpus) == "unsupported"


def test_no_cpus_is_refused_and_does_not_mean_all(child):
    assert "at least one CPU" in str(refusal(pin_process, "", pid=child.pid))


@pytest.mark.parametrize("pid", [0, -1, "self"])
def test_what_is_no_process_id_is_refused(pid):
    assert "a process id of 1 or more" in str(refusal(allowed_cpus, pid))
