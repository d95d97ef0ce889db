"""Which containers and sandboxes go."""

import json
from types import SimpleNamespace

import attrs
import pytest

from nodekit import ParseError, Pod, gc
from nodekit.testing import pod
from tests.gc.scenes import NOW, box, codes, held, ids, run

case = pytest.param
WEB = [pod("web")]
DELETING = {"deletionTimestamp": "2025-01-01T00:00:00Z"}
MIRROR = {"kubernetes.io/config.mirror": "uid-web", "kubernetes.io/config.hash": "uid-web"}


def plan(*parts, pods=WEB, ready=True, reclaim=False, **settings):
    return gc.plan_containers(
        [held(*parts)],
        pods,
        wall_time=NOW,
        sources_ready=ready,
        reclaim=reclaim,
        settings=gc.Settings(**settings),
    )


FIVE = [run("a1", 50), run("a2", 30), run("a3", 10), run("a4", 5), run("b1", 40)]
ANY_EACH = {"max_dead_per_container": None}


@pytest.mark.parametrize(
    ("settings", "gone"),
    [
        case({}, "a1 a2 a3", id="by default each container keeps its newest dead run"),
        case({"max_dead_per_container": 3}, "a1", id="the oldest goes first"),
        case({"max_dead_per_container": 0}, "a1 b1 a2 a3 a4", id="none may stay"),
        case(ANY_EACH, "", id="no limits"),
        case({"container_min_age": 11}, "a1", id="young ones stay and are not counted"),
        case({"container_min_age": 10}, "a1 a2", id="the minimum age itself is old enough"),
        case(ANY_EACH | {"max_dead_containers": 5}, "", id="at the total is not over it"),
        case(ANY_EACH | {"max_dead_containers": 4}, "a1 a2", id="the total is shared equally"),
        case(
            ANY_EACH | {"max_dead_containers": 3, "equal_shares": False},
            "a1 b1",
            id="without shares, just the oldest go",
        ),
        case({"max_dead_containers": 1}, "a1 b1 a2 a3", id="the total beats one for each"),
        case({"max_dead_containers": 0}, "a1 b1 a2 a3 a4", id="a total of none"),
    ],
)
def test_limits(settings, gone):
    assert ids(plan(*FIVE, **settings).remove) == gone.split()


def test_each_pod_has_its_own_count():
    inventory = [held(run("a1")), held(run("a2"), name="db")]
    assert gc.plan_containers(inventory, wall_time=NOW).remove == ()


@pytest.mark.parametrize("pods", [WEB, []])
@pytest.mark.parametrize(
    ("state", "code"),
    [("running", "running"), ("unknown", "unknown-state"), ("created", "starting")],
)
def test_what_runs_or_may_run_never_goes(state, code, pods):
    made = plan(run("a", state=state), box(ready=True), pods=pods, max_dead_containers=0)
    assert (made.remove, codes(made.keep)["a"]) == ((), code)


def test_a_starting_container_does_not_push_out_its_last_run():
    assert plan(run("a1"), run("a2", 1, "created"), box(ready=True)).remove == ()


@pytest.mark.parametrize("rest", [[box()], [box(ready=True), run("a2", 1, "running")]])
def test_a_container_that_can_no_longer_start_is_dead(rest):
    assert ids(plan(run("a1", state="created"), *rest, max_dead_containers=0).remove) == ["a1"]


@pytest.mark.parametrize(
    ("pods", "options", "gone"),
    [
        case([], {}, "a s", id="a deleted pod loses everything"),
        case({"items": []}, {}, "a s", id="an empty PodList"),
        case([], {"container_min_age": "1h"}, "a s", id="however young"),
        case([], {"ready": False}, "", id="not until the sources are ready"),
        case([], {"ready": False, "reclaim": True}, "", id="not even if disk is short"),
        case([pod(metadata=DELETING)], {}, "a s", id="a deletion timestamp counts"),
        case([pod(status={"phase": "Failed", "reason": "Evicted"})], {}, "a", id="evicted"),
        case(
            [Pod.from_object(pod(status={"phase": "Failed", "reason": "Evicted"}))],
            {},
            "a",
            id="evicted, as a Pod",
        ),
        case([pod(status={"phase": "Succeeded"})], {}, "", id="a finished pod keeps its last run"),
        case(
            [pod(status={"phase": "Succeeded"})], {"reclaim": True}, "a", id="until disk is short"
        ),
        case(WEB, {"reclaim": True}, "", id="a live pod keeps it even then"),
        case([pod(metadata={"uid": "other"})], {}, "a s", id="a namesake is another pod"),
        case([pod(metadata={"uid": None})], {}, "", id="a manifest is matched by name"),
        case(
            [pod(metadata={"uid": "m", "annotations": MIRROR, **DELETING})],
            {},
            "",
            id="a mirror, even a deleted one, stands for its static pod",
        ),
        case([pod(), pod(metadata=DELETING)], {}, "", id="given twice, the live one counts"),
    ],
)
def test_pods_that_have_ended(pods, options, gone):
    assert ids(plan(run("a"), box(), pods=pods, **options).remove) == gone.split()


def test_a_terminating_pod_keeps_its_exit_codes_until_nothing_runs():
    assert plan(run("a"), run("b", state="running"), pods=[pod(metadata=DELETING)]).remove == ()


@pytest.mark.parametrize(
    ("parts", "code"),
    [
        case([box(ready=True), box("new", 1)], "ready", id="ready"),
        case([box(), box("new", 1), run("a")], "holds-containers", id="holds a dead container"),
        case([box(), box("new", 1), run("a", sandbox="")], "holds-containers", id="may hold one"),
        case([box(age=10**7)], "newest", id="slow to start, for however long"),
        case([box(), box("old", 2000, ready=True)], "newest", id="newest beside a ready one"),
    ],
)
def test_a_sandbox_stays(parts, code):
    assert codes(plan(*parts).keep)["s"] == code


def test_a_replaced_sandbox_goes_at_any_age_after_its_containers():
    parts = box(age=2), run("a1", 2), box("new", 1, ready=True), run("a2", 1, sandbox="new")
    assert codes(plan(*parts).remove) == {"a1": "over-container-limit", "s": "replaced"}
    assert ids(plan(box(age=2), box("new", 1), container_min_age="1h").remove) == ["s"]


@pytest.mark.parametrize(
    ("age", "attempt"),
    [case(100, 2, id="the clock was set back"), case(1, 0, id="the attempts began again")],
)
def test_what_is_starting_stays_even_if_it_looks_older(age, attempt):
    boxes = [attrs.evolve(box("old", 10), attempt=1), attrs.evolve(box(age=age), attempt=attempt)]
    assert codes(plan(*boxes).keep)["s"] == "newest"
    runs = [run("a1", 10, restart_count=1), run("a2", age, "created", restart_count=attempt)]
    assert codes(plan(box(ready=True), *runs).keep)["a2"] == "starting"


@pytest.mark.parametrize("field", ["continue", "_continue", "continue_", "var_continue"])
def test_one_page_of_pods_is_refused_from_any_client(field):
    page = SimpleNamespace(items=[], metadata=SimpleNamespace(**{field: "token"}))
    for pods in (page, {"items": [], "metadata": {field: "token"}}):
        with pytest.raises(ParseError, match="one page"):
            plan(run("a"), pods=pods)


def test_what_belongs_to_no_pod_is_left_alone():
    made = gc.plan_containers(
        [held(run("a"), box("t"), name="")], [], wall_time=NOW, sources_ready=True
    )
    assert codes(made.keep) == {"a": "no-pod", "t": "no-pod"}


def test_without_creation_times_the_attempt_decides():
    runs = [attrs.evolve(run(f"a{9 - n}", restart_count=n), created_at=None) for n in range(2)]
    assert ids(plan(*runs, container_min_age=5).remove) == ["a9"]


def test_a_plan_prints_safely_and_is_json():
    made = gc.plan_containers([held(run("a1"), run("a2", 1), name="w\x1b\n{x}")], wall_time=NOW)
    assert str(made).splitlines() == [
        r"remove container default/w\x1b\n{x}/a (a1): "
        "it is over the limit of 1 dead for each container",
        r"keep container default/w\x1b\n{x}/a (a2): it is dead, but within the limits",
        "no pod counts as deleted until all pod sources are ready",
    ]
    assert json.loads(json.dumps(made.to_dict()))["remove"][0]["reason"]["facts"] == {"limit": 1}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gc.plan_containers([], wall_time=5), "wall_time: expected a datetime"),
        (lambda: gc.plan_containers([], wall_time=NOW.replace(tzinfo=None)), "with a zone"),
        (lambda: gc.plan_containers(WEB, wall_time=NOW), "inventory: expected InspectedPods"),
        (lambda: gc.plan_containers([], wall_time=NOW, settings={}), "settings: expected"),
        (lambda: plan(ready="no"), "sources_ready: expected True or False"),
        (lambda: plan(pods=None), "expected a list of pods"),
        (
            lambda: gc.plan_containers([], wall_time=NOW, sources_ready=True),
            "expected a list of pods",
        ),
        (lambda: plan(pods=[{"spec": {"containers": [{"name": "a"}]}}]), "no UID or whole name"),
        (lambda: plan(reclaim="no"), "reclaim: expected True or False"),
        (lambda: gc.Settings(max_dead_containers=-1), "max_dead_containers: expected 0 or more"),
        (lambda: gc.Settings(image_min_age=-1), "image_min_age: expected 0s or more"),
        (lambda: gc.Settings(image_high_percent=101), "from 0 to 100"),
        (lambda: gc.Settings(image_high_percent=70), "no more than image_high_percent"),
        (lambda: gc.Settings(keep_images="pause"), "keep_images: expected a list"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ParseError, match=message):
        call()
