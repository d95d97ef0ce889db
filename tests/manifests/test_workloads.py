import json

import pytest

from nodekit import manifests
from nodekit.testing import pod
from tests.builders import places, refusal, write
from tests.manifests.test_load import names, priority_class, stream

LIVE = {"phase": "Running"}


def workload(kind, name="web", *, metadata=None, status=None, pod_spec=None, **spec):
    spec["template"] = {"spec": pod_spec or pod(limits="cpu=1")["spec"]}
    if kind == "CronJob":
        spec = {"schedule": "@daily", "jobTemplate": {"spec": spec}}
    metadata = {"name": name, **(metadata or {})}
    return {"kind": kind, "metadata": metadata, "spec": spec, "status": status}


def owned_by(kind, name, **metadata):
    return {"ownerReferences": [{"kind": kind, "name": name}], **metadata}


def read(*objects, **options):
    return manifests.loads(stream(*objects), **options)


def codes(found):
    return [note.code for note in found.notes]


@pytest.mark.parametrize(
    ("source", "count"),
    [
        (workload("Deployment"), 1),
        (workload("Deployment", replicas=3), 3),
        (workload("Deployment", replicas="3"), 3),
        (workload("ReplicaSet", replicas=2), 2),
        (workload("ReplicationController", replicas=2), 2),
        (workload("StatefulSet", replicas=2), 2),
        (workload("DaemonSet"), 1),
        (workload("Job", completions=9), 1),
        (workload("Job", parallelism=4), 4),
        (workload("Job", parallelism=4, completions=2), 2),
        (workload("CronJob", parallelism=2), 2),
    ],
)
def test_a_workload_gives_the_pods_that_run_at_once(source, count):
    found = read(source)
    assert names(found) == [f"web-{number}" for number in range(count)]
    assert {each.requests.milli_cpu for each in found} == {1000}
    assert found.notes[0].facts["workloads"] == [f"{source['kind']} default/web ({count})"]


@pytest.mark.parametrize(
    ("source", "why"),
    [
        (workload("Deployment", replicas=0), "has 0 replicas"),
        (workload("Job", parallelism=0), "has 0 parallelism"),
        (workload("Job", suspend=True), "is suspended"),
        (
            workload("Job", status={"conditions": [{"type": "Failed", "status": "True"}]}),
            "finished",
        ),
    ],
)
def test_a_workload_without_pods_is_noted(source, why):
    found = read(source)
    assert (found.pods, codes(found)) == ((), ["no-replicas"])
    assert str(found.notes[0]).endswith(why)


def test_replicas_take_the_namespace_and_priority_and_share_one_decoding():
    spec = pod(limits="cpu=1", priorityClassName="high")["spec"]
    source = workload("Deployment", metadata={"namespace": "shop"}, replicas=2, pod_spec=spec)
    first, second = read(source, priority_class("high", 7))
    assert (second.full_name, second.priority) == ("shop/web-1", 7)
    assert first.containers[0] is second.containers[0]


def test_uids_are_distinct_and_do_not_depend_on_other_input():
    source = workload("Deployment", metadata={"uid": "the-deployments"}, replicas=3)
    uids = [each.uid for each in read(source)]
    assert len(set(uids)) == 3
    assert [each.uid for each in read(pod("other"), source)][1:] == uids


def test_real_names_are_kept_and_invented_ones_give_way():
    stateful = workload("StatefulSet", ordinals={"start": 1})
    found = read(workload("Deployment", replicas=2), stateful, workload("Job"), pod("web-0"))
    assert names(found) == ["web-deployment-0", "web-deployment-1", "web-1", "web-job-0", "web-0"]


@pytest.mark.parametrize(
    ("kind", "path"), [("Job", "spec.template"), ("CronJob", "spec.jobTemplate.spec.template")]
)
def test_a_templates_problem_is_reported_once_under_its_real_path(kind, path):
    source = workload(kind, parallelism=50, pod_spec=pod(limits="cpu=x")["spec"])
    assert places(refusal(read, source)) == [f"{path}.spec.containers[0].resources.limits.cpu"]


@pytest.mark.parametrize("replicas", [-1, 1.5, "many", True])
def test_replicas_are_a_count(replicas):
    error = refusal(read, workload("Deployment", replicas=replicas))
    assert str(error).startswith("spec.replicas: expected a whole number, 0 or more")


def test_a_workload_given_twice_is_refused():
    error = refusal(read, workload("Job"), workload("Job"))
    assert str(error) == "document 2: Job default/web is given twice, first in document 1; keep one"


def test_an_add_ons_kind_of_the_same_name_is_another_kind():
    volcano = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "spec": {"tasks": []}}
    assert read(volcano, pod()).notes[0].facts == {"kinds": ["1 Job.batch.volcano.sh"]}


DEPLOYMENT = workload("Deployment", replicas=2)
REPLICA_SET = workload("ReplicaSet", "web-5d", metadata=owned_by("Deployment", "web"), replicas=2)
REPLICA = pod("web-5d-x", metadata=owned_by("ReplicaSet", "web-5d"), status=LIVE)
HASHED = owned_by("ReplicaSet", "web-5d", labels={"pod-template-hash": "5d"})
CRON = workload("CronJob", "tidy", metadata={"uid": "1"}, status={"lastScheduleTime": "then"})


@pytest.mark.parametrize(
    ("objects", "pods", "notes"),
    [
        pytest.param([REPLICA, DEPLOYMENT, REPLICA_SET], ["web-5d-x"], ["pods-listed"], id="all"),
        pytest.param(
            [DEPLOYMENT, pod("x", metadata=HASHED)], ["x"], ["pods-listed"], id="no ReplicaSet"
        ),
        pytest.param(
            [DEPLOYMENT, REPLICA_SET],
            ["web-0", "web-1"],
            ["owner-listed", "workloads"],
            id="no pods",
        ),
        pytest.param(
            [CRON, pod("x", metadata=owned_by("Job", "tidy-29000000"))],
            ["x"],
            ["pods-listed"],
            id="a CronJob's pod without its Job",
        ),
        pytest.param([CRON, REPLICA], ["web-5d-x"], ["no-pods-listed"], id="an idle CronJob"),
        pytest.param(
            [DEPLOYMENT, pod("x", metadata=HASHED | {"namespace": "other"})],
            ["web-0", "web-1", "x"],
            ["workloads"],
            id="a namesake in another namespace",
        ),
    ],
)
def test_what_kubectl_get_all_lists_is_counted_once(objects, pods, notes):
    found = read({"kind": "List", "items": objects})
    assert (names(found), codes(found)) == (pods, notes)


def test_a_workload_in_a_file_of_its_own_is_added_to_a_listing(tmp_path):
    found = manifests.load(write(tmp_path / "pods", [REPLICA]), write(tmp_path / "new", CRON))
    assert names(found) == ["web-5d-x", "tidy-0"]


def test_helms_output_is_read_without_its_report():
    hook, chart = (f"---\n# Source: shop/{n}.yaml\n{json.dumps(pod(n))}\n" for n in ("hook", "web"))
    report = (
        f"NAME: shop\nSTATUS: pending-install\nHOOKS:\n{hook}MANIFEST:\n{chart}\nNOTES:\n1. a: b:"
    )
    assert names(manifests.loads(report)) == ["hook", "web"]
    assert names(manifests.loads(f"---\n# Source: shop/empty.yaml\n{hook}{chart}")) == [
        "hook",
        "web",
    ]
    assert refusal(manifests.loads, report.replace('"kind"', '"spec"')).where == ("line 6",)


def test_lists_nest():
    inner = {"kind": "DeploymentList", "items": [DEPLOYMENT | {"kind": None}]}
    assert names(read({"kind": "List", "items": [[pod("a")], inner]})) == ["a", "web-0", "web-1"]


def test_a_watch_is_replayed():
    events = [("ADDED", pod("a")), ("ADDED", pod("b")), ("MODIFIED", pod("a", priority=1))]
    events += [("BOOKMARK", {"kind": "Pod"}), ("DELETED", pod("b"))]
    found = manifests.loads("\n".join(json.dumps({"type": t, "object": o}) for t, o in events))
    assert ([(p.name, p.priority) for p in found], codes(found)) == ([("a", 1)], ["watch-events"])


def test_the_api_servers_refusal_is_quoted():
    status = {"kind": "Status", "status": "Failure", "message": "pods is forbidden"}
    assert "'pods is forbidden'" in str(refusal(read, status))


def test_subdirectories_are_noted(tmp_path):
    write(tmp_path / "a.yaml", pod("a"))
    write(tmp_path / "more.yaml" / "b.yaml", pod("b"))
    found = manifests.load(tmp_path)
    assert (names(found), codes(found)) == (["a"], ["subdirectories"])


CLUSTER = [pod(n, nodeName=f"node-{n}", status=LIVE) for n in "ab"]


def test_a_node_gets_its_own_pods_and_new_manifests_but_not_unscheduled_pods():
    found = read(*CLUSTER, pod("waiting", status={"phase": "Pending"}), pod("new"), node="node-b")
    assert names(found) == ["b", "new"]
    assert [(n.code, n.facts["count"]) for n in found.notes] == [("other-nodes", 2), ("no-node", 1)]


def test_a_node_that_the_listing_lacks_is_refused():
    assert str(refusal(read, *CLUSTER, node="Node-b")) == (
        "no pod is on the node 'Node-b'; they are on 'node-a', 'node-b'; did you mean 'node-b'?"
    )
