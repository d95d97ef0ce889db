"""Reading a container's probes."""

import subprocess
import sys

import pytest
from kubernetes import client
from lightkube.models import core_v1

from nodekit import Pod
from nodekit._pod.probe import GRPC, Exec, HTTPGet, ProbeSpec, TCPSocket

PORTS = [{"containerPort": 1}, {"name": "web", "containerPort": 8080}]


def read(probe, **more):
    container = {"name": "app", "ports": PORTS, "livenessProbe": probe, **more}
    return Pod.from_object({"spec": {"containers": [container]}}).containers[0].liveness_probe


@pytest.mark.parametrize("given", [{}, {"periodSeconds": 0, "failureThreshold": 0}])
def test_absent_and_zero_take_the_defaults_of_the_api(given):
    assert read({"httpGet": {"port": 80}, **given}) == ProbeSpec(
        HTTPGet(80, "/", "", "http"),
        initial_delay_seconds=0,
        period_seconds=10,
        timeout_seconds=1,
        success_threshold=1,
        failure_threshold=3,
    )


@pytest.mark.parametrize(
    ("probe", "action"),
    [
        ({"httpGet": {"port": "web", "scheme": "HTTPS"}}, HTTPGet(8080, scheme="https")),
        ({"tcp_socket": {"port": "web", "host": "db"}}, TCPSocket(8080, "db")),
        ({"tcpSocket": {"port": "81"}}, TCPSocket(81)),
        ({"grpc": {"port": 9, "service": "s"}}, GRPC(9, "s")),
    ],
)
def test_actions_and_named_ports(probe, action):
    assert repr(read(probe).action) == repr(action)


def test_a_command_expands_the_literal_environment():
    env = [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {}}]
    words = ["$(A)", "$$(A)", "x$(B)", "$(C)", "$A", "$(A"]
    expanded = ("1", "$(A)", "x", "$(C)", "$A", "$(A")
    assert read({"exec": {"command": words}}, env=env).action == Exec(expanded)


def test_many_unclosed_references_are_read_in_one_pass():
    word = "$(" * 1_000_000  # Hours, if each were searched to the end.
    assert read({"exec": {"command": [word + "$$"]}}).action == Exec((word + "$",))


def test_variables_cannot_blow_a_command_up():
    env = [{"name": "A", "value": "x" * 50_000}]
    assert read({"exec": {"command": ["$(A)"] * 2}}, env=env).problem == ""
    assert "more than 128 KiB" in read({"exec": {"command": ["$(A)"] * 3}}, env=env).problem


def test_a_field_that_may_be_newer_is_no_fault():
    assert read({"grpc": {"port": 1, "mode": "x"}, "jitterSeconds": 1, 5: 5}).problem == ""


def test_each_client_spells_exec_its_own_way():
    official = client.V1Probe(_exec=client.V1ExecAction(command=["true"]))
    light = core_v1.Probe(exec=core_v1.ExecAction(command=["true"]))
    for probe in (official, official.to_dict(), light):
        assert read(probe).action == Exec(("true",))


@pytest.mark.parametrize(
    ("probe", "problem"),
    [
        ({"httpGet": {"port": "nope"}}, "httpGet.port: the container has no port named 'nope'"),
        ({"httpGet": {"port": 65536}}, "a port from 1 to 65535"),
        ({"httpGet": {}}, "httpGet.port: missing"),
        ({"httpGet": {"port": 1, "scheme": "ftp"}}, "HTTP or HTTPS"),
        ({"exec": {"command": []}}, "exec.command: missing"),
        ({}, "exactly one of"),
        ({"grpc": {"port": 1}, "tcpSocket": {"port": 1}}, "exactly one of"),
        ({"grpc": {"port": 1}, "periodSeconds": -1}, "periodSeconds: expected 0 or more"),
        ({"grpc": {"port": 1}, "timeoutSeconds": 2**31}, "fits 32 bits"),
        ({"grpc": {"port": 1}, "successThreshold": 2}, "1, except for readiness"),
        ({"grpc": {"port": 1}, "initialDelaySecond": 9}, "did you mean 'initialDelaySeconds'?"),
        ({"httpGet": {"port": 1, "Path": "/ok"}}, "httpGet: unknown field 'Path'; did you mean"),
        ({"grpc": {"port": 1, "initialDelaySeconds": 9}}, "it belongs beside grpc"),
        ("yes", "a mapping of fields"),
    ],
)
def test_a_faulty_probe_says_why_and_does_not_spoil_the_pod(probe, problem):
    spec = read(probe)
    assert spec.action is None
    assert problem in spec.problem


def test_a_pod_without_probes_loads_no_code_for_them():
    code = """import sys, nodekit
nodekit.Pod.from_object({"spec": {"containers": [{"name": "app"}]}})
assert "nodekit._pod.probe" not in sys.modules"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
