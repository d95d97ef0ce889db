"""Feature gates as tables. The verdict comes last, where a long list leaves it in sight."""

from __future__ import annotations

from collections.abc import Sequence

from nodekit._reason import Reason
from nodekit.cli._views.page import Page, text
from nodekit.featuregates import GateState, Version
from nodekit.node import Finding


def show_gates(
    states: Sequence[GateState],
    findings: Sequence[Finding],
    notes: Sequence[Reason],
    *,
    versions: Sequence[Version],
    sources: Sequence[str],
) -> None:
    page = Page()
    read = ", ".join(sources) or "the defaults alone; no file or flag sets any"
    page.facts([("Kubelet", ", upgrading to ".join(map(str, versions))), ("Gates from", read)])
    if chosen := [state for state in states if state.source is not None]:
        page.heading("Set")
        rows = [(*_cells(state), _default(state), _set_by(state)) for state in chosen]
        page.table(("Gate", "Value", "Stage", "Default", "Set by"), rows)
    if rest := [state for state in states if state.source is None]:
        page.heading("At their defaults")
        page.table(("Gate", "Value", "Stage", "Since"), [(*_cells(s), _since(s)) for s in rest])
    if notes:
        page.heading("Notes")
        page.facts(("-", note) for note in notes)
    for finding in findings:
        page.heading(finding.subject)
        page.facts([(f"  {finding.check}", finding.message), ("  fix", text(finding.fix, "dim"))])
    count = len(findings)
    page.line("")
    page.line(f"{count or 'No'} finding{'s' * (count != 1)}", "bold red" if count else "bold green")


def _cells(state: GateState) -> tuple[object, ...]:
    stage = f"{state.stage or 'unknown'}{', locked' * state.locked}"
    return state.name, text("on", "green") if state.enabled else text("off"), stage


def _default(state: GateState) -> str:
    return "" if state.stage is None else "on" if state.default else "off"


def _set_by(state: GateState) -> str:
    group = state.reason.facts.get("group")
    return f"{group} in {state.source}" if group else str(state.source)


def _since(state: GateState) -> str:
    since = state.reason.facts["since"]
    return "" if since == Version("0.0") else str(since)
