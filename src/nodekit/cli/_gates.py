"""`nodekit gates`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence

from nodekit._reason import Reason
from nodekit.cli._config_options import add_config_options, gate_sources
from nodekit.cli._options import AddParser, add_common_options, argument
from nodekit.cli._output import print_json, require_tables
from nodekit.featuregates import (
    KUBERNETES_RELEASES,
    FeatureGates,
    GateCheck,
    GateState,
    Version,
)
from nodekit.node import Finding

FINDINGS = 1
_FLAG = "--feature-gates"
_NEWEST = Version(KUBERNETES_RELEASES[-1])


def register(add_parser: AddParser) -> None:
    summary = "list a kubelet's feature gates, and find those that would stop it"
    parser = add_parser("gates", help=summary, description=summary)
    parser.add_argument(
        "words",
        nargs="*",
        metavar="NAME",
        help="list only the gates whose names contain one of these, in any case",
    )
    parser.add_argument("--only-set", action="store_true", help="list only the gates that are set")
    parser.add_argument(
        "--upgrade-to",
        type=argument(Version),
        metavar="X.Y",
        help="also report what this release would refuse, and the defaults that flip",
    )
    add_config_options(parser)
    add_common_options(parser, synthetic=False)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    sources, target = gate_sources(args), args.upgrade_to
    checks = _check(args, sources)
    gates = checks[0].gates
    states = _select(gates, args.words, only_set=args.only_set)
    findings, notes = list(_findings(checks)), list(_notes(checks))
    if _FLAG in sources:
        notes += _flags_alone(checks, _check(args, {_FLAG: sources[_FLAG]}))
    if args.json:
        print_json(
            {
                "version": str(gates.version),
                "upgrade_to": target and str(target),
                "sources": list(sources),
                "gates": [state.to_dict() for state in states],
                "findings": [finding.to_dict() for finding in findings],
                "notes": [note.to_dict() for note in notes],
            }
        )
    else:
        require_tables()
        from nodekit.cli._views.gates import show_gates

        versions = [check.gates.version for check in checks]
        show_gates(states, findings, notes, versions=versions, sources=list(sources))
    return FINDINGS if findings else 0


def _check(args: argparse.Namespace, sources: dict[str, dict[str, bool]]) -> list[GateCheck]:
    """Check the present release, and then the one to upgrade to, if any."""
    allow_unknown = args.lenient or args.version > _NEWEST
    now = FeatureGates.kubernetes(args.version, allow_unknown=allow_unknown).check_sources(sources)
    if (target := args.upgrade_to) is None:
        return [now]
    return [now, now.gates.check_upgrade(target, allow_unknown=target > _NEWEST)]


def _select(gates: FeatureGates, words: Sequence[str], *, only_set: bool) -> list[GateState]:
    """Return the gates to list, those that are set first."""
    names = set() if words else set(gates)
    for word in words:
        # A word that matches nothing raises, with a suggestion or the gate's release.
        names.update([n for n in gates if word.lower() in n.lower()] or [gates.explain(word).name])
    states = [gates.explain(name) for name in sorted(names, key=str.lower)]
    states.sort(key=lambda state: (state.source is None, state.name not in gates.overrides))
    return [state for state in states if state.source is not None or not only_set]


def _findings(checks: Sequence[GateCheck]) -> Iterator[Finding]:
    """Yield each fault once, under the first release that has it."""
    seen = set()
    for check in checks:
        for problem in check.problems:
            reason = problem.reason
            if (key := (problem.gate, reason.code, reason.facts.get("needs"))) in seen:
                continue
            seen.add(key)
            where = f" (set in {problem.source})" if problem.source else ""
            message = f"kubelet {check.gates.version} would not start: {reason}{where}"
            yield Finding(check=reason.code, subject=problem.gate, message=message, fix=problem.fix)


def _notes(checks: Sequence[GateCheck]) -> Iterator[Reason]:
    """Yield the warnings, once for a gate and not for one that is a finding, then the flips."""
    seen = {p.gate for check in checks for p in check.problems if p.reason.code != "dependency"}
    for check in checks:
        for warning in check.gates.warnings:
            if (subject := warning.facts.get("gate", check.gates.version)) not in seen:
                seen.add(subject)
                yield warning
    yield from sorted(checks[-1].flips, key=lambda flip: flip.code)


def _flags_alone(merged: Sequence[GateCheck], alone: Sequence[GateCheck]) -> list[Reason]:
    """Warn of flags that rely on the file: the kubelet applies them once before reading it."""
    reported = {problem.gate for check in merged for problem in check.problems}
    template = (
        "kubelet {version} may not start, as it checks its flags before it reads the file: "
        "with the flags alone, {why}; set both in the same place"
    )
    notes = {
        problem.gate: Reason(
            "flags-alone",
            template,
            gate=problem.gate,
            version=check.gates.version,
            why=problem.reason,
        )
        for check in reversed(alone)
        for problem in check.problems
        if problem.gate not in reported
    }
    return list(notes.values())
