"""What a cgroup may use, given those above it."""

import pytest

from nodekit import CPUSet, HostError
from nodekit.cgroups import CgroupValues, effective_limits
from tests.builders import Mi, refusal, write


@pytest.fixture
def v2(tmp_path):
    def make(files):
        for name, text in {"cgroup.controllers": "cpu cpuset memory", **files}.items():
            write(tmp_path / "sys/fs/cgroup" / name, text)
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("parent", "leaf", "cpus", "set_by"),
    [
        pytest.param("150000 100000", "max 100000", 1.5, "/a", id="only the parent has a quota"),
        pytest.param("max 100000", "", None, None, id="an empty file is no limit"),
        pytest.param("150000 100000", "", 1.5, "/a", id="an empty file hides no limit above"),
        pytest.param("150000 100000", "100000 50000", 1.5, "/a", id="periods differ"),
        pytest.param("150000 100000", "50000 100000", 0.5, "/a/b", id="the leaf is tighter"),
    ],
)
def test_the_tightest_quota_counts(v2, parent, leaf, cpus, set_by):
    """joblib/loky#634"""
    limits = effective_limits("/a/b", host=v2({"a/cpu.max": parent, "a/b/cpu.max": leaf}))
    assert (limits.quota_cpus, limits.quota_set_by) == (cpus, set_by)


@pytest.mark.parametrize(
    ("parent", "leaf", "memory", "set_by"),
    [(-1, -1, None, None), (Mi, -1, Mi, "/a"), (Mi, 2 * Mi, Mi, "/a"), (2 * Mi, Mi, Mi, "/a/b")],
)
def test_limits_on_each_layout(kernel, parent, leaf, memory, set_by):
    tree = kernel.tree("a")
    tree.ensure("a", CgroupValues(memory_max=parent, cpu_quota_us=75_000, cpu_period_us=50_000))
    tree.ensure("a/b", CgroupValues(memory_max=leaf))
    limits = effective_limits("/a/b", host=kernel.host)
    assert (limits.memory_bytes, limits.memory_set_by) == (memory, set_by)
    assert (limits.quota_cpus, limits.quota_set_by, limits.missing_controllers) == (1.5, "/a", ())


def test_limits_as_json_with_the_nearest_cpuset_and_a_missing_controller(v2):
    files = {"cpuset.cpus.effective": "0-7", "a/cpuset.cpus.effective": "2-3"}
    host = v2(files | {"cgroup.controllers": "cpu cpuset", "a/b/cpu.max": "50000 100000"})
    assert effective_limits("/a/b", host=host).to_dict() == {
        "quota_cpus": 0.5,
        "quota_set_by": "/a/b",
        "memory_bytes": None,
        "memory_set_by": None,
        "cpuset": "2-3",
        "missing_controllers": ["memory"],
    }


@pytest.mark.parametrize(("pid", "directory"), [(42, "42"), (None, "self")])
def test_on_v1_a_process_has_a_cgroup_for_each_controller(boot, pid, directory):
    kernel = boot("hybrid")
    kernel.tree("a").ensure("a", CgroupValues(cpu_quota_us=50_000, memory_max=Mi, cpus="1"))
    kernel.tree("b").ensure("b", CgroupValues(cpu_quota_us=10_000, memory_max=2 * Mi, cpus="2"))
    write(
        kernel.host.proc / directory / "cgroup", "3:cpuset:/\n2:cpu,cpuacct:/a\n1:memory:/b\n0::/\n"
    )
    limits = effective_limits(host=kernel.host, pid=pid)
    assert (limits.quota_cpus, limits.memory_bytes, limits.cpuset) == (0.5, 2 * Mi, CPUSet("0-7"))


@pytest.mark.parametrize("own", ["/", "/docker/abc"], ids=["own namespace", "the host's namespace"])
def test_a_container_sees_its_own_cgroup_at_the_top(v2, own):
    host = v2({"cpu.max": "200000 100000", "memory.max": "1048576"})
    write(host / "proc/self/cgroup", f"0::{own}\n")
    limits = effective_limits(host=host)
    assert (limits.quota_cpus, limits.memory_bytes, limits.memory_set_by) == (2, Mi, "/")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        pytest.param({"path": "/absent"}, "no-such-cgroup", id="no such cgroup"),
        pytest.param({"pid": 7}, "no-such-process", id="no such process"),
        pytest.param({"pid": 42}, "no-such-cgroup", id="hidden by a namespace"),
    ],
)
def test_what_cannot_be_seen_is_an_error_and_not_unlimited(v2, arguments, code):
    host = v2({})
    write(host / "proc/42/cgroup", "0::/../../other\n")
    with pytest.raises(HostError) as caught:
        effective_limits(host=host, **arguments)
    assert caught.value.code == code


@pytest.mark.parametrize("file", ["cpu.max", "memory.max", "cpuset.cpus.effective"])
def test_a_malformed_file_is_named_and_quoted(v2, file):
    error = refusal(effective_limits, "/a", host=v2({f"a/{file}": "lots"}))
    assert error.where[0].endswith(f"/a/{file}")
    assert "'lots'" in error.message


def test_a_path_cannot_climb_out(v2):
    assert "without '..'" in str(refusal(effective_limits, "/../..", host=v2({})))
