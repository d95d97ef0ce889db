import operator
import pickle

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekit import Container, Pod
from nodekit.testing import container, pod, sidecar
from nodekit.testing._pods import amounts, resources
from tests.builders import Gi, Mi, places, refusal

PROXY = sidecar(requests="cpu=150m")
SETUP = container("setup", requests="cpu=400m")
BOTH = "cpu=1 memory=1Gi"


def read(*args, **kwargs):
    return Pod.from_object(pod(*args, **kwargs))


@pytest.mark.parametrize(
    ("init", "milli_cpu"),
    [
        pytest.param([PROXY, SETUP], 550, id="an init container runs beside an earlier sidecar"),
        pytest.param([SETUP, PROXY], 400, id="but not beside a later one"),
        pytest.param([PROXY], 350, id="the app runs beside every sidecar"),
    ],
)
def test_requests_are_the_peak_of_the_pods_life(init, milli_cpu):
    """kubernetes-sigs/karpenter#479"""
    assert read(requests="cpu=200m", initContainers=init).requests.milli_cpu == milli_cpu


@pytest.mark.parametrize(
    ("source", "qos_class", "code", "sentence"),
    [
        (pod(), "BestEffort", "no-resources", "no container requests"),
        (pod(requests="cpu=0 example.com/gpu=1"), "BestEffort", "no-resources", "no container"),
        (pod(limits=BOTH, resources={}), "BestEffort", "empty-pod-level", "hides"),
        (pod(limits=BOTH), "Guaranteed", "requests-equal-limits", "equal their limits"),
        (pod(limits="cpu=1"), "Burstable", "missing-limit", "container app has no memory limit"),
        (pod(limits=BOTH, initContainers=[SETUP]), "Burstable", "missing-limit", "container setup"),
        (pod(resources=resources(BOTH)), "Burstable", "missing-limit", "the pod has no cpu limit"),
        (
            pod(requests="cpu=500m", limits=BOTH),
            "Burstable",
            "request-differs-from-limit",
            "container app requests 500m of cpu with a limit of 1",
        ),
        (pod(status={"qosClass": "Guaranteed"}), "Guaranteed", "recorded-in-status", "BestEffort"),
    ],
)
def test_the_class_comes_with_its_reason(source, qos_class, code, sentence):
    result = Pod.from_object(source)
    assert (result.qos_class, result.qos_reason.code) == (qos_class, code)
    assert sentence in str(result.qos_reason)


@pytest.mark.parametrize(
    ("annotations", "priority", "static", "critical"),
    [
        ("", None, False, False),
        ("", 1_999_999_999, False, False),
        ("", 2_000_000_000, False, True),
        ("kubernetes.io/config.source=api", None, False, False),
        ("kubernetes.io/config.source=file", None, True, True),
        ("kubernetes.io/config.mirror=", None, False, True),
    ],
)
def test_static_and_critical(annotations, priority, static, critical):
    result = read(metadata={"annotations": amounts(annotations)}, priority=priority)
    assert (result.is_static, result.is_critical) == (static, critical)


def test_only_succeeded_and_failed_pods_are_finished():
    phases = [None, "Pending", "Running", "Unknown", "Succeeded", "Failed"]
    assert [phase for phase in phases if read(status={"phase": phase}).is_finished] == phases[4:]


def test_none_is_absent_at_every_level():
    app = {"name": "app", "resources": {"requests": None, "limits": {"cpu": None}}}
    spec = {"containers": [app], "initContainers": None, "resources": None, "volumes": None}
    result = Pod.from_object({"kind": None, "metadata": None, "spec": spec, "status": None})
    assert result == Pod(name="unnamed", containers=[Container("app")])


def test_ephemeral_containers_never_count():
    assert read(ephemeralContainers=[container("debug", limits=BOTH)]) == read()


def test_a_missing_uid_is_derived_from_namespace_and_name():
    def uid(**metadata):
        return read(metadata={"uid": None, **metadata}).uid

    assert uid() == uid(namespace="default")
    assert len({uid(), uid(namespace="shop"), uid(name="db")}) == 3
    assert uid(uid="given") == "given"


def test_huge_pages_are_keyed_by_page_size():
    result = read(limits="hugepages-2Mi=8Mi hugepages-1Gi=2Gi")
    assert result.requests.hugepage_bytes == {2 * Mi: 8 * Mi, Gi: 2 * Gi}


def test_a_pod_is_an_immutable_value():
    result = read(limits=BOTH, initContainers=[PROXY], metadata={"labels": {"a": "b"}})
    again = pickle.loads(pickle.dumps(result))
    assert (again, hash(again), again.requests) == (result, hash(result), result.requests)
    assert Pod.from_object(result) is result
    for mapping in (result.labels, result.requests, again.containers[0].limits):
        with pytest.raises(TypeError, match="read-only"):
            operator.setitem(mapping, "cpu", "2")


def test_an_unknown_container_is_refused_with_the_known_ones():
    error = refusal(read(initContainers=[PROXY]).container, "ap")
    assert error.code == "unknown-container"
    assert "(proxy, app); got 'ap'" in str(error)


@pytest.mark.parametrize(
    "source",
    [None, "pod.yaml", 7, [pod()], {}, {"metadata": {}}, object(), pod() | {"kind": "Deployment"}],
    ids=type,
)
def test_what_is_no_pod_is_refused(source):
    assert refusal(Pod.from_object, source).code == "not-a-pod"


APP = "spec.containers[0]"


@pytest.mark.parametrize(
    ("source", "place", "says"),
    [
        (pod(containers=[]), "spec.containers", "at least one container"),
        (pod(containers="app"), "spec.containers", "a list; got 'app'"),
        (pod(containers=["app"]), APP, "a mapping of fields; got 'app'"),
        (pod(containers=[{}]), f"{APP}.name", "missing"),
        (pod(initContainers=[container()]), f"{APP}.name", "'app' is taken"),
        (pod(limits="memory=1GB"), f"{APP}.resources.limits.memory", "got '1GB'"),
        (pod(requests="cpu=-1"), f"{APP}.resources.requests.cpu", "got '-1'"),
        (pod(requests="cpu=1e999999999"), f"{APP}.resources.requests.cpu", "got '1e999999999'"),
        (pod(requests="cpu=2", limits="cpu=1"), f"{APP}.resources.requests.cpu", "limit of 1"),
        (pod(limits="hugepages-0=1"), f"{APP}.resources.limits", "'hugepages-2Mi'"),
        (pod(resources=resources("a.io/gpu=1")), "spec.resources", "got 'a.io/gpu'"),
        (pod(overhead=["cpu"]), "spec.overhead", "got ['cpu']"),
        (pod(priority="high"), "spec.priority", "got 'high'"),
        (pod(priority=True), "spec.priority", "got True"),
        (pod(metadata={"name": 123}), "metadata.name", "put it in quotes"),
        (pod(status={"qosClass": "Gold"}), "status.qosClass", "Guaranteed, Burstable, BestEffort"),
    ],
)
def test_a_bad_field_is_named(source, place, says):
    error = refusal(Pod.from_object, source)
    assert places(error) == [place]
    assert says in error.message


def test_every_problem_is_reported():
    source = pod(containers=[container("a", limits="cpu=x"), container("b", limits="cpu=y")])
    assert places(refusal(Pod.from_object, source)) == [
        "spec.containers[0].resources.limits.cpu",
        "spec.containers[1].resources.limits.cpu",
    ]


micro_cpus = st.lists(st.integers(0, 4_000_000), min_size=1, max_size=4)


@given(micro_cpus, micro_cpus, st.booleans())
def test_defaults_applied_twice_change_nothing(apps, inits, pod_level):
    once = read(
        containers=[container(f"app{n}", limits=f"cpu={u}u") for n, u in enumerate(apps)],
        initContainers=[
            (sidecar if u % 2 else container)(f"init{n}", requests=f"cpu={u}u")
            for n, u in enumerate(inits)
        ],
        resources=resources(limits="cpu=64 memory=1Gi") if pod_level else None,
    )
    twice = attrs.evolve(once)
    assert (twice, twice.requests, twice.limits) == (once, once.requests, once.limits)


MIRROR, HASH = "kubernetes.io/config.mirror", "kubernetes.io/config.hash"


@pytest.mark.parametrize(
    ("annotations", "uid"),
    [
        pytest.param({MIRROR: "5eed", HASH: "5eed"}, "5eed", id="a mirror has its static pod's"),
        pytest.param({MIRROR: "true", HASH: "5eed"}, "uid-web", id="unless the two disagree"),
        pytest.param({MIRROR: "true"}, "uid-web", id="or there is no hash"),
        pytest.param({HASH: "5eed"}, "uid-web", id="a static pod has its own"),
    ],
)
def test_the_uid_that_the_node_uses(annotations, uid):
    found = read(metadata={"annotations": annotations})
    assert (found.uid, found.declared_uid) == (uid, "uid-web")


@pytest.mark.parametrize(
    ("fields", "place", "says"),
    [
        ({"resources": {"limit": {"cpu": 1}}}, "resources", "'limit'"),
        ({"resources": {"Requests": {"cpu": 1}}}, "resources", "'Requests'"),
        ({"resources": {"cpu": 1}}, "resources", "'cpu'"),
        ({"resources": resources(limits="CPU=1")}, "resources.limits", "got 'CPU'"),
        ({"resources": resources(requests="mem=1Gi")}, "resources.requests", "got 'mem'"),
        ({"resources": None, "limits": {"cpu": 1}}, "limits", "belongs under `resources`"),
        ({"requests": {"cpu": 1}}, "requests", "belongs under `resources`"),
        ({"restartPolicy": "always"}, "restartPolicy", "got 'always'"),
    ],
)
def test_a_misspelt_or_misplaced_key_is_not_silently_ignored(fields, place, says):
    error = refusal(read, initContainers=[{"name": "setup", **fields}])
    assert places(error) == [f"spec.initContainers[0].{place}"]
    assert says in str(error)


def test_claims_and_resources_with_a_domain_are_not_misspellings():
    block = resources(limits="example.com/gpu=1") | {"claims": [{"name": "gpu"}]}
    found = read(containers=[{"name": "app", "resources": block}])
    assert found.requests.to_dict() == {"example.com/gpu": "1"}
