"""Applying plans while the node changes, on events, and for eviction."""

import json
import random
import threading

import attrs
import pytest

from nodekit import ParseError, eviction, gc, pleg
from nodekit.runtime import ListedPod, RuntimeCallError
from nodekit.testing import FakeClock, pod, pod_stats
from tests import fake_cri
from tests.builders import Gi
from tests.eviction.scenes import DISK, reading
from tests.gc.scenes import (
    NOW,
    box,
    casualties,
    codes,
    containers,
    held,
    holding,
    ids,
    image,
    refuse,
    run,
    writes,
)

cri, client = fake_cri.cri, fake_cri.client


def collector(runtime, pods=list, *, ready=True, clock=None, **settings):
    return gc.Collector(
        runtime,
        pods,
        sources_ready=ready,
        settings=gc.Settings(**{"image_min_age": 0, **settings}),
        clock=clock or FakeClock(),
        wall_clock=lambda: NOW,
    )


def event(kind="ContainerDied", uid="uid-web"):
    return pleg.Event(type=pleg.EventType(kind), pod=ListedPod(uid))


def fail(*arguments):
    raise RuntimeCallError("down", code="unavailable")


def test_planning_only_reads(cri, client):
    cri.stage = "7-backing-off"
    plan = collector(client).plan()
    assert [item.kind for item in plan.remove] == ["container", "sandbox"]
    assert "sandbox-image" in codes(plan.keep).values()
    reads = "ListPodSandbox ListContainers ListImages ImageFsInfo Status ContainerStatus Version"
    assert {name for name, _ in cri.requests} == set(reads.split())


def test_a_step_removes_containers_then_stopped_sandboxes_then_images():
    runtime = holding(held(run("a"), box()), images=[image("i")], used=900)
    with collector(runtime).passes() as loop:
        result = next(iter(loop))
    assert writes(runtime) == ["remove a", "stop s", "remove s", "remove i"]
    assert str(result).startswith("removed container default/web/a (a): its pod has been deleted")
    assert len(json.loads(json.dumps(result.to_dict()))["removed"]) == 3


def test_one_failure_does_not_stop_the_rest():
    runtime = holding(held(run("a"), run("b"), box(), box("t"), box("u")))
    refuse(runtime, {"a", "t"})
    result = collector(runtime).step()
    assert (ids(result.removed), ids(result.failed)) == (["b", "u"], ["a", "t"])
    assert codes(result.skipped) == {"s": "holds-containers"}
    assert str(result.failed[0]).endswith(": busy")


def test_a_step_replaces_an_image_that_will_not_go_but_apply_keeps_to_its_plan():
    def stuck():
        runtime = holding(images=[image(name) for name in "abcd"], used=850)
        refuse(runtime, {"a"})
        return collector(runtime)

    assert ids(stuck().step().removed) == ["b", "c"]
    assert ids(stuck().apply(stuck().plan()).removed) == ["b"]


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        (run("x"), [run("x", state="running")], "running"),
        (run("x"), [run("x", state="unknown")], "unknown-state"),
        (run("x"), [run("x", state="created"), box(ready=True)], "starting"),
        (run("x"), [], "gone"),
        (box("x"), [box("x", ready=True)], "ready"),
        (box("x"), [box("x"), run("a", state="running", sandbox="x")], "holds-containers"),
        (box("x"), [], "gone"),
        (None, [run("a", image_ref="x")], "in-use"),
        (None, [run("a", mounted_images=("x",))], "in-use"),
    ],
)
def test_what_changes_in_the_middle_of_a_pass_is_skipped(before, after, code):
    runtime = holding(held(run("first", 999), before), images=[] if before else [image("x")])
    runtime.used_disk_bytes = 900
    runtime.before(run=lambda call: writes(runtime) and runtime.set_pods(held(*after)))
    assert codes(collector(runtime).step().skipped) == {"x": code}
    assert writes(runtime) == ["remove first"]


@pytest.mark.parametrize(
    ("used", "refuses", "gone"), [(990, "a", "bc"), (840, "a", ""), (990, "", "a")]
)
def test_an_expired_image_counts_toward_the_marks_only_if_it_goes(used, refuses, gone):
    runtime, clock = holding(images=[image("a", 200)], used=used), FakeClock()
    ours = collector(runtime, clock=clock, image_max_age=100)
    ours.plan(), clock.sleep(101)
    runtime.images += [image(name, 100) for name in "bcd"]
    refuse(runtime, refuses)
    assert ids(ours.step().removed) == list(gone)


def test_a_container_that_never_started_goes_with_its_stopped_sandbox():
    assert ids(collector(holding(held(run("a", state="created"), box()))).step().removed) == [
        "a",
        "s",
    ]


def test_a_plan_is_harmless_the_second_time():
    ours = collector(holding(held(run("a"), box()), images=[image("i")], used=900))
    plan = ours.plan()
    assert len(ours.apply(plan).removed) == 3
    assert codes(ours.apply(plan).skipped) == dict.fromkeys("asi", "gone")


def test_a_pod_that_is_back_by_the_time_of_applying_is_spared():
    pods = []
    ours = collector(holding(held(run("a"), box())), lambda: pods)
    plan = ours.plan()
    pods.append(pod())
    assert codes(ours.apply(plan).skipped) == {"a": "pod-back", "s": "pod-back"}


def test_a_pod_that_starts_between_the_two_listings_is_not_deleted():
    runtime = holding()

    def pods():
        runtime.set_pods(held(box()))
        return []

    assert collector(runtime, pods).step().removed == ()


def test_a_list_from_before_the_sources_were_ready_is_not_trusted():
    ready = threading.Event()
    ours = collector(holding(held(run("a"))), lambda: ready.set() or [], ready=ready.is_set)
    assert ours.step().removed == ours.handle(event()).removed == ()
    ready.set()
    assert ids(ours.step().removed) == ["a"]


@pytest.mark.parametrize("pods", [fail, lambda: None, lambda: [{"kind": "Node"}]])
def test_if_pods_cannot_be_listed_only_the_limits_apply(pods):
    result = collector(holding(held(run("a1"), run("a2", 1))), pods).step()
    assert (ids(result.removed), result.notes[0].code) == (["a1"], "pods-failed")


@pytest.mark.parametrize("list_images", [fail, lambda: 1 / 0])
def test_containers_go_even_if_images_cannot_be_read(list_images):
    runtime = holding(held(run("a")))
    runtime.list_images = list_images
    result = collector(runtime).step()
    assert (ids(result.removed), result.notes[0].code) == (["a"], "images-failed")


def test_a_deleted_pods_containers_go_as_each_exits():
    other = held(run("z", sandbox="t"), name="db")
    runtime = holding(held(run("a", 0), run("b", 0, "running"), box(ready=True)), other)
    ours = collector(runtime, container_min_age="1h")
    assert str(ours.handle(event("ContainerStarted"))) == "nothing removed"
    assert ids(ours.handle(event()).removed) == ["a"]
    runtime.set_pods(held(run("b", 0), box()), other)
    assert ids(ours.handle(event()).removed) == ["b", "s"]
    assert ids(ours.collect_pod("uid-db").removed) == ["z"]


def test_a_live_pods_death_waits_for_the_pass():
    ours = collector(holding(held(run("a1"), run("a2", 1))), lambda: [pod()])
    assert ours.handle(event()).removed == ()


def test_a_container_that_goes_between_passes_still_counts_as_a_use():
    runtime = holding(held(run("x", image_ref="a")), images=[image("a"), image("b")], used=900)
    ours = collector(runtime)
    ours.handle(event())
    assert ids(ours.plan().remove) == ["b", "a"]


def test_an_image_that_is_pulled_again_at_once_is_young_again():
    runtime, clock = holding(images=[image("a")], used=990), FakeClock()
    ours = collector(runtime, clock=clock, image_min_age=60)
    ours.step(), clock.sleep(60)
    assert ids(ours.step().removed) == ["a"]
    runtime.images = [image("a")]
    assert codes(ours.plan().keep) == {"a": "young"}


def test_each_container_is_asked_for_its_volumes_once():
    runtime = holding(held(run("a", state="running")))
    ours = collector(runtime)
    ours.plan(), ours.plan()
    assert [id for name, id in runtime.calls if name == "container_status"] == ["a"]


@pytest.mark.parametrize(
    ("refuses", "code", "notes"), [((), "reclaimed", []), (["i"], None, ["reclaim-failed"])]
)
def test_as_evictions_reclaimer(refuses, code, notes):
    pods = [pod(status={"phase": "Succeeded"}), pod("big")]
    runtime = holding(held(run("a", image_ref="i")), images=[image("i"), image("j")])
    refuse(runtime, refuses)
    usage = [pod_stats("big", containers=[{"name": "app", "rootfs": {"usedBytes": Gi}}])]
    decision = eviction.Monitor(
        lambda: pods,
        settings=eviction.Settings(thresholds=[DISK]),
        reclaimer=collector(runtime, lambda: pods).reclaim,
        read_summary=lambda: reading(disk=0 if runtime.images else 50 * Gi, pods=usage),
        clock=FakeClock(),
    ).step()
    assert (ids(runtime.images), containers(runtime)) == (list(refuses), [])
    assert [note.code for note in decision.notes] == notes
    assert (decision.reason.code == "reclaimed") == bool(code)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gc.Collector("/run/cri.sock"), "expected a runtime"),
        (lambda: gc.Collector(holding(), []), "pods: expected a plain function"),
        (lambda: gc.Collector(holding(), sources_ready=True), "pods: expected"),
        (lambda: collector(holding(), ready=threading.Event()), "sources_ready: expected"),
        (lambda: collector(holding()).reclaim("logs"), "'containers' or 'images'"),
        (lambda: collector(holding()).handle("died"), "expected an event"),
        (lambda: collector(holding()).collect_pod(""), "expected a pod's UID"),
        (lambda: collector(holding()).apply({}), "expected a Plan"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ParseError, match=message):
        call()


def random_pod(rng, name):
    boxes = [box(f"s{n}{name}", rng.randrange(3), ready=rng.random() < 0.3) for n in range(3)]
    states = ["exited"] * 5 + ["running", "created", "unknown"]
    runs = [
        run(
            f"{rng.choice('ab')}{n}{name}",
            rng.randrange(5),
            rng.choice(states),
            sandbox=rng.choice(boxes).id,
            image_ref=f"i{rng.randrange(20)}",
        )
        for n in range(rng.randrange(7))
    ]
    return held(*boxes, *runs, name=name)


def test_on_any_node_a_pass_is_harmless_complete_and_independent_of_order():
    for seed in range(300):
        rng = random.Random(seed)
        inventory = [random_pod(rng, name) for name in "wxyz"]
        images = [image(f"i{n}", pinned=n % 7 == 0) for n in range(20)]
        pods = [pod(name) for name in "wxyz" if rng.random() < 0.7]
        total, used = rng.choice([None, 0, 2, 5]), rng.randrange(700, 1000)
        options = {
            "ready": rng.random() < 0.7,
            "max_dead_per_container": rng.choice([None, 0, 1, 2]),
            "max_dead_containers": total,
            "container_min_age": rng.choice([0, 2]),
        }
        runtime = holding(*inventory, images=images, used=used)
        ours = collector(runtime, pods.copy, **options)
        plan = ours.plan()
        parts = [each for one in inventory for each in (*one.containers, *one.sandboxes)]
        assert sorted(ids(plan.remove + plan.keep)) == sorted(ids(parts + images)), seed
        assert total is None or list(codes(plan.keep).values()).count("within-limits") <= total

        backwards = [
            attrs.evolve(one, containers=one.containers[::-1], sandboxes=one.sandboxes[::-1])
            for one in inventory[::-1]
        ]
        twin = holding(*backwards, images=images[::-1], used=used)
        assert collector(twin, pods.copy, **options).plan().remove == plan.remove, seed

        harmed = casualties(runtime)
        assert ours.step().removed == plan.remove, seed
        assert harmed == [], seed
        assert {"i0", "i7", "i14"} <= set(ids(runtime.images)), seed
        alive = {each["metadata"]["uid"] for each in pods}
        assert alive <= {one.uid for one in runtime.pods if one.sandboxes}, seed
        assert {item.kind for item in ours.plan().remove} <= {"image"}, seed
