"""From pods to the cgroups of a host."""

import pytest

from nodekit import qos
from nodekit.cgroups import CgroupName
from nodekit.testing import pod
from tests.builders import Gi, Mi, refusal
from tests.fake_kernel import LAYOUTS, FakeKernel

MACHINE = qos.Machine(num_cpus=4, memory_bytes="8Gi", max_pids=30_000, hugepages={"2Mi": 0})
DB = pod("db", limits="cpu=2 memory=1Gi")
WEB = pod("web", requests="cpu=500m memory=64Mi", limits="cpu=1 memory=128Mi")
BATCH = pod("batch")
PODS = [DB, WEB, BATCH]
DB_PATH, WEB_PATH = "/kubepods/poduid-db", "/kubepods/burstable/poduid-web"
BATCH_PATH = "/kubepods/besteffort/poduid-batch"


@pytest.fixture(params=LAYOUTS)
def kernel(request, tmp_path):
    with FakeKernel(tmp_path, request.param) as kernel:
        yield kernel


@pytest.fixture
def tree(kernel):
    return kernel.tree()


def enforce(pods, tree, **options):
    return tree.apply(
        qos.plan_cgroups(pods, tree, machine=MACHINE, **{"settings": qos.Settings(), **options})
    )


def limits(tree, path):
    values = tree.read(path)
    return values.cpu_quota_us, values.memory_max, values.pids_max


def test_levels_come_first_and_finished_pods_are_left_out():
    wanted = qos.wanted_cgroups([pod("done", status={"phase": "Succeeded"}), WEB], MACHINE)
    paths = [name.path("cgroupfs") for name in wanted]
    assert paths == ["/kubepods", "/kubepods/burstable", "/kubepods/besteffort", WEB_PATH]


def test_pods_and_levels_get_their_values_once(kernel, tree):
    settings = qos.Settings(pod_pids_limit=100, reserved={"memory": "1Gi"})
    assert enforce(PODS, tree, settings=settings).skipped == ()
    wanted = {
        "/kubepods": ((-1, 7 * Gi, 30_000), 4096, 157),
        "/kubepods/burstable": ((-1, -1, -1), 512, 20),
        "/kubepods/besteffort": ((-1, -1, -1), 2, 1),
        DB_PATH: ((200_000, Gi, 100), 2048, 79),
        WEB_PATH: ((100_000, 128 * Mi, 100), 512, 20),
        BATCH_PATH: ((-1, -1, 100), 2, 1),
    }
    for path, (limited, shares, weight) in wanted.items():
        file, number = ("cpu.shares", shares) if kernel.version == 1 else ("cpu.weight", weight)
        assert (limits(tree, path), int(kernel.read(path, file))) == (limited, number), path
    assert tree.read(WEB_PATH).hugepages == {2 * Mi: 0}
    kernel.log.clear()
    assert (str(enforce(PODS, tree, settings=settings)), kernel.log) == ("nothing to do", [])


def test_a_limit_that_is_no_longer_called_for_is_lifted(tree):
    enforce(PODS, tree, settings=qos.Settings(pod_pids_limit=100))
    enforce([DB, pod("web", requests="cpu=500m")], tree, exclusive_pods={"uid-db"})
    assert (limits(tree, WEB_PATH), limits(tree, DB_PATH)) == ((-1, -1, -1), (-1, Gi, -1))
    assert limits(tree, BATCH_PATH) == (-1, -1, 100)  # It is not among the pods, so is left alone.


def test_a_pod_is_squeezed_only_when_asked(kernel, tree):
    enforce(PODS, tree)
    kernel.use_memory(DB_PATH, 600 * Mi)
    smaller = [pod("db", limits="cpu=2 memory=512Mi"), WEB, BATCH]
    assert [reason.code for reason in enforce(smaller, tree).skipped] == ["below-usage"]
    (step,) = qos.plan_cgroups(
        smaller, tree, settings=qos.Settings(), machine=MACHINE, squeeze_memory=True
    )
    assert (step.path, step.value, step.previous) == (DB_PATH, str(512 * Mi), str(Gi))


def test_orphans_are_found_and_go_only_when_removed(tree):
    enforce(PODS, tree)
    tree.ensure("kubepods/burstable/monitoring")
    left = [DB, pod("batch", status={"phase": "Failed"})]
    enforce(left, tree)
    orphans = qos.find_orphans(left, tree)
    assert [tree.path(name) for name in orphans] == [WEB_PATH, BATCH_PATH]
    for name in orphans:
        tree.remove(name)
    assert tree.pods() == [("uid-db", CgroupName("kubepods", "poduid-db"))]
    assert tree.exists("kubepods/burstable/monitoring")


def test_another_cgroup_root(kernel):
    tree, settings = kernel.tree("lab"), qos.Settings(cgroup_root="lab")
    enforce([DB], tree, settings=settings)
    assert [tree.path(n) for n in qos.find_orphans([], tree, settings=settings)] == [
        f"/lab{DB_PATH}"
    ]
    assert refusal(enforce, [DB], tree).code == "outside-root"
    assert not tree.exists("kubepods")


@pytest.mark.parametrize("uid", ["/../../../system", "a/b", "a\0", "a\nb", "a_b"])
def test_a_uid_cannot_lead_anywhere_else(kernel, tree, uid):
    assert refusal(enforce, [DB, pod(metadata={"uid": uid})], tree).code == "bad-component"
    assert kernel.log == []


def test_a_manifest_without_a_uid_cannot_make_its_own_cgroup_an_orphan(kernel):
    manifest = pod(metadata={"uid": None})
    assert "has no UID" in str(refusal(qos.find_orphans, [manifest], kernel.tree()))
