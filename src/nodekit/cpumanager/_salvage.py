"""Reading what can still be read from a checkpoint that is not valid."""

from __future__ import annotations

import re
from collections.abc import Mapping

from nodekit._cpuset import CPUSet
from nodekit._errors import ParseError
from nodekit._reason import Reason
from nodekit.cpumanager._settings import Policy
from nodekit.cpumanager._state import State

# Patterns and not a parser, so that damage in one place costs only what is there.
_TEXT = r'"([^"\\]*)"'
_POD = re.compile(rf"{_TEXT}\s*:\s*\{{([^{{}}]*)(?:\}}|$)")
_ENTRY = re.compile(rf'{_TEXT}\s*:\s*(?:{_TEXT}|[^,"{{}}]*)')
_TOP_LEVEL = r'"(?:policyName|defaultCpuSet|entries|podEntries|checksum)"'


def salvage(
    data: bytes, *, policy: Policy, containers: Mapping[str, tuple[str, str]], pod_level: bool
) -> tuple[State, list[Reason]]:
    """Return the readable part of the state, and a finding for each entry that is lost."""
    text = data.replace(b"\0", b"").decode("ascii", errors="ignore")
    lost: list[Reason] = []

    def section(name: str) -> str:
        match = re.search(rf'"{name}"\s*:\s*(.*?)(?={_TOP_LEVEL}|$)', text, re.DOTALL)
        return match[1] if match else ""

    def readable(body: str, owner: str) -> dict[str, CPUSet]:
        entries = {name: _cpus(cpus) for name, cpus in _ENTRY.findall(body)}
        sentence = "the entry of {name}{owner} cannot be read, and is lost"
        lost.extend(
            Reason("corrupt", sentence, name=n, owner=owner) for n, c in entries.items() if not c
        )
        return {name: cpus for name, cpus in entries.items() if cpus}

    entries = section("entries")
    assignments = {uid: readable(body, f" in pod {uid}") for uid, body in _POD.findall(entries)}
    for container_id, cpus in readable(_POD.sub("", entries), "").items():  # Version 1.
        if container_id in containers:
            uid, name = containers[container_id]
            assignments.setdefault(uid, {})[name] = cpus
        else:
            sentence = "CPUs {cpus} belong to the unknown container {id}, and are lost to it"
            lost.append(Reason("corrupt", sentence, cpus=cpus, id=container_id))
    pods = {
        uid: cpus
        for uid, body in _POD.findall(section("podEntries") if pod_level else "")
        for cpus in readable(body, f" in pod {uid}").values()
    }
    saved_policy = section("policyName").strip('",\t\r\n ')
    shared = re.match(_TEXT, section("defaultCpuSet"))
    state = State(
        policy=saved_policy if saved_policy in list(Policy) else policy,
        shared=_cpus(shared[1] if shared else ""),
        assignments=assignments,
        pod_assignments=pods,
    )
    return state, lost


def _cpus(text: str) -> CPUSet:
    try:
        return CPUSet(text)
    except ParseError:
        return CPUSet()
