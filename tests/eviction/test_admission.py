import pytest

from nodekit.eviction import rejection_under_pressure
from nodekit.testing import pod
from tests.builders import guaranteed, refusal

TAINT = "node.kubernetes.io/memory-pressure"


@pytest.mark.parametrize(
    ("source", "conditions", "reported"),
    [
        (pod(), "", None),
        (pod(), "MemoryPressure", "MemoryPressure"),
        (pod(requests="cpu=1m"), "MemoryPressure MemoryPressure", None),
        (guaranteed("db", 1), "MemoryPressure", None),
        (guaranteed("db", 1), "DiskPressure", "DiskPressure"),
        (guaranteed("db", 1), "PIDPressure MemoryPressure", "MemoryPressure PIDPressure"),
        (pod(tolerations=[{"operator": "Exists"}]), "DiskPressure", "DiskPressure"),
        (pod(priority=2_000_000_000), "DiskPressure MemoryPressure", None),
    ],
)
def test_who_is_admitted_under_pressure(source, conditions, reported):
    rejection = rejection_under_pressure(source, conditions.split())
    assert (rejection and (rejection.status_reason, rejection.message)) == (
        reported and ("Evicted", f"The node had condition: [{reported}]. ")
    )


@pytest.mark.parametrize(
    ("toleration", "admitted"),
    [
        ({"operator": "Exists"}, True),
        ({"key": TAINT}, True),
        ({"key": TAINT, "operator": "Equal", "effect": "NoSchedule"}, True),
        ({"key": TAINT, "value": "true"}, False),
        ({"key": TAINT, "operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": "other", "operator": "Exists"}, False),
    ],
)
def test_which_tolerations_let_a_best_effort_pod_in(toleration, admitted):
    rejection = rejection_under_pressure(pod(tolerations=[toleration]), ["MemoryPressure"])
    assert (rejection is None) == admitted


def test_an_unknown_condition_is_refused_with_the_known_ones():
    assert "DiskPressure" in str(refusal(rejection_under_pressure, pod(), ["Disk"]))
