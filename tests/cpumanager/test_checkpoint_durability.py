"""Whatever befalls a write, the checkpoint holds the old state or the new."""

import errno
import io
import itertools
import os
import signal
import stat
import subprocess
import sys
import time
from random import Random

import pytest

from nodekit._support import atomic
from nodekit.cpumanager import (
    CheckpointError,
    CheckpointFile,
    CPUManager,
    State,
    encode_checkpoint,
    synthetic_topology,
)
from tests.builders import guaranteed, write
from tests.machines import static

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")

MACHINE = synthetic_topology(cores_per_socket=4)
PRELUDE = """
import sys
from nodekit.cpumanager import CheckpointFile, State

file = CheckpointFile(sys.argv[1])

def generation(n):
    return State(shared="0-5", assignments={f"pod-{n}": {"app": "6-7"}})
"""
SAVES_FOR_EVER = """
import itertools
for n in itertools.count(1):
    file.save(generation(n), replacing=generation(n - 1))
    print(n, flush=True)
"""
PAUSES_AFTER_EACH_FILE_OPERATION = """
def pause(frame, event, function):
    if event == "c_return" and function.__name__ in ("open", "write", "flush", "fsync", "replace"):
        print(function.__name__, flush=True)
        sys.stdin.readline()

old, new = generation(0), generation(1)
file.save(old, replacing=old)  # So that nothing is left to import.
sys.setprofile(pause)
file.save(new, replacing=old)
sys.setprofile(None)
"""
HAS_ROOM_FOR_50_BYTES = """
import resource
from nodekit.cpumanager import CheckpointError, CPUManager, Settings, synthetic_topology

machine = synthetic_topology(cores_per_socket=4)
manager = CPUManager(machine, Settings(policy="static", reserved_cpus="0"), store=file)
resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))
try:
    manager.remove("pod-0")
except CheckpointError as error:
    print(error.code, error.__cause__.errno, manager.state == generation(0))
"""


def generation(n):
    return State(shared="0-5", assignments={f"pod-{n}": {"app": "6-7"}})


OLD = encode_checkpoint(generation(0))


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "cpu_manager_state", OLD)


@pytest.fixture
def writer(path):
    children = []

    def start(script):
        command = [sys.executable, "-B", "-c", PRELUDE + script, path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        children.append(subprocess.Popen(command, text=True, bufsize=1, **pipes))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


def kill(child):
    os.kill(child.pid, signal.SIGKILL)
    assert child.wait() == -signal.SIGKILL


def files(path):
    return {each.name: each.read_bytes() for each in path.parent.iterdir()}


@pytest.mark.parametrize("seed", range(8))
def test_a_writer_killed_at_a_random_moment(path, writer, seed):
    rng, child = Random(seed), writer(SAVES_FOR_EVER)
    saved = [child.stdout.readline() for _ in range(rng.randint(1, 5))]
    time.sleep(rng.uniform(0, 0.005))  # This picks the moment. Any moment must do.
    kill(child)
    last = int([*saved, *child.stdout][-1])
    manager = CPUManager(MACHINE, static(), store=CheckpointFile(path))
    assert manager.state in (generation(last), generation(last + 1))
    assert manager.admit(guaranteed("next", 1)).state == CheckpointFile(path).load()


def test_a_writer_killed_after_each_file_operation(path, writer):
    operations = writer(PAUSES_AFTER_EACH_FILE_OPERATION).communicate("")[0].split()
    assert [name for name in operations if name != "open"] == [
        "write",
        "flush",
        "fsync",
        "replace",
        "fsync",
    ]
    for last in range(operations.index("write") - 1, len(operations)):
        write(path, OLD)
        child = writer(PAUSES_AFTER_EACH_FILE_OPERATION)
        child.stdin.write("\n" * last)
        done = [line.strip() for line in itertools.islice(child.stdout, last + 1)]
        kill(child)
        assert CheckpointFile(path).load() == generation(1 if "replace" in done else 0)


def test_a_write_that_the_kernel_cuts_short(path, writer):
    report, _ = writer(HAS_ROOM_FOR_50_BYTES).communicate()
    assert report.split() == ["write-failed", str(errno.EFBIG), "True"]
    assert files(path) == {path.name: OLD}


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class HalfWritten(io.FileIO):
    def write(self, data):
        super().write(data[: len(data) // 2])
        no_space()


def is_directory(descriptor):
    return stat.S_ISDIR(os.fstat(descriptor).st_mode)


FAILING_CALLS = {
    "create": ("open", lambda path, flags, *_: flags & os.O_CREAT),
    "fsync": ("fsync", lambda descriptor: not is_directory(descriptor)),
    "rename": ("replace", lambda *_: True),
    "directory sync": ("fsync", is_directory),
}


@pytest.fixture(params=["write", *FAILING_CALLS])
def fill_disk(request, monkeypatch):
    """Make one step of a write fail from now on, until `monkeypatch.undo`."""
    if request.param == "write":
        return lambda: monkeypatch.setattr(atomic, "open", HalfWritten, raising=False)
    name, fails = FAILING_CALLS[request.param]
    real = getattr(os, name)

    def call(*args, **kwargs):
        return no_space() if fails(*args) else real(*args, **kwargs)

    return lambda: monkeypatch.setattr(os, name, call)


@pytest.mark.parametrize(
    ("method", "argument"), [("admit", guaranteed("db", 2)), ("remove", "pod-0")], ids=type
)
def test_a_full_disk_leaves_memory_and_disk_as_they_were(
    path, fill_disk, monkeypatch, method, argument
):
    manager = CPUManager(MACHINE, static(), store=CheckpointFile(path))
    fill_disk()
    with pytest.raises(CheckpointError, match="No space left on device") as caught:
        getattr(manager, method)(argument)
    assert (caught.value.code, caught.value.where) == ("write-failed", (str(path),))
    assert (manager.state, files(path)) == (generation(0), {path.name: OLD})

    monkeypatch.undo()
    getattr(manager, method)(argument)
    assert generation(0) != manager.state == CheckpointFile(path).load()


def test_a_full_disk_at_the_first_start_leaves_no_file(path, fill_disk):
    path.unlink()
    fill_disk()
    with pytest.raises(CheckpointError, match="No space left on device"):
        CPUManager(MACHINE, static(), store=CheckpointFile(path))
    assert files(path) == {}


def test_with_no_room_for_a_backup_nothing_is_repaired(path, fill_disk):
    write(path, b"junk")
    fill_disk()
    with pytest.raises(CheckpointError, match="No space left on device"):
        CheckpointFile(path).repair(MACHINE, static())
    assert files(path) == {path.name: b"junk"}
