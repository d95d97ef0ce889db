import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekit import Signal, eviction
from nodekit.testing import pod, pod_stats, summary
from tests.builders import Gi, Mi, refusal


def names(ranking):
    return [candidate.pod.name for candidate in ranking]


# In each row the later rules would put the pods the other way round.
@pytest.mark.parametrize(
    ("first", "second", "usage", "code", "before", "after"),
    [
        (
            pod("z", priority=9),
            pod("a"),
            {"a": Gi},
            "no_stats",
            "its usage is unknown",
            "its usage is known",
        ),
        (
            pod("z", priority=9),
            pod("a", requests="memory=1Gi"),
            {"z": 1, "a": Gi},
            "over_request",
            "it is over its request",
            "it is within its request",
        ),
        (
            pod("z"),
            pod("a", priority=1),
            {"z": 1, "a": Gi},
            "lowest_priority",
            "lower priority",
            "higher priority",
        ),
        (
            pod("z"),
            pod("a", requests="memory=1Gi"),
            {"z": 2, "a": Gi + 1},
            "largest_excess",
            "more usage minus request",
            "less usage minus request",
        ),
        (
            pod("a", priority=0),
            pod("z"),
            {"z": 1, "a": 1},
            "tie",
            "a tie, broken by name",
            "a tie, broken by name",
        ),
    ],
)
def test_each_rule_is_named_by_the_pods_that_it_separates(
    first, second, usage, code, before, after
):
    ranking = eviction.rank([second, first], summary(**usage))
    victim, survivor = first["metadata"]["name"], second["metadata"]["name"]
    assert [(c.index, c.pod.name, c.reason.code, str(c.rule)) for c in ranking] == [
        (0, victim, code, f"before {survivor}: {before}"),
        (1, survivor, code, f"after {victim}: {after}"),
    ]
    assert (ranking[0].key == ranking[1].key) == (code == "tie")


@pytest.mark.parametrize(
    ("signal", "figures"),
    [
        ("memory.available", "uses 1.5Gi, requests 1Gi"),
        ("allocatableMemory.available", "uses 1.5Gi, requests 1Gi"),
        ("nodefs.available", "uses 3Mi of disk, requests 2Mi"),
        ("nodefs.inodesFree", "uses 40 inodes, requests 2Mi of disk"),
        ("pid.available", "runs 7 processes"),
    ],
)
def test_a_reason_gives_the_figures_of_its_signal(signal, figures):
    stats = pod_stats(
        "web",
        working_set_bytes=1536 * Mi,
        containers=[{"name": "app", "rootfs": {"usedBytes": 3 * Mi, "inodesUsed": 40}}],
        process_stats={"process_count": 7},
    )
    source = pod(requests="memory=1Gi ephemeral-storage=2Mi", priority=5)
    (candidate,) = eviction.rank([source], summary(stats), signal=signal)
    assert str(candidate) == f"default/web: {figures}, priority 5; the only pod"


def test_under_pid_pressure_the_pod_with_more_processes_goes_first():
    stats = [pod_stats(name, process_stats={"process_count": n}) for n, name in enumerate("az")]
    ranking = eviction.rank([pod("a"), pod("z")], summary(*stats), signal=Signal.PIDS)
    assert (names(ranking), ranking[0].reason.code) == (["z", "a"], "largest_usage")


def test_a_critical_pod_without_stats_as_json():
    (candidate,) = eviction.rank([pod(priority=2_000_000_000, requests="memory=1Ki")], summary())
    assert json.loads(json.dumps(candidate.to_dict())) == {
        "namespace": "default",
        "name": "web",
        "reason": "no stats, priority 2000000000, critical (spared); the only pod",
        "rule": "only_pod",
        "usage": None,
        "request": 1024,
        "priority": 2_000_000_000,
        "critical": True,
    }


def test_no_pods_no_candidates():
    assert eviction.rank([], summary(gone=1)) == []


@pytest.mark.parametrize(
    ("pod_uid", "stats_uid", "stats_name", "matched"),
    [
        pytest.param("1", "1", "other", True, id="by UID, whatever the name"),
        pytest.param("1", "2", "web", False, id="never a former pod of the same name"),
        pytest.param(None, "2", "web", True, id="a manifest by name"),
        pytest.param("1", None, "web", True, id="hand-written stats by name"),
        pytest.param(None, None, "other", False, id="two missing UIDs are not equal"),
    ],
)
def test_which_stats_belong_to_a_pod(pod_uid, stats_uid, stats_name, matched):
    stats = pod_stats("", working_set_bytes=5, podRef={"name": stats_name, "uid": stats_uid})
    (candidate,) = eviction.rank([pod(metadata={"uid": pod_uid})], summary(stats))
    assert candidate.measured.usage == (5 if matched else 0)


def test_a_name_that_the_stats_hold_twice_is_measured_alike_in_either_order():
    """A pod that is being replaced is listed beside its successor for a while."""
    old, new = (
        pod_stats("", working_set_bytes=n, podRef={"name": "web", "uid": str(n)}) for n in (1, 2)
    )
    manifest = pod(metadata={"uid": None})
    (one,), (other,) = (eviction.rank([manifest], summary(*s)) for s in [(old, new), (new, old)])
    assert one.measured == other.measured


def batch_first(measured):
    return measured.pod.labels.get("tier") != "batch"


class BatchFirst:
    def __call__(self, measured):
        return batch_first(measured)


@pytest.mark.parametrize(
    ("key", "code"), [(batch_first, "batch_first"), (BatchFirst(), "BatchFirst")]
)
def test_a_users_key_extends_the_order_and_is_named_in_reasons(key, code):
    pods = [pod("small"), pod("large"), pod("job", metadata={"labels": {"tier": "batch"}})]
    order = iter([key, *eviction.default_order()])
    ranking = eviction.rank(iter(pods), summary(job=1, small=2, large=3), order=order)
    assert names(ranking) == ["job", "large", "small"]
    assert [candidate.reason.code for candidate in ranking] == [code, *["largest_excess"] * 2]
    assert str(ranking[0].rule) == f"before large: by {code}"


def test_an_empty_order_is_not_the_default_one():
    assert names(eviction.rank([pod("z"), pod("a")], summary(a=1, z=2), order=[])) == ["a", "z"]


def test_changing_a_default_order_changes_no_later_one():
    eviction.default_order().clear()
    assert len(eviction.default_order()) == 4


@pytest.mark.parametrize(
    ("option", "says"),
    [({"signal": "memory"}, "memory.available"), ({"layout": "one"}, "single, imagefs, split")],
)
def test_unknown_choices_are_refused_with_the_known_ones(option, says):
    assert says in str(refusal(eviction.rank, [], summary(), **option))


few = st.integers(0, 2)  # So that ties are common.


@given(
    st.lists(st.tuples(few, few, few, st.none() | few), max_size=8),
    st.sampled_from(Signal),
    st.randoms(use_true_random=False),
)
def test_the_order_of_the_input_never_matters(rows, signal, random):
    pods, stats = [], []
    for uid, (name, priority, request, usage) in enumerate(rows):
        requests = f"memory={request} ephemeral-storage={request}"
        pods.append(pod(uid, metadata={"name": f"p{name}"}, priority=priority, requests=requests))
        if usage is not None:
            app = {"name": "app", "rootfs": {"usedBytes": usage, "inodesUsed": usage}}
            entry = pod_stats(str(uid), working_set_bytes=usage, containers=[app])
            stats.append(entry | {"process_stats": {"process_count": usage}})

    def ranked():
        ranking = eviction.rank(pods, summary(*stats), signal=signal)
        return [(c.key, c.pod.name, c.pod.uid, str(c.reason)) for c in ranking]

    first = ranked()
    random.shuffle(pods)
    random.shuffle(stats)
    assert ranked() == first == sorted(first)
