"""What the fake runtime does beyond the contract."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from nodekit import NodekitError, gc, pleg, probes
from nodekit.runtime import ListedPod, RuntimeCallError
from nodekit.testing import Call, FakeRuntime, container, pod, sidecar
from tests.wakeups import NEVER, PATIENCE


def test_a_pod_starts_whole(fake_runtime):
    ids = fake_runtime.start_pod(pod(initContainers=[container("migrate"), sidecar()]))
    states = {name: fake_runtime.container_status(f"fake://{id}").state for name, id in ids.items()}
    assert states == {"migrate": "exited", "proxy": "running", "app": "running"}


def test_a_start_after_the_sandbox_stopped_makes_another(fake_runtime):
    fake_runtime.start_pod("web")
    fake_runtime.stop_sandbox(fake_runtime.pods[0].sandboxes[0].id)
    fake_runtime.start_pod("web")
    fake_runtime.set_ips("web", "10.0.0.2")
    [web] = fake_runtime.pods
    assert [(s.attempt, s.ips) for s in web.sandboxes] == [(1, ("10.0.0.2",)), (0, ())]
    assert [run.exit_code for run in web.containers] == [None, 137]


def test_the_inventory_lacks_what_a_real_one_lacks(fake_runtime):
    fake_runtime.stop_container(fake_runtime.start_container("web"))
    [web], [full] = fake_runtime.inventory(), fake_runtime.pods
    assert (web.ips, web.containers[0].exit_code, full.containers[0].exit_code) == ((), None, 143)


@pytest.mark.parametrize("on", ["web", "uid-web", pod("web"), ListedPod("uid-web")])
def test_a_failure_covers_one_pod_so_many_times(fake_runtime, on):
    fake_runtime.fail("inspect_pod", on=on, times=2)
    fake_runtime.start_pod("web"), fake_runtime.start_pod("db")
    relister = pleg.Relister(fake_runtime, clock=fake_runtime.clock)
    assert [relister.step(wait=PATIENCE).failed for _ in range(3)] == [("uid-web",)] * 2 + [()]
    assert fake_runtime.calls.count(Call("inspect_pod", "uid-db")) == 1


def test_a_hang_ends_with_the_state_of_then_and_can_be_repeated():
    with ThreadPoolExecutor(1) as pool, FakeRuntime() as runtime:
        for count, name in enumerate(["web", "db"], 1):
            runtime.hang()
            listing = pool.submit(runtime.list_pods)
            assert (runtime.wait_until_hung(), listing.done()) == ([Call("list_pods")], False)
            runtime.start_pod(name)
            runtime.recover()
            assert len(listing.result(PATIENCE)) == count


def test_a_forgotten_hang_raises():
    runtime = FakeRuntime(timeout=0)
    runtime.hang()
    with pytest.raises(RuntimeCallError, match="never came"):
        runtime.list_pods()
    with pytest.raises(RuntimeCallError, match="0 calls hang"):
        runtime.wait_until_hung()


def test_a_change_wakes_a_loop(fake_runtime):
    with pleg.Relister(fake_runtime).relists(interval=NEVER) as loop:
        relists = iter(loop)
        assert next(relists).events == ()
        fake_runtime.start_pod("web")
        assert any(relist.events for relist in relists)
        relists.close()


@pytest.mark.parametrize(
    ("answer", "outcome", "seconds"),
    [({}, "success", 0), ({"exit_code": 1}, "failure", 0), ({"duration": "1m"}, "failure", 3)],
)
def test_exec_probes(fake_runtime, fake_clock, answer, outcome, seconds):
    spec = {"exec": {"command": ["check"]}, "timeoutSeconds": 3}
    web = pod(containers=[container(livenessProbe=spec)])
    app = fake_runtime.start_container(web)
    fake_runtime.set_command(["check"], exit_code=9)
    fake_runtime.set_command(["check"], container_id=app, **answer)
    probe = probes.Probe(pod=web, container="app", kind="liveness", container_id=app)
    assert (probes.Prober(fake_runtime).run(probe).outcome, fake_clock.now) == (outcome, seconds)


def test_images_fill_the_disk_and_collection_frees_it():
    runtime = FakeRuntime(disk_bytes="1Gi")
    runtime.start_pod("web")
    unused = runtime.add_image("old:1", size_bytes="900Mi")
    collector = gc.Collector(runtime, clock=runtime.clock, wall_clock=runtime.clock.wall_time)
    assert collector.step().removed == ()
    runtime.clock.sleep("3m")
    assert [item.id for item in collector.step().removed] == [unused.id]
    assert runtime.image_fs_info().images[0].stats.used_bytes == 100 << 20


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda runtime, app: runtime.fail("list"), "one of list_pods"),
        (lambda runtime, app: runtime.fail(times=0), "times: "),
        (lambda runtime, app: runtime.delay(by=-1), "0 or more"),
        (lambda runtime, app: runtime.start_container("web"), "not running"),
        (lambda runtime, app: runtime.start_container("web", "db"), "a container of default/web"),
        (lambda runtime, app: [runtime.exit_container(app) for _ in "12"], "a running container"),
        (lambda runtime, app: runtime.exit_container("x"), "no container"),
        (lambda runtime, app: runtime.remove_container(""), "the id of"),
        (lambda runtime, app: runtime.set_ips("db"), "no pod"),
        (lambda runtime, app: runtime.set_pods(pod()), "start_pod"),
        (lambda runtime, app: runtime.inspect_pod("web"), "a ListedPod"),
        (lambda runtime, app: runtime.add_image("app:latest"), "not there yet"),
        (lambda runtime, app: runtime.exec(app, ["ls"]), "set_command"),
        (lambda runtime, app: runtime.set_command("ls /"), "a program and its arguments"),
    ],
)
def test_a_slip_is_refused(fake_runtime, call, says):
    with pytest.raises(NodekitError, match=says):
        call(fake_runtime, fake_runtime.start_container("web"))


SHOP = pod("web", namespace="shop")


@pytest.mark.parametrize("on", ["web", "shop/web", SHOP])
@pytest.mark.parametrize("call", ["inspect_pod", "stop_container", "stop_sandbox"])
def test_a_fault_on_a_pod_covers_all_of_it_and_no_other(fake_runtime, call, on):
    fake_runtime.start_pod(SHOP), fake_runtime.start_pod("db")
    web, db = (
        {"stop_container": p.containers[0].id, "stop_sandbox": p.sandboxes[0].id}.get(call, p)
        for p in fake_runtime.list_pods()
    )
    fake_runtime.fail(call, on=on)
    getattr(fake_runtime, call)(db)
    with pytest.raises(RuntimeCallError, match="down"):
        getattr(fake_runtime, call)(web)


def test_a_fault_on_a_tag_covers_the_id(fake_runtime):
    image = fake_runtime.add_image("app:latest")
    fake_runtime.fail("remove_image", on="app:latest")
    with pytest.raises(RuntimeCallError, match="down"):
        fake_runtime.remove_image(image.id)


@pytest.mark.parametrize(("call", "on"), [("list_pods", "web"), ("remove_image", SHOP)])
def test_a_fault_that_could_never_fire_is_refused(fake_runtime, call, on):
    with pytest.raises(NodekitError, match="on: expected"):
        fake_runtime.fail(call, on=on)


def test_a_name_means_the_pod_that_is_held(fake_runtime):
    fake_runtime.exit_container("fake://" + fake_runtime.start_container(SHOP))
    assert fake_runtime.container_status(fake_runtime.start_container("web")).restart_count == 1
    fake_runtime.start_pod("default/web")
    assert [each.namespace for each in fake_runtime.pods] == ["shop", "default"]
    with pytest.raises(NodekitError, match="only one pod"):
        fake_runtime.start_container("web")


@pytest.mark.parametrize(
    "slow_down",
    [
        pytest.param(lambda runtime: runtime.hang("exec"), id="a hang"),
        pytest.param(lambda runtime: runtime.delay("exec", by="10m"), id="a long delay"),
        pytest.param(lambda runtime: runtime.delay("exec", by=2), id="delay and duration add up"),
    ],
)
def test_exec_keeps_its_timeout(fake_runtime, slow_down):
    app = fake_runtime.start_container("web")
    fake_runtime.set_command(["x"], duration=2)
    slow_down(fake_runtime)
    with pytest.raises(RuntimeCallError, match="no answer within 3s") as caught:
        fake_runtime.exec(app, ["x"], timeout=3)
    assert (caught.value.code, fake_runtime.clock.now) == ("timeout", 3)
