import pytest

from nodekit import Host, HostError
from nodekit.qos import Machine, read_machine
from tests.builders import refusal
from tests.sysfs import CPUS, small_host, write_files

POOLS = "sys/kernel/mm/hugepages"


@pytest.mark.parametrize(
    ("files", "facts"),
    [
        pytest.param({}, {}, id="only CPUs and memory are needed"),
        pytest.param(
            {"proc/meminfo": "Novel(x): ?\nMemTotal: 8388608 kB\nSwapTotal: 1024 kB"},
            {"swap_bytes": "1Mi"},
            id="swap, among lines of a newer kernel",
        ),
        pytest.param(
            {"proc/sys/kernel/pid_max": 4194304, "proc/sys/kernel/threads-max": 30000},
            {"max_pids": 30000},
            id="the lower of the two limits on pids",
        ),
        pytest.param(
            {
                f"{POOLS}/hugepages-2048kB/nr_hugepages": 8,
                f"{POOLS}/hugepages-1048576kB/nr_hugepages": 0,
            },
            {"hugepages": {"2Mi": 8, "1Gi": 0}},
            id="every huge page size, empty pools too",
        ),
        pytest.param(
            {"sys/fs/cgroup/memory/memory.limit_in_bytes": 1},
            {"cgroup_version": 1, "swap_accounting": False},
            id="v1 without swap accounting",
        ),
        pytest.param(
            {"sys/fs/cgroup/cgroup.controllers": "", "sys/fs/cgroup/init.scope/memory.max": "max"},
            {"swap_accounting": False},
            id="v2 without swap accounting",
        ),
    ],
)
def test_what_is_read(tmp_path, files, facts):
    host = write_files(tmp_path, small_host() | files)
    assert read_machine(host) == Machine(num_cpus=4, memory_bytes="8Gi", **facts)


def test_given_sizes_need_no_files(tmp_path):
    machine = read_machine(Host(tmp_path), num_cpus=2, memory_bytes="1Gi")
    assert machine == Machine(num_cpus=2, memory_bytes="1Gi")


@pytest.mark.parametrize("name", ["proc/meminfo", f"{CPUS}/online"])
def test_a_missing_file_is_named(tmp_path, name):
    with pytest.raises(HostError) as caught:
        read_machine(write_files(tmp_path, small_host() | {name: None}))
    assert (caught.value.code, caught.value.where) == ("missing-file", (str(tmp_path / name),))


@pytest.mark.parametrize(
    "name", ["proc/meminfo", "proc/sys/kernel/pid_max", f"{POOLS}/hugepages-2048kB/nr_hugepages"]
)
def test_a_malformed_file_is_named_and_quoted(tmp_path, name):
    error = refusal(read_machine, write_files(tmp_path, small_host() | {name: "junk"}))
    assert error.where == (str(tmp_path / name),)
    assert "got 'junk'" in error.message
