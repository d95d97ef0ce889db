"""Whose cgroup a path or a process is in."""

import pytest

from nodekit import HostError, QoSClass
from nodekit.cgroups import Identity, identify, identify_process
from tests.builders import refusal, write

UID, ID = "2c48913c-b29f-11e7-9350-020968147796", "0123456789abcdef" * 4
ESCAPED = UID.replace("-", "_")
SLICE = f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{ESCAPED}.slice"
DIRECTORY = f"/kubepods/burstable/pod{UID}"


def burstable(container_id=ID, runtime=None):
    return Identity(
        pod_uid=UID, qos_class=QoSClass.BURSTABLE, container_id=container_id, runtime=runtime
    )


@pytest.mark.parametrize(
    ("path", "qos_class"),
    [
        (f"/kubepods/pod{UID}", "Guaranteed"),
        (DIRECTORY, "Burstable"),
        (f"/kubepods/besteffort/pod{UID}", "BestEffort"),
        (f"/lab/kubepods/pod{UID}/", "Guaranteed"),
        (f"/kubepods.slice/kubepods-pod{ESCAPED}.slice", "Guaranteed"),
        (SLICE, "Burstable"),
        (SLICE.replace("burstable", "besteffort"), "BestEffort"),
        (f"/lab.slice/lab-kubepods.slice/lab-kubepods-pod{ESCAPED}.slice", "Guaranteed"),
    ],
)
def test_a_pods_own_cgroup(path, qos_class):
    assert identify(path) == Identity(pod_uid=UID, qos_class=QoSClass(qos_class))


@pytest.mark.parametrize(
    ("path", "runtime"),
    [
        pytest.param(f"{DIRECTORY}/{ID}", None, id="containerd or Docker, cgroupfs"),
        pytest.param(f"{DIRECTORY}/crio-{ID}", "cri-o", id="CRI-O, cgroupfs"),
        pytest.param(f"{SLICE}/cri-containerd-{ID}.scope", "containerd", id="containerd, systemd"),
        pytest.param(f"{SLICE}/crio-{ID}.scope", "cri-o", id="CRI-O, systemd"),
        pytest.param(f"{SLICE}/docker-{ID}.scope", "docker", id="Docker, systemd"),
        pytest.param(f"{SLICE}/crio-{ID}.scope/container", "cri-o", id="crun's inner cgroup"),
        pytest.param(f"4:cpu,cpuacct:{DIRECTORY}/{ID}\n", None, id="a line of /proc/PID/cgroup"),
        pytest.param(f"/docker/{'f' * 64}{DIRECTORY}/{ID}", None, id="a node in a container"),
        pytest.param(f"/kubepods/podouter/{'f' * 64}{DIRECTORY}/{ID}", None, id="a node in a pod"),
    ],
)
def test_a_containers_cgroup(path, runtime):
    assert identify(path) == burstable(runtime=runtime)


@pytest.mark.parametrize(
    ("path", "identity"),
    [
        pytest.param(f"{SLICE}/crio-conmon-{ID}.scope", burstable(None), id="conmon, systemd"),
        pytest.param(f"{DIRECTORY}/crio-conmon-{ID}", burstable(None), id="conmon, cgroupfs"),
        pytest.param(
            "/system.slice/containerd.service/"
            f"kubepods-burstable-pod{ESCAPED}.slice:cri-containerd:{ID}",
            burstable(runtime="containerd"),
            id="a systemd name that the runtime took for a directory",
        ),
        pytest.param(
            f"0::/../..{SLICE.removeprefix('/kubepods.slice')}/cri-containerd-{ID}.scope",
            burstable(runtime="containerd"),
            id="seen from another cgroup namespace",
        ),
    ],
)
def test_paths_from_the_field(path, identity):
    """DataDog/datadog-agent#8618, falcosecurity/libs#63"""
    assert identify(path) == identity


def test_a_class_that_a_namespace_hides_is_unknown():
    assert identify(f"0::/../../pod{UID}/{ID}").to_dict() == {
        "pod_uid": UID,
        "qos_class": None,
        "container_id": ID,
        "runtime": None,
    }


@pytest.mark.parametrize(
    "path",
    [
        "",
        "0::/",
        "/kubepods/burstable",
        "/kubepods.slice/kubepods-burstable.slice",
        "/system.slice/podman.service",
        f"/system.slice/docker-{ID}.scope",
        f"/machine.slice/libpod-{ID}.scope",
        f"/notkubepods/pod{UID}",
    ],
)
def test_what_is_no_pods(path):
    assert identify(path) is None


def test_an_identity_as_json():
    assert burstable(runtime="cri-o").to_dict() == {
        "pod_uid": UID,
        "qos_class": "Burstable",
        "container_id": ID,
        "runtime": "cri-o",
    }


@pytest.mark.parametrize(
    ("text", "identity"),
    [
        pytest.param(f"0::{DIRECTORY}/{ID}\n", burstable(), id="v2"),
        pytest.param(
            f"5:rdma:/\n4:pids:{DIRECTORY}\n3:memory:{DIRECTORY}/{ID}\n1:name=openrc:/k3s\n0::/\n",
            burstable(),
            id="v1, where only some hierarchies know the container",
        ),
        pytest.param(
            f"3:memory:/kubepods-burstable-pod{ESCAPED}.slice:cri-containerd:{ID}\n",
            burstable(runtime="containerd"),
            id="colons in the path",
        ),
        pytest.param("0::/init.scope\n", None, id="no pod's"),
        pytest.param("", None, id="in no cgroup"),
    ],
)
def test_a_process(tmp_path, text, identity):
    write(tmp_path / "proc/42/cgroup", text)
    assert identify_process(42, host=tmp_path) == identity


def test_a_process_that_has_exited_is_an_error_and_not_nobodys(tmp_path):
    with pytest.raises(HostError, match="proc/42/cgroup") as caught:
        identify_process(42, host=tmp_path)
    assert caught.value.code == "no-such-process"


@pytest.mark.parametrize("pid", [0, -1, "self", "../42"])
def test_what_is_no_pid_is_refused(tmp_path, pid):
    assert "a process id of 1 or more" in str(refusal(identify_process, pid, host=tmp_path))
