"""Saying what is wrong with a saved state, and repairing it."""

import itertools
import json
from random import Random

import pytest

from nodekit import CPUSet
from nodekit.cpumanager import CheckpointError, CPUManager, Settings, State, diagnose
from nodekit.testing import pod
from tests.machines import machine, random_machine, random_settings, some, static

EIGHT = machine("0 1 2 3 4 5 6 7")


def state(shared, **pods):
    return State(shared=shared, assignments={uid: {"app": cpus} for uid, cpus in pods.items()})


@pytest.mark.parametrize(
    ("saved", "settings", "findings", "repaired"),
    [
        pytest.param(state("0-5", a="6-7"), static(), [], state("0-5", a="6-7"), id="sound"),
        pytest.param(State(), static(), [], state("0-7"), id="blank"),
        pytest.param(
            state("0-1", a="2-3"),
            static(),
            ["cpus-added 4-7"],
            state("0-1,4-7", a="2-3"),
            id="CPUs were added: kubernetes/kubernetes#79823",
        ),
        pytest.param(
            state("0-1,4-7"),
            static(),
            ["cpus-leaked 2-3"],
            state("0-7"),
            id="CPUs leaked: kubernetes/kubernetes#136604",
        ),
        pytest.param(
            state("0-4,9", a="5-6", b="7-8"),
            static(),
            ["cpus-gone 9", "cpus-gone 8"],
            state("0-4,7", a="5-6"),
            id="an assignment that lost a CPU is dropped whole",
        ),
        pytest.param(
            state("0-7", a="2-3"),
            static(),
            ["given-twice 2-3"],
            state("0-1,4-7", a="2-3"),
            id="a pod's claim beats the shared set's",
        ),
        pytest.param(
            state("0-3", a="5-6", b="4-5", c="6-7"),
            static(),
            ["given-twice 5", "given-twice 6"],
            state("0-3", b="4-5", c="6-7"),
            id="one bad entry does not push out two good ones",
        ),
        pytest.param(
            state("0,3-7", a="1-2"),
            static("0-1"),
            ["reservation-changed 1"],
            state("0-7"),
            id="an assigned CPU is now reserved",
        ),
        pytest.param(
            state("0-5", a="6-7"),
            static(strict_reservation=True),
            ["reservation-changed 0"],
            state("1-5", a="6-7"),
            id="strict reservation was turned on",
        ),
        pytest.param(
            state("1-5", a="6-7"),
            static(),
            ["reservation-changed 0"],
            state("0-5", a="6-7"),
            id="strict reservation was turned off",
        ),
        pytest.param(
            state("", a="1-5", b="6-7"),
            static(strict_reservation=True),
            ["no-shared-cpus"],
            state("6-7", a="1-5"),
            id="with nothing shared, the smallest assignment goes",
        ),
        pytest.param(
            State(policy="none"), static(), ["policy-mismatch"], state("0-7"), id="none to static"
        ),
        pytest.param(
            state("0-5", a="6-7"),
            Settings(),
            ["policy-mismatch"],
            State(policy="none"),
            id="static to none",
        ),
    ],
)
def test_findings_and_repairs(saved, settings, findings, repaired):
    diagnosis = diagnose(saved, EIGHT, settings)
    assert [f"{f.code} {f.facts.get('cpus', '')}".strip() for f in diagnosis.findings] == findings
    assert (diagnosis.healthy, diagnosis.repaired) == (not findings, repaired)
    assert set(diagnosis.dropped) == set(saved) - set(repaired)


def test_with_the_pods_it_names_owners_and_frees_what_departed_pods_held():
    saved = state("0-1", **{"uid-db": "2-3,8", "uid-done": "4-5", "uid-gone": "6", "uid-web": "7"})
    pods = [pod("db"), pod("done", status={"phase": "Succeeded"}), pod("web")]
    diagnosis = diagnose(saved, EIGHT, static(), pods=pods)
    assert str(diagnosis).splitlines() == [
        "CPUs 8 belong to container app of pod default/db, but are no longer online",
        "CPUs 4-5 belong to container app of pod uid-done, which no longer runs",
        "CPUs 6 belong to container app of pod uid-gone, which no longer runs",
        "a repair keeps 1 of 4 assignments",
    ]
    document = json.loads(json.dumps(diagnosis.to_dict()))
    assert document["repaired"]["shared"] == "0-6"
    assert document["dropped"][0] == {"pod_uid": "uid-db", "container": "app", "cpus": "2-3,8"}


def test_a_manager_refuses_a_stale_state_with_the_findings():
    with pytest.raises(CheckpointError, match="does not fit: CPUs 4-7 were added") as caught:
        CPUManager(EIGHT, static(), state=state("0-3"))
    assert caught.value.code == "state-cpus-mismatch"


def damaged_state(rng, topology, reserved):
    """Deal CPUs to pods, some of which reuse an init container's, and then spoil the result."""
    free = list(topology.cpus - reserved)
    rng.shuffle(free)
    pods = {}
    for number in range(rng.choice([1, 3, 6, len(free)])):
        if own := [free.pop() for _ in range(min(rng.randint(1, 4), len(free)))]:
            pods[f"uid-{number}"] = {"app": CPUSet(own)}
            if rng.random() < 0.3:
                pods[f"uid-{number}"]["init"] = CPUSet(own[: rng.randint(1, len(own))])
    shared, ids = reserved | free, range(max(topology.cpus) + 3)
    for containers in pods.values():
        if rng.random() < 0.25:
            containers["app"] |= rng.sample(ids, rng.randint(1, 2))
    if rng.random() < 0.6:
        shared = (shared - some(rng, ids, 0.1)) | some(rng, ids, 0.1)
    whole_pods = {uid: held["app"] for uid, held in pods.items() if rng.random() < 0.1}
    return State(shared=shared, assignments=pods, pod_assignments=whole_pods)


def random_case(seed):
    rng = Random(seed)
    topology = random_machine(rng)
    settings = random_settings(rng, topology)
    reserved = CPUManager(topology, settings).reserved
    return damaged_state(rng, topology, reserved), topology, settings


def can_stand(assignments, topology, settings):
    """Whether a manager could start with just these assignments."""
    idle = CPUManager(topology, settings)
    held = CPUSet(cpu for each in assignments for cpu in each.cpus)
    pairs = itertools.combinations(assignments, 2)
    return (
        held <= topology.cpus - idle.reserved
        and not any(a.cpus & b.cpus for a, b in pairs if a.pod_uid != b.pod_uid)
        and bool(idle.state.shared - held or settings.keep_running_pods or not assignments)
    )


@pytest.mark.parametrize("seed", range(150))
def test_any_damaged_state_is_repaired_to_one_that_starts_and_is_healthy(seed):
    saved, topology, settings = random_case(seed)
    diagnosis = diagnose(saved, topology, settings)
    repaired = diagnosis.repaired
    assert CPUManager(topology, settings, state=repaired).state == repaired
    assert diagnose(repaired, topology, settings).findings == ()
    assert diagnosis.healthy == (saved in (repaired, State()))
    assert {*repaired, *diagnosis.dropped} == set(saved)
    assert can_stand(list(repaired), topology, settings)


@pytest.mark.parametrize("seed", range(200))
def test_no_dropped_assignment_could_have_been_kept(seed):
    saved, topology, settings = random_case(seed)
    diagnosis = diagnose(saved, topology, settings)
    kept = list(diagnosis.repaired)
    assert [a for a in diagnosis.dropped if can_stand([*kept, a], topology, settings)] == []


def test_making_room_for_shared_cpus_spares_an_assignment_that_would_free_none():
    pods = {"a": {"init": "1", "app": "1-5"}, "b": {"app": "6-7"}}
    diagnosis = diagnose(State(assignments=pods), EIGHT, static(strict_reservation=True))
    assert diagnosis.repaired == State(shared="6-7", assignments={"a": pods["a"]})
