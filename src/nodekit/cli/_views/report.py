"""A doctor's report as a list."""

from __future__ import annotations

import itertools

from nodekit.cli._views.page import Page, text
from nodekit.node import Report


def show_report(report: Report) -> None:
    page, count = Page(), len(report.findings)
    verdict = f"{count or 'No'} finding{'s' * (count != 1)}"
    checked = f"pods checked: {report.pods_checked}, containers: {report.containers_checked}"
    page.line(f"{verdict} ({checked})", "bold red" if count else "bold green")
    for (subject, fix), group in itertools.groupby(report.findings, lambda f: (f.subject, f.fix)):
        page.heading(subject)
        rows = [(f"  {finding.check}", finding.message) for finding in group]
        page.facts([*rows, ("  fix", text(fix, "dim"))])
    if report.notes:
        page.heading("Notes")
        page.facts(("-", note) for note in report.notes)
