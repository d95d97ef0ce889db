"""Mistakes that a kubelet refuses, or silently ignores."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodekit import NodekitError, config
from nodekit.config import KubeletConfig
from nodekit.config._flags import _FLAGS
from nodekit.config._names import FIELDS
from tests.builders import places, refusal
from tests.recordings import NODES

ENFORCE = "enforceNodeAllocatable"


@pytest.mark.parametrize(
    ("fields", "place", "says"),
    [
        ({"apiVersion": "kubelet.config.k8s.io/v1"}, "apiVersion", "v1beta1"),
        ({"cpuCFSQuotaPeriod": "50ms"}, "cpuCFSQuotaPeriod", "CustomCPUCFSQuotaPeriod"),
        ({"cgroupsPerQOS": False}, "cgroupsPerQOS", f"{ENFORCE}: [none]"),
        ({ENFORCE: ["pods", "pods"]}, ENFORCE, "twice"),
        ({ENFORCE: ["pods", "none"]}, ENFORCE, "'none' beside"),
        ({ENFORCE: ["kube-reserved"]}, ENFORCE, "needs kubeReservedCgroup"),
        ({ENFORCE: ["system-reserved-compressible"]}, ENFORCE, "needs systemReservedCgroup"),
        (
            {ENFORCE: ["kube-reserved", "kube-reserved-compressible"], "kubeReservedCgroup": "/k"},
            ENFORCE,
            "has both",
        ),
        ({"reservedSystemCPUs": 0, "kubeReservedCgroup": "/k"}, "kubeReservedCgroup", "cannot"),
        ({"topologyManagerScope": "node"}, "topologyManagerScope", "container, pod"),
        ({"logging": {"maxPods": 5}}, "", "ignores maxPods under logging"),
        ({"maxPod": 5}, "", "did you mean 'maxPods'?"),
        ({"MaxPods": 5}, "", "did you mean 'maxPods'?"),
        ({"max_pods": 5}, "", "did you mean 'maxPods'?"),
        ({"clusterDns": []}, "", "did you mean 'clusterDNS'?"),
        ({"reserved-cpus": "0"}, "", "did you mean 'reservedSystemCPUs'?"),
        ({"port": 1, "swapBehavior": "NoSwap"}, "", "did you mean 'memorySwap.swapBehavior'?"),
        ({"memorySwap": {"swapBehaviour": "NoSwap"}}, "", "mean 'memorySwap.swapBehavior'?"),
    ],
)
def test_what_nodekit_can_work_around_is_an_error_or_on_request_a_note(fields, place, says):
    error = refusal(KubeletConfig.from_object, fields)
    assert places(error) == [place]
    assert says in error.message
    assert says in str(KubeletConfig.from_object(fields, strict=False).notes[0])


def test_a_misspelt_field_has_no_effect_as_in_the_kubelet():
    assert KubeletConfig.from_object({"max_pods": 5}, strict=False).qos.max_pods == 110


def test_a_period_without_its_gate_does_not_scale_quotas():
    qos = KubeletConfig.from_object({"cpuCFSQuotaPeriod": "50ms"}, strict=False).qos
    assert (str(qos.cpu_period), qos.quota_us(1000)) == ("50ms", 100_000)


def test_a_value_that_cannot_be_read_is_never_only_a_note():
    assert places(refusal(KubeletConfig.from_object, {"maxPods": "x"}, strict=False)) == ["maxPods"]


@pytest.mark.parametrize(
    "fields",
    [{"kubeReserved": {"memory": "400m"}}, {"evictionHard": {"nodefs.available": 0.1}}],
)
def test_a_size_of_a_few_bytes_is_noted(fields):
    assert "millibytes" in [note.code for note in KubeletConfig.from_object(fields).notes]


def test_a_map_has_a_limit():
    gates = {f"Gate{number}": True for number in range(1001)}
    assert refusal(KubeletConfig.from_object, {"featureGates": gates}).code == "too-large"


def test_a_misspelt_option_gets_a_suggestion():
    fields = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
    fields["cpuManagerPolicyOptions"] = {"full-cpus-only": "true"}
    assert "did you mean 'full-pcpus-only'?" in str(refusal(KubeletConfig.from_object, fields))


@pytest.mark.parametrize(
    "path",
    sorted([*NODES.rglob("kubelet.yaml"), *NODES.rglob("configz.json")]),
    ids=lambda path: path.relative_to(NODES).as_posix(),
)
def test_every_recorded_configuration_loads_and_has_only_real_fields(path):
    assert {note.code for note in config.load(path).notes} <= {"defaults-dropped"}


_WORDS = ["memory.available", "cpu", "memory", "static", "pods", "1Gi", "10%", "5s", "0-1", "true"]
_LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
_VALUES = st.recursive(
    _LEAVES | st.sampled_from(_WORDS),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(_WORDS) | _LEAVES, inner, max_size=2)
    ),
    max_leaves=4,
)
_USED = sorted({flag.field for flag in _FLAGS.values()} & FIELDS)
_KEYS = st.sampled_from([*_USED, "kind", "apiVersion", "data", "items", "kubeletconfig"])


@settings(max_examples=300)
@given(
    st.dictionaries(_KEYS | st.sampled_from(sorted(FIELDS)) | _LEAVES, _VALUES, max_size=3),
    st.lists(
        st.builds(
            "--{}={}".format,
            st.sampled_from([name for name in _FLAGS if not re.match("config", name)]),
            st.sampled_from(_WORDS) | st.text(max_size=5),
        )
        | st.text(max_size=4),
        max_size=2,
    ),
)
def test_any_input_gives_a_configuration_or_a_nodekit_error(fields, flags):
    try:
        loaded = KubeletConfig.from_object(fields, flags=flags, strict=False)
    except NodekitError as error:
        report = str(error)
    else:
        report = json.dumps([note.to_dict() for note in loaded.notes])
    assert report
