"""Bodies are what an API server and its clients accept."""

import json
import re
from datetime import datetime, timezone

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kubernetes import client
from lightkube.resources.core_v1 import Event

from nodekit.events import Subject
from nodekit.testing import container, pod, sidecar
from tests.builders import refusal
from tests.events.notices import correlator, notice

SUBDOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
NOON = datetime(2025, 1, 31, 12, tzinfo=timezone.utc)
POD = pod(metadata={"namespace": "shop"}, initContainers=[container("setup"), sidecar("proxy")])
SUBJECTS = pytest.mark.parametrize(
    "subject", [Subject.pod(POD, container="app"), Subject.node("node-1")], ids=str
)


def body(*args, **fields):
    return correlator().decide(notice(*args, **fields), now=NOON.timestamp()).write.body


@SUBJECTS
def test_lightkube_reads_every_field(subject):
    written = body(subject=subject, annotations={"example.com/Cause": "x"})
    event = Event.from_dict(written, lazy=False)
    assert (event.firstTimestamp, event.to_dict()) == (NOON, written)


@SUBJECTS
def test_the_official_client_reads_every_field(subject):
    written, api = body(subject=subject, annotations={"cause": "x"}), client.ApiClient()
    # The public `deserialize` takes other arguments in each release of the client.
    event = api._ApiClient__deserialize(json.loads(json.dumps(written)), "CoreV1Event")
    times = dict.fromkeys(["firstTimestamp", "lastTimestamp"], NOON.isoformat())
    assert api.sanitize_for_serialization(event) == written | times


@given(st.text(min_size=1) | st.text("aZ.-:", min_size=1))
@example("a" * 253)
@example("a" * 235 + ".b")
@example("a" * 235 + "-b")
@example("\udcff")
def test_any_object_gets_a_valid_name(name):
    written = body(subject=Subject(kind="ClusterRole", name=name))["metadata"]["name"]
    assert SUBDOMAIN.fullmatch(written)
    assert len(written) <= 253


def test_a_name_is_the_object_s_and_the_time_in_hexadecimal_nanoseconds():
    assert body()["metadata"]["name"] == f"web.{int(NOON.timestamp()) * 10**9:x}"


@given(st.text(), st.integers(0, 1100))
@example("\udcff", 1100)
def test_any_message_fits_in_1024_bytes_even_when_combined(text, times):
    deciding = correlator(combine_at=2)
    for message in (text * times, "b" + text * times):
        assert len(deciding.decide(notice(message), now=0).write.body["message"].encode()) <= 1024


def test_only_a_message_that_is_too_long_is_cut():
    assert body("x" * 1024)["message"] == "x" * 1024
    assert body("é" * 513)["message"] == "é" * 510 + "..."


def test_times_are_whole_seconds_in_utc():
    decision = correlator().decide(notice(), now=7, wall_time="2025-01-31T14:00:00.9+02:00")
    assert decision.write.body["firstTimestamp"] == "2025-01-31T12:00:00Z"


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("app", "spec.containers{app}"),
        ("setup", "spec.initContainers{setup}"),
        ("proxy", "spec.initContainers{proxy}"),
    ],
)
def test_a_container_is_a_field_path_of_its_pod(name, path):
    assert body(subject=Subject.pod(POD, container=name))["involvedObject"] == {
        "apiVersion": "v1",
        "kind": "Pod",
        "namespace": "shop",
        "name": "web",
        "uid": "uid-web",
        "fieldPath": path,
    }


def test_an_unknown_container_is_refused():
    assert refusal(Subject.pod, POD, container="db").code == "unknown-container"


def test_a_pod_without_a_uid_is_not_given_one():
    assert "uid" not in Subject.pod(pod(metadata={"uid": None})).to_dict()


def test_a_node_s_events_go_in_the_default_namespace():
    written = body(subject=Subject.node("n"))
    assert written["metadata"]["namespace"] == "default"
    assert written["involvedObject"] == {
        "apiVersion": "v1",
        "kind": "Node",
        "name": "n",
        "uid": "n",
    }


def test_control_characters_reach_the_server_but_not_a_terminal():
    write = correlator().decide(notice("a\x1b[2J\n{b}"), now=0).write
    assert write.body["message"] == "a\x1b[2J\n{b}"
    assert str(write) == r"create Normal Broke Pod shop/web: a\x1b[2J\n{b}"
