import json

import pytest

from nodekit import manifests
from nodekit.testing import pod
from tests.builders import places, refusal, write

A, B = pod("a"), pod("b")
SERVICE = {"kind": "Service", "spec": {}}


def stream(*documents):
    return "".join(f"---\n{json.dumps(document)}\n" for document in documents)


def names(found):
    return [each.name for each in found.pods]


def priority_class(name, value, **fields):
    return {"kind": "PriorityClass", "metadata": {"name": name}, "value": value, **fields}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(stream(B, None, A), id="YAML documents"),
        pytest.param(f"{json.dumps(B)}\n{json.dumps(A)}", id="JSON Lines"),
        pytest.param(json.dumps([B, A]), id="a bare list"),
        pytest.param(stream({"kind": "List", "items": [B, A]}), id="kubectl's List"),
        pytest.param(stream({"kind": "PodList", "items": [B | {"kind": None}, A]}), id="a PodList"),
        pytest.param(stream({"items": [B]}, A), id="a list and then a pod"),
    ],
)
def test_pods_keep_their_order(text):
    found = manifests.loads(text)
    assert (names(found), found.notes) == (["b", "a"], ())


@pytest.mark.parametrize("items", [[], None])
def test_an_empty_list_is_an_empty_node(items):
    assert manifests.loads(stream({"kind": "PodList", "items": items})).pods == ()


def test_other_kinds_are_noted():
    found = manifests.loads(stream(SERVICE, A, {"kind": "ServiceList", "items": [{}]}))
    assert names(found) == ["a"]
    assert [(note.code, note.facts) for note in found.notes] == [
        ("other-kinds", {"kinds": ["2 Service"]})
    ]


@pytest.mark.parametrize(
    ("text", "code", "says"),
    [
        ("# nothing", "no-pods", "found none"),
        (stream({"kind": "Deployment"}), "missing", "spec.template: missing"),
        (stream({"kind": "List", "items": [SERVICE]}), "no-pods", "found only 1 Service"),
        (stream(A | {"kind": "pod"}), "not-a-pod", "'Pod'; got 'pod'"),
        ("NAME READY STATUS", "not-a-pod", "got 'NAME READY STATUS'"),
        (stream({"kind": "List", "items": "a"}), "invalid", "items: expected a list"),
    ],
)
def test_files_without_pods_are_refused(text, code, says):
    error = refusal(manifests.loads, text)
    assert error.code == code
    assert says in str(error)


def test_a_directory_is_read_by_name_and_arguments_in_the_order_given(tmp_path):
    for name in ["2.yml", "1.YAML", "3.json", ".hidden.yaml", "1.yaml.bak", "deeper/4.yaml"]:
        write(tmp_path / "pods" / name, pod(name))
    first = write(tmp_path / "z.txt", pod("z"))
    assert names(manifests.load(first, tmp_path / "pods")) == ["z", "1.YAML", "2.yml", "3.json"]


def test_every_problem_is_placed_by_file_document_item_and_field(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.yaml", stream(A, {"items": [B, pod(priority="high")]}))
    write(tmp_path / "b.yaml", stream(priority_class("high", "very")))
    assert sorted(places(refusal(manifests.load, "a.yaml", "b.yaml", "absent.yaml"))) == [
        "a.yaml: document 2: items[1]: spec.priority",
        "absent.yaml",
        "b.yaml: value",
    ]


STATIC = {"annotations": {"kubernetes.io/config.source": "file"}}


@pytest.mark.parametrize(
    ("source", "priority", "notes"),
    [
        pytest.param(pod(priorityClassName="high"), 1000, [], id="a class defined later on"),
        pytest.param(pod(), 5, [], id="the lowest global default"),
        pytest.param(pod(priorityClassName="high", priority=0), 0, [], id="a set priority stays"),
        pytest.param(
            pod(priorityClassName="system-node-critical", priority=None),
            2_000_001_000,
            [],
            id="node",
        ),
        pytest.param(
            pod(priorityClassName="system-cluster-critical", priority=None),
            2 * 10**9,
            [],
            id="cluster",
        ),
        pytest.param(pod(priorityClassName="x"), None, ["unknown-priority-class"], id="unknown"),
        pytest.param(pod(priorityClassName="high", metadata=STATIC), None, [], id="a static pod"),
    ],
)
def test_priority_classes(source, priority, notes):
    defaults = (priority_class(f"default-{n}", n, globalDefault=True) for n in (7, 5))
    found = manifests.loads(stream(source, priority_class("high", 1000), *defaults))
    assert (found.pods[0].priority, [note.code for note in found.notes]) == (priority, notes)


def test_a_generated_name_is_completed_so_that_two_such_pods_stay_two():
    job = pod(metadata={"name": None, "uid": None, "generateName": "job-"})
    found = manifests.loads(stream(job, pod("job-x7k", metadata={"generateName": "job-"}), job))
    assert names(found) == ["job-1", "job-x7k", "job-3"]
    assert len({each.uid for each in found.pods}) == 3


@pytest.mark.parametrize(
    ("source", "amounts"),
    [
        (pod(limits="memory=512m"), ["512m"]),
        (pod(requests="memory=400m", limits="memory=1Gi"), ["400m"]),
        (pod(limits="memory=2000m"), ["2"]),
        (pod(volumes=[{"name": "v", "emptyDir": {"sizeLimit": "400m"}}]), ["400m"]),
        (pod(limits="cpu=512m memory=512M"), []),
        pytest.param(pod(limits="memory=1.2Gi"), [], id="which prints as 1288490188800m"),
    ],
)
def test_memory_in_thousandths_of_a_byte_is_noted(source, amounts):
    notes = manifests.loads(stream(source)).notes
    assert [(n.code, str(n.facts["amount"])) for n in notes] == [("millibytes", a) for a in amounts]


def as_yaml(name):
    return f"kind: Pod\nmetadata: {{name: {name}}}\nspec: {{containers: [{{name: app}}]}}\n"


def helm_report(name):
    return f"NAME: {name}\nHOOKS:\nMANIFEST:\n---\n{as_yaml(name)}NOTES:\nThanks: see: this\n"


@pytest.mark.parametrize(
    "text",
    [
        helm_report("a") + helm_report("b"),
        as_yaml("a") + helm_report("b"),
        helm_report("a") + as_yaml("b"),
        f"Pulled: example.org/x:1\nDigest: sha256:abc\n---\n{as_yaml('a')}---\n{as_yaml('b')}",
    ],
)
def test_no_pod_is_lost_among_helms_messages(text):
    assert [each.name for each in manifests.loads(text)] == ["a", "b"]


def test_resources_that_are_indented_into_another_section():
    app = {"name": "app", "env": [{"name": "A", "resources": {"limits": {"cpu": 1}}}]}
    error = refusal(manifests.loads, stream(pod(containers=[app])))
    assert "env[0].resources: is in the wrong place" in str(error)


def test_one_page_of_a_listing_is_noted():
    page = {"kind": "PodList", "metadata": {"continue": "abc"}, "items": [pod()]}
    assert [note.code for note in manifests.loads(stream(page)).notes] == ["partial-listing"]


def test_one_priority_class_cannot_have_two_values():
    classes = ({"kind": "PriorityClass", "metadata": {"name": "a"}, "value": n} for n in (1, 2))
    assert refusal(manifests.loads, stream(pod(), *classes)).code == "duplicate"


def test_a_probe_that_cannot_run_is_noted():
    app = {"name": "app", "livenessProbe": {"httpGet": {"port": "no-such-port"}}}
    (note,) = manifests.loads(stream(pod(containers=[app]))).notes
    assert (note.code, "no-such-port" in str(note)) == ("faulty-probe", True)
