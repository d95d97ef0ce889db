"""The state machine."""

import json
import math
from datetime import datetime, timezone

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekit import ParseError
from nodekit.probes import Probe, ProbeManager
from nodekit.status import StatusManager
from tests.probes.support import pod, running, tcp

OUTCOMES = {"+": "success", "-": "failure", "w": "warning", "e": "error"}
DELETED = {"deletionTimestamp": "2025-01-31T12:00:00Z"}
ALL = {"startupProbe": tcp(), "livenessProbe": tcp(), "readinessProbe": tcp()}


def watching(source, inspected=None, **options):
    manager = ProbeManager(**options)
    manager.update(source, inspected or running(), now=0)
    return manager


def play(manager, script, start=0):
    """Answer the one probe that is due in each period."""
    reports = []
    for index, letter in enumerate(script):
        (probe,) = manager.due(now=start + 10 * index)
        reports.append(manager.record(probe.result(OUTCOMES[letter], "boom")))
    return reports


def kinds(manager, now):
    return [probe.kind for probe in manager.due(now=now)]


@pytest.mark.parametrize(
    ("script", "ready"),
    [
        pytest.param("++", "ny", id="not ready until the success threshold"),
        pytest.param("+-++", "nnny", id="a failure restarts the count of passes"),
        pytest.param("++---", "nyyyn", id="ready until the failure threshold"),
        pytest.param("++--+--", "nyyyyyy", id="a pass restarts the count of failures"),
        pytest.param("++---++", "nyyynny", id="it recovers"),
        pytest.param("ww", "ny", id="a warning passes"),
        pytest.param("+e+--eee-", "nnyyyyyyn", id="an error neither counts nor interrupts"),
    ],
)
def test_readiness(script, ready):
    reports = play(watching(pod(readinessProbe=tcp(successThreshold=2))), script)
    assert "".join("y" if each.verdict.ready else "n" for each in reports) == ready
    assert [each.changed for each in reports] == [a != b for a, b in zip("n" + ready, ready)]  # noqa: B905
    assert not any(each.verdict.restarts for each in reports)


@given(st.text("+-we", max_size=30), st.integers(1, 4), st.integers(1, 4))
def test_readiness_is_that_of_the_latest_full_streak(script, up, down):
    manager = watching(pod(readinessProbe=tcp(successThreshold=up, failureThreshold=down)))
    play(manager, script)
    counted = script.replace("e", "").replace("w", "+")
    assert bool(manager.get("web").ready) == (counted.rfind("+" * up) > counted.rfind("-" * down))


@pytest.mark.parametrize("kind", ["liveness", "startup"])
def test_enough_failures_call_for_one_restart_and_end_the_probing(kind):
    manager = watching(pod(**{f"{kind}Probe": tcp()}))
    first, second, third = play(manager, "---")
    assert (first.restart, second.restart, third.changed) == (None, None, True)
    assert (third.restart.container_id, third.restart.reason.code) == ("c1", f"{kind}-failed")
    assert manager.get("web").restarts == (third.restart,)
    assert (manager.due(now=1000), manager.next_due()) == ([], math.inf)
    assert json.loads(json.dumps(third.to_dict()))["restart"]["kind"] == kind


@pytest.mark.parametrize(
    ("own", "pods", "grace"), [(None, None, 30), (None, 0, 0), (None, 60, 60), (5, 60, 5)]
)
def test_the_probes_grace_period_comes_before_the_pods(own, pods, grace):
    probe = tcp(terminationGracePeriodSeconds=own)
    source = pod(livenessProbe=probe, spec={"terminationGracePeriodSeconds": pods})
    assert play(watching(source), "---")[-1].restart.grace_seconds == grace


def test_startup_holds_back_the_others_and_then_never_runs_again():
    manager = watching(pod(**ALL))
    reports = play(manager, "--+")
    assert [each.result.kind for each in reports] == ["startup"] * 3
    assert [each.verdict.started for each in reports] == [(), (), ("app",)]
    assert kinds(manager, 20) == ["liveness", "readiness"]
    assert kinds(manager, 1000) == []


@pytest.mark.parametrize(("wall_time", "due"), [(None, 130), (1010, 120), (990, 130)])
def test_the_initial_delay_counts_from_the_start_of_the_container(wall_time, due):
    manager, began = ProbeManager(), datetime.fromtimestamp(1000, timezone.utc)
    source = pod(livenessProbe=tcp(initialDelaySeconds=30))
    manager.update(source, running(started_at=began), now=100, wall_time=wall_time)
    assert manager.next_due() == due
    assert (kinds(manager, due - 0.1), kinds(manager, due)) == ([], ["liveness"])


@pytest.mark.parametrize(("asked_at", "following"), [(1, 10), (95, 105)])
def test_the_period_keeps_its_beat_but_makes_up_for_no_missed_probe(asked_at, following):
    manager = watching(pod(livenessProbe=tcp()))
    play(manager, "+", asked_at)
    assert manager.next_due() == following


def test_a_probe_never_overlaps_itself_and_counts_once():
    manager = watching(pod(livenessProbe=tcp()))
    (probe,) = manager.due(now=0)
    assert manager.due(now=100) == []
    assert manager.record(probe.result("failure"))
    assert manager.record(probe.result("failure")) is None


def test_a_restarted_container_starts_afresh():
    source = pod(livenessProbe=tcp(initialDelaySeconds=5))
    manager = watching(source)
    play(manager, "--", 5)
    (late,) = manager.due(now=25)
    manager.update(source, running("c2"), now=26)
    assert manager.next_due() == 31
    assert manager.record(late.result("failure")) is None
    assert [bool(each.restart) for each in play(manager, "---", 31)] == [False, False, True]
    assert manager.update(source, running("c3"), now=60).restarts == ()


@pytest.mark.parametrize(
    ("phase", "state"), [("Running", "exited"), ("Running", "created"), ("Failed", "running")]
)
def test_only_what_runs_is_probed_or_ready(phase, state):
    manager = watching(pod(readinessProbe=tcp()))
    play(manager, "+")
    source = pod(readinessProbe=tcp(), status={"phase": phase})
    verdict = manager.update(source, running(state=state), now=1)
    assert (verdict.started, verdict.ready, manager.due(now=100)) == ((), (), [])


def test_only_the_newest_run_counts():
    runs = (*running("c2", state="created").containers, *running().containers)
    assert kinds(watching(pod(**ALL), attrs.evolve(running(), containers=runs)), 0) == []


def test_a_failed_inspection_changes_nothing():
    manager = watching(pod(readinessProbe=tcp()))
    play(manager, "+")
    assert manager.update(pod(readinessProbe=tcp()), None, now=1).ready == ("app",)
    manager.update(pod(), None, now=2)
    assert manager.due(now=100) == []


@pytest.mark.parametrize(("policy", "probed"), [("Always", ["startup"]), (None, [])])
def test_sidecars_are_probed_and_other_init_containers_are_not(policy, probed):
    source = pod(spec={"initContainers": [{"name": "side", "restartPolicy": policy, **ALL}]})
    assert kinds(watching(source, running(name="side")), 0) == probed


def test_a_terminating_pod_is_probed_only_for_readiness_and_never_restarted():
    manager = watching(pod(**ALL))
    play(manager, "---")
    verdict = manager.update(pod(**ALL, metadata=DELETED), running(), now=21)
    assert (verdict.started, verdict.restarts, kinds(manager, 21)) == (("app",), (), ["readiness"])


@pytest.mark.parametrize(("run_id", "first"), [("c1", "liveness"), ("c2", "startup")])
def test_a_run_that_the_status_calls_started_skips_startup(run_id, first):
    status = {"containerStatuses": [{"name": "app", "containerID": "x://c1", "started": True}]}
    assert kinds(watching(pod(**ALL, status=status), running(run_id)), 0)[0] == first


@pytest.mark.parametrize(
    ("host_network", "host_ips", "ip"),
    [(False, (), "v4"), (False, "n::6", "v::6"), (True, ("n4",), "n4"), (True, (), "")],
)
def test_the_address_is_the_pods_primary_one(host_network, host_ips, ip):
    source = pod(**ALL, spec={"hostNetwork": host_network})
    manager = watching(source, running(ips=("v::6", "v4")), host_ips=host_ips)
    assert manager.due(now=0)[0].ip == ip


def test_the_verdict_feeds_the_status():
    source = pod(startupProbe=tcp(), readinessProbe=tcp())
    statuses, seen = StatusManager(), []
    for report in play(watching(source), "-++"):
        verdict = report.verdict
        statuses.update(
            source, running(), wall_time=0, started=verdict.started, ready=verdict.ready
        )
        app = statuses.get(source).status.container("app")
        seen.append((app.started, app.ready))
    assert seen == [(False, False), (True, False), (True, True)]


def test_a_forgotten_pod_is_not_probed():
    manager = watching(pod(**ALL))
    manager.update(pod("db", **ALL), running(uid="db"), now=0)
    manager.retain(["db"])
    (probe,) = manager.due(now=0)
    manager.remove(probe.pod)
    assert (probe.pod.name, manager.get("db"), manager.is_wanted(probe)) == ("db", None, False)


def test_output_cannot_steer_a_terminal():
    manager = watching(pod(livenessProbe=tcp(failureThreshold=1)))
    report = manager.record(manager.due(now=0)[0].result("failure", "\x1b[2J\n{x}" * 999))
    for text in map(str, (report, report.result, report.verdict)):
        assert text.isprintable()
        assert len(text) < 500


def test_bad_input_is_named():
    with pytest.raises(ParseError, match="an inspection of default/web"):
        watching(pod(), running(uid="db"))
    with pytest.raises(ParseError, match="an InspectedPod"):
        watching(pod(), {"uid": "web"})
    with pytest.raises(ParseError, match="has no startup probe"):
        Probe(pod=pod(), container="app", kind="startup")


@pytest.mark.parametrize("state", ["running", "created"])
def test_a_faulty_spec_shows_in_the_first_verdict(state):
    source = pod(livenessProbe={"tcpSocket": {"port": "nope"}}, readinessProbe=tcp())
    verdict = ProbeManager().update(source, running(state=state), now=0)
    problem = "livenessProbe.tcpSocket.port: the container has no port named 'nope'"
    assert verdict.to_dict()["containers"][0]["problems"] == [problem]
    assert problem in str(verdict)
