import pytest

from nodekit import Host
from nodekit.cgroups import (
    CgroupName,
    detect_driver,
    detect_kubepods,
    detect_version,
    detect_weight_formula,
)
from tests.builders import refusal
from tests.sysfs import write_files

UNIFIED = {"cgroup.controllers": "cpu memory"}


@pytest.fixture
def mount(tmp_path):
    def build(files):
        write_files(tmp_path, files)
        return Host(tmp_path / "root", cgroup=tmp_path)

    return build


def groups(names):
    return {f"{name}/cgroup.procs": "" for name in names.split()}


def weights(directory, pod, *containers):
    children = {f"{directory}/c{n}/cpu.weight": weight for n, weight in enumerate(containers)}
    return {**UNIFIED, f"{directory}/cpu.weight": pod, **children}


@pytest.mark.parametrize(
    ("files", "version"),
    [
        pytest.param({}, None, id="nothing mounted"),
        pytest.param({"cgroup.controllers": "cpu"}, 2, id="unified"),
        pytest.param({"cgroup.controllers": ""} | groups("memory"), 2, id="a group named memory"),
        pytest.param(groups("cpu,cpuacct"), 1, id="legacy"),
        pytest.param({"unified/cgroup.controllers": ""} | groups("memory"), 1, id="hybrid"),
    ],
)
def test_version(mount, files, version):
    assert detect_version(mount(files)) == version


@pytest.mark.parametrize(
    ("names", "driver"),
    [
        pytest.param("system.slice", None, id="systemd without a kubelet"),
        pytest.param("kubepods", "cgroupfs", id="cgroupfs"),
        pytest.param("kubepods.slice", "systemd", id="systemd"),
        pytest.param("memory/kubepods", "cgroupfs", id="cgroupfs on v1"),
        pytest.param("cpu,cpuacct/kubepods.slice", "systemd", id="systemd on v1"),
        pytest.param("kubepods kubepods.slice/kubepods-pod1.slice", "systemd", id="a stale tree"),
        pytest.param("kubepods/burstable/pod1 kubepods.slice", "cgroupfs", id="a stale slice"),
        pytest.param("kubepods kubepods.slice", None, id="two empty trees"),
    ],
)
def test_driver(mount, names, driver):
    is_v1 = names.startswith(("memory/", "cpu,cpuacct/"))
    assert detect_driver(mount(groups(names) | ({} if is_v1 else UNIFIED))) == driver


def test_another_cgroup_root_is_searched_when_named(mount):
    pod = "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod1.slice"
    host, kubepods = mount(weights(pod, 39, 100)), CgroupName("kubelet", "kubepods")
    assert (detect_driver(host), detect_weight_formula(host)) == (None, None)
    assert detect_driver(host, kubepods=kubepods) == "systemd"
    assert detect_weight_formula(host, kubepods=kubepods) == "quadratic"
    assert detect_kubepods(host) == kubepods


@pytest.mark.parametrize(
    ("pods", "formula"),
    [
        pytest.param([], None, id="no pods"),
        pytest.param([(39, 39)], "linear", id="one CPU weighs 39"),
        pytest.param([(39, 100)], "quadratic", id="one CPU weighs 100"),
        pytest.param([(43, 1, 4, 39)], "linear", id="a sandbox and two containers"),
        pytest.param([(43, 1, 17, 100)], "quadratic", id="the same on a recent runtime"),
        pytest.param([(1, 1, 1)], None, id="BestEffort pods fit both"),
        pytest.param([(39,)], None, id="a pod with no container yet"),
        pytest.param([(400, 39)], None, id="a pod sized by its init container fits neither"),
        pytest.param([(39, 39), (39, 100)], None, id="a tie"),
        pytest.param([(39, 39), (39, 100), (4, 17)], "quadratic", id="the majority"),
    ],
)
def test_weight_formula(mount, pods, formula):
    files = {}
    for number, pod in enumerate(pods):
        files |= weights(f"kubepods/burstable/pod{number}", *pod)
    assert detect_weight_formula(mount(files)) == formula


def test_the_monitor_of_cri_o_is_no_container(mount):
    files = weights("kubepods/pod1", 39, 39) | {"kubepods/pod1/crio-conmon-1/cpu.weight": 100}
    assert detect_weight_formula(mount(files)) == "linear"


def test_a_malformed_weight_is_named(mount, tmp_path):
    error = refusal(detect_weight_formula, mount(weights("kubepods/pod1", "heavy", 39)))
    assert error.where == (str(tmp_path / "kubepods/pod1/cpu.weight"),)
