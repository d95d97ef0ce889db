import copy
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import kr8s.asyncio.objects
import kubernetes.client
import lightkube.resources.core_v1
import pytest

from nodekit import ParseError, Pod
from nodekit.pleg import Relister
from nodekit.runtime import (
    InspectedContainer,
    InspectedPod,
    InspectedSandbox,
    ListedContainer,
    ListedPod,
    State,
)
from nodekit.status import (
    ContainerStatus,
    PodCondition,
    PodStatus,
    Running,
    Settings,
    StatusManager,
    Terminated,
    Waiting,
    build_status,
    crash_loop_back_off,
    decide_phase,
)

APP, SETUP = {"name": "app", "image": "app:1"}, {"name": "setup"}
PROXY = {"name": "proxy", "restartPolicy": "Always"}


def pod(uid="u", *, static=False, **spec):
    annotations = {"kubernetes.io/config.source": "file" if static else "api"}
    return {
        "metadata": {"name": "web", "uid": uid, "annotations": annotations},
        "spec": {"containers": [APP], **spec},
    }


def run(state="running", code=None, *, name="app", attempt=0):
    return InspectedContainer(
        id=f"{name}{attempt}",
        name=name,
        state=state,
        exit_code=code,
        restart_count=attempt,
        runtime="cri",
    )


def holding(*runs, ips=("10.0.0.2",), ready=True, uid="u"):
    sandbox = InspectedSandbox(id="s", ready=ready, ips=ips)
    return InspectedPod(uid=uid, ips=ips, sandboxes=(sandbox,), containers=runs)


def after(spec, *inspections, **options):
    status = None
    for now, inspected in enumerate(inspections):
        status = build_status(spec, inspected, status, wall_time=now, **options)
    return status


@pytest.mark.parametrize(
    ("spec", "runs", "phase", "rule"),
    [
        (pod(), [], "Pending", "containers-waiting"),
        (pod(), [run("created")], "Pending", "containers-waiting"),
        (pod(), [run()], "Running", "containers-running"),
        (pod(), [run("exited", 0)], "Running", "containers-restarting"),
        (pod(restartPolicy="OnFailure"), [run("exited", 0)], "Succeeded", "containers-succeeded"),
        (pod(restartPolicy="Never"), [run("exited", 1)], "Failed", "containers-failed"),
        (pod(restartPolicy="Never"), [run("exited", None)], "Failed", "containers-failed"),
        (pod(initContainers=[SETUP]), [run(name="setup")], "Pending", "initializing"),
        (pod(initContainers=[SETUP]), [run()], "Running", "containers-running"),
        (
            pod(initContainers=[SETUP], restartPolicy="Never"),
            [run("exited", 1, name="setup")],
            "Failed",
            "init-failed",
        ),
        (
            pod(initContainers=[PROXY | {"startupProbe": {}}]),
            [run(name="proxy")],
            "Pending",
            "sidecar-starting",
        ),
    ],
)
def test_the_phase_names_its_rule(spec, runs, phase, rule):
    status = after(spec, holding(*runs))
    assert (status.phase, status.why.code) == (phase, rule)
    assert json.loads(json.dumps(decide_phase(spec, status).to_dict()))["phase"] == phase
    assert all(str(condition.why) for condition in status.conditions)


@pytest.mark.parametrize(
    ("inits", "reason"), [([], "ContainerCreating"), ([SETUP], "PodInitializing")]
)
def test_a_container_that_the_runtime_lacks_waits(inits, reason):
    status = after(pod(initContainers=inits), InspectedPod(uid="u"))
    assert status.container("app") == ContainerStatus(
        name="app", state=Waiting(reason), image="app:1", started=False
    )
    assert not status.condition("PodReadyToStartContainers").holds


@pytest.mark.parametrize(
    ("passed", "expected"),
    [
        ({}, (False, False)),
        ({"ready": ["app"]}, (False, False)),
        ({"started": ["app"]}, (True, False)),
        ({"started": "app", "ready": "app"}, (True, True)),
    ],
)
def test_a_declared_probe_has_to_pass(passed, expected):
    spec = pod(containers=[APP | {"startupProbe": {}, "readinessProbe": {}}])
    app = after(spec, holding(run()), **passed).container("app")
    assert (app.started, app.ready) == expected


def test_a_startup_probe_passes_once_for_each_run():
    spec = pod(containers=[APP | {"startupProbe": {}}])
    passed = after(spec, holding(run()), started=["app"])
    assert build_status(spec, holding(run()), passed, wall_time=1).container("app").started
    assert (
        not build_status(spec, holding(run(attempt=1)), passed, wall_time=1)
        .container("app")
        .started
    )


def test_only_a_container_that_would_restart_backs_off():
    waiting = {"app": crash_loop_back_off(pod(), "app", "10s")}
    ended = holding(run("exited", 1))
    held = after(pod(), ended, waiting=waiting)
    assert held.container("app").state.reason == "CrashLoopBackOff"
    assert held.container("app").last_state.exit_code == 1
    assert build_status(pod(), ended, held, wall_time=1).container("app").last_state is None
    assert after(pod(restartPolicy="Never"), ended, waiting=waiting).phase == "Failed"


@pytest.mark.parametrize("lost", [holding(), holding(run("unknown"))], ids=["removed", "unknown"])
def test_a_lost_container_is_counted_once_and_the_pod_is_not_pending(lost):
    status = after(pod(), holding(run()), lost, lost)
    app = status.container("app")
    assert (app.ending.reason, app.restart_count) == ("ContainerStatusUnknown", 1)
    assert status.phase == "Running"


def test_an_ending_outlives_garbage_collection():
    ended = holding(run("exited", 3))
    assert after(pod(), ended, holding()).container("app").state.exit_code == 3
    assert after(pod(), ended, holding(run(attempt=1))).container("app").last_state.exit_code == 3


def test_a_running_containers_memory_limit_is_spelt_as_the_kubelet_spells_it():
    spec = pod(containers=[APP | {"resources": {"limits": {"memory": "100M"}}}])
    assert after(spec, holding(run())).container("app").to_dict()["resources"] == {
        "limits": {"memory": "100000000"},
        "requests": {"memory": "100M"},
    }


def test_addresses():
    dual = holding(ips=("fd00::2", "10.0.0.2", "10.0.0.3"))
    assert after(pod(), dual).pod_ips == ("10.0.0.2", "fd00::2")
    assert after(pod(), dual, host_ips=["fd00::1"]).pod_ips == ("fd00::2", "10.0.0.2")
    assert after(pod(), holding(), holding(ips=(), ready=False)).pod_ips == ("10.0.0.2",)
    on_host = after(pod(hostNetwork=True), holding(ips=()), host_ips=["10.0.0.1"])
    assert on_host.pod_ips == on_host.host_ips == ("10.0.0.1",)
    assert on_host.condition("PodReadyToStartContainers").holds


def test_readiness_gates_come_from_the_pod():
    spec = pod(readinessGates=[{"conditionType": "lb"}])
    closed = after(spec, holding(run()))
    assert closed.condition("Ready").why.facts == {"gates": ["lb"]}
    spec["status"] = {"conditions": [{"type": "lb", "status": "True"}]}
    assert build_status(spec, holding(run()), closed, wall_time=1).condition("Ready").holds


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wall_time": "noon"}, "seconds since 1970"),
        ({"wall_time": float("nan")}, "seconds since 1970"),
        ({"wall_time": 0, "ready": ["ap"]}, "a container of default/web"),
        ({"wall_time": 0, "previous": {"containerStatuses": [{}]}}, r"containerStatuses\[0\].name"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ParseError, match=message):
        build_status(pod(), holding(), **options)


def test_no_inspection_is_not_an_empty_pod():
    with pytest.raises(ParseError, match=r"pass InspectedPod\(uid=...\)"):
        build_status(pod(), None, wall_time=0)


def test_another_pods_inspection_is_refused():
    with pytest.raises(ParseError, match="the pod's UID, 'mine'"):
        build_status(pod("mine"), holding(run()), wall_time=0)
    assert build_status(pod(None), holding(run()), wall_time=0).phase == "Running"


def test_a_mirror_pod_takes_the_inspection_of_its_static_pod():
    mirror = pod("given-by-the-api", static=True)
    mirror["metadata"]["annotations"] |= {
        "kubernetes.io/config.hash": "u",
        "kubernetes.io/config.mirror": "u",
    }
    assert build_status(mirror, holding(run()), wall_time=0).phase == "Running"


def test_a_failed_inspection_changes_nothing():
    def inspect_pod(listed):
        raise OSError("the runtime is busy")

    listing = [ListedPod("u", (ListedContainer("app0", State.RUNNING),))]
    relister = Relister(SimpleNamespace(list_pods=lambda: listing, inspect_pod=inspect_pod))
    assert relister.step().failed
    manager, spec = StatusManager(), pod(restartPolicy="Never")
    assert manager.update(spec, relister.cache.read("u").pod, wall_time=0) is None
    assert manager.get(spec) is None
    live = manager.update(spec, holding(run()), wall_time=1)
    assert manager.update(spec, relister.cache.read("u").pod, wall_time=2) is None
    assert manager.get(spec) == live


def test_any_clients_status_reads_the_same():
    runs = holding(run(attempt=1), run("exited", 1), ips=("10.0.0.2", "fd00::2"))
    status = after(pod(), runs, host_ips=["10.0.0.1", "fd00::1"])
    document = pod() | {"apiVersion": "v1", "kind": "Pod", "status": status.to_dict()}
    official = kubernetes.client.ApiClient()._ApiClient__deserialize(document, "V1Pod")
    for source in (
        document,
        official,
        official.status,
        official.to_dict(),
        lightkube.resources.core_v1.Pod.from_dict(document),
        kr8s.asyncio.objects.Pod(document),
    ):
        assert PodStatus.from_object(source) == status
    app = official.status.container_statuses[0]
    assert ContainerStatus.from_object(app) == status.container("app")


def test_only_a_real_change_makes_a_version_and_moves_a_time():
    manager = StatusManager()
    assert manager.update(pod(), holding(), wall_time=10).version == 1
    assert manager.update(pod(), holding(), wall_time=20) is None
    change = manager.update(pod(), holding(run()), wall_time=30)
    times = {each.type: each.last_transition_time.timestamp() for each in change.status.conditions}
    assert (change.version, times["Initialized"], times["Ready"]) == (2, 10, 30)
    assert change.status.start_time.timestamp() == 10
    echo = change.status.to_dict()
    echo["conditions"].reverse()
    assert manager.set(pod(), echo, wall_time=40) is None
    assert manager.get("u") == manager.get(pod()) == change


def test_a_terminal_phase_is_never_left():
    manager = StatusManager()
    disrupted = PodCondition("DisruptionTarget", True)
    manager.set(
        pod(), PodStatus(phase="Failed", reason="Evicted", conditions=[disrupted]), wall_time=0
    )
    status = manager.update(pod(), holding(run()), wall_time=1).status
    assert (status.phase, status.reason) == ("Failed", "Evicted")
    assert status.why.code == "already-terminal"
    assert status.condition("DisruptionTarget").holds
    assert status.condition("Ready").reason == "PodFailed"
    for phase in ("Running", "Succeeded"):
        manager.set(pod(), {"phase": phase}, wall_time=2)
        assert manager.get("u").status.phase == "Failed"
    manager.remove("u")
    assert manager.update(pod(), holding(run()), wall_time=3).status.phase == "Running"


def test_retain_forgets_the_other_pods():
    manager = StatusManager()
    for uid in "abc":
        manager.update(pod(uid), InspectedPod(uid=uid), wall_time=0)
    manager.retain(["a", pod("b")])
    assert [uid for uid in "abc" if manager.get(uid)] == ["a", "b"]


def test_threads_never_share_a_version():
    manager = StatusManager()

    def report(number):
        return manager.set(pod(), {"message": str(number)}, wall_time=0).version

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(report, range(200))) == list(range(1, 201))


def test_only_static_pods_get_their_live_status_and_no_object_changes():
    manager = StatusManager()
    pods = [pod("a", static=True), pod("b"), pod("c", static=True)]
    for each in pods:
        each["status"] = {"phase": "Pending", "message": "as given"}
    before = copy.deepcopy(pods)
    for each in pods[:2]:
        manager.update(each, holding(run(), uid=each["metadata"]["uid"]), wall_time=0)
    live, *others = manager.local_pods({"items": pods})
    assert (live.pod.uid, live.pod.phase, live.pod.container("app").id) == ("a", "Running", "app0")
    assert live.status.container("app").state == Running()
    assert [each.status for each in others] == [PodStatus(message="as given")] * 2
    assert pods == before
    assert manager.local_pods(map(Pod.from_object, pods))[0] == live


def test_times_are_whole_seconds_in_utc():
    ended = Terminated(0, finished_at="2025-01-31T13:00:00.9+01:00")
    assert ended.to_dict()["terminated"]["finishedAt"] == "2025-01-31T12:00:00Z"


RESTART_ALL = Settings(container_restart_rules=True, restart_all_containers=True)


@pytest.mark.parametrize("is_removed", [False, True])
@pytest.mark.parametrize(
    ("settings", "name", "reason", "phase"),
    [
        (RESTART_ALL, "app", "RestartingAllContainers", "Running"),
        (RESTART_ALL, "setup", "RestartingAllContainers", "Pending"),
        (RESTART_ALL, "app", "Error", "Failed"),
        (RESTART_ALL, "setup", "Error", "Failed"),
        (Settings(container_restart_rules=True), "app", "RestartingAllContainers", "Failed"),
        (Settings(restart_all_containers=True), "app", "RestartingAllContainers", "Failed"),
    ],
)
def test_a_container_stopped_to_restart_its_pod_comes_back(
    settings, name, reason, phase, is_removed
):
    ending = Terminated(137, reason=reason)
    states = {"state": Waiting(reason), "last_state": ending} if is_removed else {"state": ending}
    spec = pod(restartPolicy="Never", initContainers=[SETUP] if name == "setup" else [])
    field = "init_container_statuses" if name == "setup" else "container_statuses"
    given = PodStatus(**{field: [ContainerStatus(name=name, **states)]})
    assert decide_phase(spec, given, settings=settings).phase == phase


@pytest.mark.parametrize(
    ("settings", "counts"), [(Settings(), [2, 0, 0]), (RESTART_ALL, [2, 3, 3])]
)
def test_the_restart_count_when_the_runtimes_starts_again(settings, counts):
    manager, seen = StatusManager(settings=settings), []
    for each in (run("exited", 1, attempt=2), run(), run()):
        manager.update(pod(), holding(each), wall_time=0)
        seen.append(manager.get("u").status.container("app").restart_count)
    assert seen == counts
