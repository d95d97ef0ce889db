import os
import subprocess
import sys
import threading

import psutil
import pytest

from nodekit.pleg import Relister
from nodekit.runtime import NotFoundError, ProcessRuntime
from tests.builders import refusal
from tests.wakeups import PATIENCE


@pytest.fixture
def spawn():
    """Start a process that exits with a code once its input is closed."""
    children = []

    def start(code=0):
        command = [sys.executable, "-Sc", f"import sys; sys.stdin.read(); sys.exit({code})"]
        children.append(subprocess.Popen(command, stdin=subprocess.PIPE))
        return children[-1]

    yield start
    for child in children:
        child.stdin.close()
        child.wait()


def end_without_reaping(child):
    child.stdin.close()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)


def containers(runtime):
    (pod,) = runtime.list_pods()
    return runtime.inspect_pod(pod).containers


def test_a_process_starts_dies_and_is_removed(spawn):
    runtime, child = ProcessRuntime(), spawn(3)
    relister, container_id = Relister(runtime), runtime.add("web", child, name="app")
    assert str(*relister.step().events).startswith("ContainerStarted web app (")
    end_without_reaping(child)
    assert str(*relister.step().events).endswith("): exit code 3")
    (container,) = relister.cache["web"].pod.containers
    assert (container.id, container.exit_code, container.reason) == (container_id, 3, "Error")
    runtime.remove("web", container_id)
    assert [event.type for event in relister.step().events] == ["ContainerRemoved"]
    assert runtime.list_pods() == []


def test_a_zombie_given_by_pid_has_exited_and_is_left_for_its_parent_to_reap(spawn):
    runtime, child = ProcessRuntime(), spawn(3)
    runtime.add("web", child.pid)
    end_without_reaping(child)
    assert [(each.state, each.exit_code) for each in containers(runtime)] == [("exited", None)]
    assert child.wait() == 3


def test_a_signal_is_128_and_its_number_and_a_new_run_is_a_restart(spawn):
    runtime, first = ProcessRuntime(), spawn()
    runtime.add("web", first, name="app")
    first.kill()
    first.wait()
    runtime.add("web", spawn(), name="app")
    assert [(c.restart_count, c.exit_code) for c in containers(runtime)] == [(1, None), (0, 137)]


def test_a_reused_pid_is_not_taken_for_the_process(spawn, monkeypatch):
    runtime = ProcessRuntime()
    runtime.add("web", spawn().pid)
    # What psutil finds when the pid's start time is no longer the one that it first saw.
    monkeypatch.setattr(psutil.Process, "__eq__", lambda self, other: False)
    assert [each.state for each in containers(runtime)] == ["exited"]


def test_a_child_that_was_reaped_before_it_was_added_has_its_exit_code(spawn):
    runtime, child = ProcessRuntime(), spawn(3)
    child.communicate()
    assert runtime.add("web", child) == runtime.add("web", child)
    assert [(each.state, each.exit_code) for each in containers(runtime)] == [("exited", 3)]


def test_the_exit_code_is_known_while_another_thread_waits_for_the_child(spawn):
    runtime, child = ProcessRuntime(), spawn(3)
    runtime.add("web", child)
    end_without_reaping(child)
    child._waitpid_lock.acquire()  # As a thread in `wait` holds it.
    threading.Timer(0.01, child._waitpid_lock.release).start()
    assert [each.exit_code for each in containers(runtime)] == [3]


def test_adding_a_process_twice_lists_it_once(spawn):
    runtime, child = ProcessRuntime(), spawn()
    assert runtime.add("web", child) == runtime.add("web", child.pid)
    assert len(containers(runtime)) == 1


def has_pidfds():
    try:
        os.close(os.pidfd_open(os.getpid()))
    except (AttributeError, OSError):
        return False
    return True


@pytest.mark.skipif(not has_pidfds(), reason="needs Linux 5.3")
def test_an_exit_wakes_a_loop_that_is_not_polling(spawn):
    runtime, child = ProcessRuntime(), spawn()
    runtime.add("web", child)
    relister, before = Relister(runtime), psutil.Process().num_fds()
    with relister.relists(interval="1h").start(lambda relist: None):
        assert [event.type for event in relister.take(timeout=PATIENCE)] == ["ContainerStarted"]
        child.kill()
        assert [event.type for event in relister.take(timeout=PATIENCE)] == ["ContainerDied"]
    assert psutil.Process().num_fds() <= before


def test_what_does_not_exist_is_not_found(spawn):
    runtime, child = ProcessRuntime(), spawn()
    child.kill()
    child.wait()
    with pytest.raises(NotFoundError, match=f"no process {child.pid}"):
        runtime.add("web", child.pid)
    with pytest.raises(NotFoundError, match="'web' is not listed"):
        runtime.remove("web")
    assert runtime.list_pods() == []


@pytest.mark.parametrize("process", [0, -1, 2**40, "12", None])
def test_what_is_no_process_is_refused(process):
    assert "a pid or a Popen" in str(refusal(ProcessRuntime().add, "web", process))
