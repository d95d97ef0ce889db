import json

import attrs
import pytest

from nodekit import NodekitError, Pod, cgroups, config, cpumanager, eviction, node, qos
from nodekit.testing import FakeHost, container, pod, sidecar, topology
from tests.builders import Gi, Mi

STATIC = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0", "podPidsLimit": 100}
PODS = [
    pod("db", limits="cpu=2 memory=1Gi"),
    pod(
        "web",
        initContainers=[container("migrate"), sidecar(requests="cpu=100m")],
        containers=[container(requests="cpu=250m memory=100M", limits="cpu=333m memory=1G")],
    ),
    pod("my-pod.v1", namespace="batch"),
]


def files(host):
    return {path: path.is_file() and path.read_bytes() for path in host.root.rglob("*")}


@pytest.mark.parametrize(
    "machine",
    [
        topology("0"),
        topology("0-1 2-3 4 5 70", numa_nodes={0: "0-4", 3: "", 8: "5,70"}, caches="0-3 4-5,70"),
        cpumanager.synthetic_topology(sockets=2, cores_per_socket=4, numa_nodes_per_socket=2),
        cpumanager.synthetic_topology(cores_per_socket=4, efficiency_cores_per_socket=2),
        attrs.evolve(topology().without("0,3,7"), isolated_cpus="1"),
    ],
    ids=str,
)
def test_the_machine_reads_back(tmp_path, machine):
    host = FakeHost(tmp_path, topology=machine, memory_bytes="3Gi", swap_bytes="1Gi")
    assert cpumanager.discover_topology(host) == machine
    assert qos.read_machine(host) == qos.Machine(
        num_cpus=machine.num_cpus, memory_bytes="3Gi", swap_bytes="1Gi", max_pids=32768
    )


@pytest.mark.parametrize("driver", ["cgroupfs", "systemd"])
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "config",
    [{}, STATIC, {"cgroupRoot": "/a/b", "kubeReserved": {"memory": "1Gi"}}],
    ids=["default", "static", "rooted"],
)
def test_doctor_finds_nothing_whatever_changes(tmp_path, version, driver, config):
    host = FakeHost(tmp_path, cgroup_version=version, driver=driver, config=config)

    def checked():
        report = node.doctor(host, pods=host.pods)
        assert report.findings == ()
        return report.pods_checked, report.containers_checked

    assert checked() == (0, 0)
    for each in PODS:
        host.add_pod(each)
    assert checked() == (3, 4)
    host.set_machine(topology=topology("0 1 2 3"), memory_bytes="4Gi")
    assert checked() == (3, 4)
    host.remove_pod(PODS[0])
    assert checked() == (2, 3)
    seen = node.Node.from_host(host)
    assert (seen.machine.cgroup_version, seen.driver) == (version, driver)
    assert (seen.machine.memory_bytes, seen.topology.num_cpus) == (4 * Gi, 4)


def test_the_commands_read_it(each_fake_host, cli):
    each_fake_host.add_pod(PODS[0])
    assert cli("topology", "--root", each_fake_host.root, "--json").json["num_cpus"] == 8
    assert cli("doctor", "--root", each_fake_host.root, "--json").json["findings"] == []


def test_a_spoilt_file_stays_spoilt_and_doctor_finds_it(fake_host):
    fake_host.add_pod(PODS[0])
    limit = fake_host.cgroup / "kubepods/poduid-db/memory.max"
    assert limit.read_text() == "1073741824\n"
    limit.write_text("max\n")
    fake_host.set_usage("db", working_set_bytes=1)
    assert [f.check for f in node.doctor(fake_host, pods=fake_host.pods).findings] == [
        "cgroup-value"
    ]


def test_usage_adds_up(each_fake_host):
    host = each_fake_host
    (
        host.add_pod(PODS[0], working_set_bytes="600Mi"),
        host.add_pod(PODS[1], working_set_bytes="100Mi"),
    )
    host.set_usage(
        "web", container="proxy", working_set_bytes="20Mi", cache_bytes="1Gi", processes=3
    )
    host.set_usage("web", cpu_time="2s", swap_usage_bytes=4096, oom_kills=1)
    host.set_usage(working_set_bytes="1Gi", processes=50, pages_scanned=9)
    stats = cgroups.read_summary(host, pods=host.pods)
    db, web = stats.pods
    assert (db.name, db.memory.available_bytes) == ("db", 424 * Mi)
    assert (web.memory.working_set_bytes, web.memory.usage_bytes) == (120 * Mi, 120 * Mi + Gi)
    assert (web.cpu.usage_ns, web.swap.usage_bytes, web.memory.oom_kills) == (2e9, 4096, 1)
    assert {c.name: c.tasks for c in web.containers} == {"app": 1, "proxy": 3}
    assert (web.process_count, stats.node.pids.used_pids) == (4, 55)
    assert (stats.node.memory.available_bytes, stats.node.memory.pages_scanned) == (
        7 * Gi - 720 * Mi,
        9,
    )
    assert stats.node.system_containers[0].memory.working_set_bytes == 720 * Mi
    ranking = node.explain(host.pods, node.Node.from_host(host), summary=stats).ranking
    assert [candidate.pod.name for candidate in ranking] == ["web", "db"]


def test_a_monitor_evicts_until_the_pressure_has_gone(each_fake_host, fake_clock):
    host = each_fake_host
    host.add_pod("small", working_set_bytes="1Gi"), host.add_pod("big", working_set_bytes="6Gi")
    monitor = eviction.Monitor(
        lambda: host.pods, host=host, evictor=lambda e: host.remove_pod(e.pod), clock=fake_clock
    )

    def victims():
        decision = monitor.step()
        monitor.join()
        return [each.pod.name for each in decision.evictions]

    assert victims() == []
    host.set_usage(working_set_bytes="1000Mi")
    assert [victims(), victims()] == [["big"], []]
    assert [stats.uid for stats in cgroups.read_summary(host).pods] == ["uid-small"]


def test_pressure_shows_on_the_pod_and_the_node(fake_host):
    fake_host.add_pod("a"), fake_host.add_pod("b")
    fake_host.set_usage("b", pressure_percent=70)
    stats = cgroups.read_summary(fake_host)
    assert [each.memory.pressure.full.avg10 for each in (*stats.pods, stats.node)] == [0, 70, 70]


def test_pods_keep_their_cpus_when_another_goes(tmp_path):
    host = FakeHost(tmp_path, config=STATIC)
    host.add_pod(PODS[0]), host.add_pod(pod("b", limits="cpu=2 memory=1Gi"))
    host.remove_pod("db")
    state = cpumanager.CheckpointFile(host).load()
    assert [(each.pod_uid, str(each.cpus)) for each in state] == [("uid-b", "2,6")]


def test_its_processes_are_its_pods_and_can_be_no_real_ones(each_fake_host):
    web = each_fake_host.add_pod("web")
    [pid] = (int(each.name) for each in each_fake_host.proc.glob("[0-9]*"))
    assert pid > 2**22
    assert cgroups.identify_process(pid, host=each_fake_host).container_id == web.containers[0].id


def test_a_host_that_is_emptied_is_as_new(each_fake_host):
    new = files(each_fake_host)
    each_fake_host.add_pod(PODS[1], working_set_bytes="1Gi")
    each_fake_host.remove_pod("default/web")
    assert files(each_fake_host) == new


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda host: host.add_pod(pod("huge", requests="memory=9Gi")), "huge cannot run"),
        (lambda host: host.add_pod("web"), "web"),
        (lambda host: host.add_pod(pod("a", metadata={"uid": "../../x"})), "metadata.uid"),
        (lambda host: host.add_pod(pod("a", metadata={"uid": "pod"})), "metadata.uid"),
        (lambda host: host.set_machine(memory_bytes="150Mi"), "web cannot run"),
        (lambda host: host.remove_pod("db"), r"\(default/web\)"),
        (lambda host: host.set_usage("web", container="migrate"), "have finished"),
        (lambda host: host.set_usage(container="app"), "a pod too"),
        (lambda host: host.set_usage(working_set_bytes=-1), "working_set_bytes: "),
        (lambda host: host.set_usage(processes=10**9), "processes: "),
        (lambda host: FakeHost(host.root), "an empty or new directory"),
        (lambda host: FakeHost(host.root / "x", topology="0 1"), "topology: "),
        (lambda host: FakeHost(host.root / "x", cgroup_version=3), "3"),
        (lambda host: FakeHost(host.root / "x", config="a.yaml"), "config: "),
        (lambda host: FakeHost(host.root / "x", config={"maxPod": 1}), "maxPods"),
    ],
)
def test_a_refusal_changes_nothing(fake_host, call, says):
    fake_host.add_pod(PODS[1])
    before = files(fake_host), fake_host.pods
    with pytest.raises(NodekitError, match=says):
        call(fake_host)
    assert (files(fake_host), fake_host.pods) == before


def test_a_runtime_takes_the_ids_of_the_host_until_a_restart(fake_host, fake_runtime):
    web = fake_host.add_pod(PODS[1])
    ids = fake_runtime.start_pod(web)
    assert (ids["app"], ids["proxy"]) == (web.container("app").id, web.container("proxy").id)
    fake_runtime.remove_container(ids["app"])
    assert fake_runtime.start_container(web) != ids["app"]


def test_the_pods_can_be_written_as_json(fake_host):
    for each in [*PODS, "plain"]:
        fake_host.add_pod(each)
    fake_host.remove_pod("db")
    items = json.loads(json.dumps(fake_host.pod_list()))["items"]
    assert list(map(Pod.from_object, items)) == fake_host.pods
    fake_host.add_pod(Pod.from_object(pod("value")))
    with pytest.raises(NodekitError, match="a name or a mapping"):
        fake_host.pod_list()


def test_a_monitor_is_given_the_thresholds_of_the_host(tmp_path):
    host = FakeHost(tmp_path, config={"evictionHard": {"memory.available": "1Gi"}})
    host.add_pod("web", working_set_bytes="7500Mi")
    settings = config.load(host.root / "var/lib/kubelet/config.yaml").eviction
    assert eviction.Monitor(lambda: host.pods, host=host, settings=settings).step().evictions
