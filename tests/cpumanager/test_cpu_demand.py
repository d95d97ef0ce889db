import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekit import ParseError
from nodekit.cpumanager import CPUManager, Settings, cpu_demand, synthetic_topology

STATIC = Settings(policy="static", reserved_cpus="0")
MACHINE = synthetic_topology(cores_per_socket=16)


def sized(name, cpu, **fields):
    return {"name": name, "resources": {"limits": {"cpu": cpu, "memory": "1Gi"}}, **fields}


def pod_of(*containers, status=None, **spec):
    return {
        "metadata": {"name": "db"},
        "spec": {"containers": containers, **spec},
        "status": status,
    }


@pytest.mark.parametrize(
    ("pod", "count", "code"),
    [
        (pod_of(sized("app", "2000m")), 2, "exclusive"),
        (pod_of(sized("app", "1500m")), 0, "fractional-request"),
        (pod_of(sized("app", 2), {"name": "loose"}), 0, "not-guaranteed"),
        (pod_of({"name": "app"}, status={"qosClass": "Guaranteed"}), 0, "no-request"),
        (
            pod_of(sized("app", 2), resources={"limits": {"cpu": 2, "memory": "1Gi"}}),
            0,
            "pod-level-resources",
        ),
    ],
)
def test_who_qualifies(pod, count, code):
    demand = cpu_demand(pod)
    app = demand.containers["app"]
    assert (demand.count, app.count, app.reason.code) == (count, count, code)
    assert bool(demand) is bool(app) is (code == "exclusive")


def test_nobody_qualifies_under_the_policy_none():
    demand = cpu_demand(pod_of(sized("app", 2)), settings=Settings())
    assert (demand.count, demand.containers["app"].reason.code) == (0, "policy-none")


@pytest.mark.parametrize(("init", "most"), [(1, 3), (4, 5)])
def test_an_init_container_counts_beside_earlier_sidecars_only(init, most):
    before = [sized("proxy", 1, restartPolicy="Always"), sized("init", init)]
    demand = cpu_demand(pod_of(sized("app", 2), initContainers=before))
    assert (demand.count, list(demand.containers)) == (most, ["proxy", "init", "app"])


def test_a_pending_resize_counts_as_the_settings_say():
    status = {"containerStatuses": [{"name": "app", "allocatedResources": {"cpu": 2}}]}
    pod = pod_of(sized("app", 3), status=status)
    by_spec = Settings(policy="static", reserved_cpus="0", count_from_status=False)
    assert (cpu_demand(pod).count, cpu_demand(pod, settings=by_spec).count) == (2, 3)


CPUS = st.sampled_from(["0", "500m", "1", "1500m", "2", "3"])


@given(st.lists(CPUS, min_size=1, max_size=3), st.lists(st.tuples(CPUS, st.booleans()), max_size=3))
def test_a_node_with_room_gives_what_is_demanded(apps, inits):
    pod = pod_of(
        *(sized(f"app{i}", cpu) for i, cpu in enumerate(apps)),
        initContainers=[
            sized(f"init{i}", cpu, restartPolicy="Always" if stays else None)
            for i, (cpu, stays) in enumerate(inits)
        ],
    )
    placed = CPUManager(MACHINE, STATIC).admit(pod).placements
    assert {n: (d.count, d.reason.code) for n, d in cpu_demand(pod).containers.items()} == {
        n: (len(p.cpus or ()), p.reason.code) for n, p in placed.items()
    }


def test_it_is_ready_for_json():
    sentence = "Guaranteed, with a whole request of 1"
    reason = {"code": "exclusive", "message": sentence, "facts": {"count": 1}}
    assert json.loads(json.dumps(cpu_demand(pod_of(sized("app", 1))).to_dict())) == {
        "namespace": "default",
        "name": "db",
        "count": 1,
        "containers": {"app": {"count": 1, "reason": reason}},
    }


@pytest.mark.parametrize("cpu", [1, 99], ids=["admitted", "rejected"])
def test_names_print_as_text(cpu):
    pod = pod_of(sized("a\x1b[2J\nb", cpu))
    for answer in (cpu_demand(pod), CPUManager(MACHINE, STATIC).preview(pod)):
        assert r"a\x1b[2J\nb" in str(answer)


def test_what_is_not_a_pod_is_refused():
    with pytest.raises(ParseError, match="expected a pod"):
        cpu_demand({"metadata": {}})
