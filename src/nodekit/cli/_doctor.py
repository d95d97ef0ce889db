"""`nodekit doctor`."""

from __future__ import annotations

import argparse

import attrs

from nodekit._errors import ParseError
from nodekit.cli._config_options import add_config_options, config_inputs
from nodekit.cli._options import AddParser, add_common_options
from nodekit.cli._output import print_json, require_tables
from nodekit.cli._pod_options import add_pod_options, load_pods
from nodekit.node import doctor, open_host

FINDINGS = 1


def register(add_parser: AddParser) -> None:
    summary = "compare a node with what its pods and configuration call for; changes nothing"
    parser = add_parser("doctor", help=summary, description=summary)
    add_pod_options(
        parser,
        required=False,
        help="all of the node's pods, from the kubelet's /pods or kubectl; - for stdin",
    )
    add_common_options(parser, synthetic=False)
    add_config_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if args.node and not args.pods:
        raise ParseError("--node picks from a listing of pods; name one too", code="missing")
    found = load_pods(args) if args.pods else None
    with open_host(args.root) as host:
        report = doctor(host, pods=found, config=config_inputs(args, host))
    report = attrs.evolve(report, notes=(*(found.notes if found else ()), *report.notes))
    if args.json:
        print_json(report.to_dict())
    else:
        require_tables()
        from nodekit.cli._views.report import show_report

        show_report(report)
    return 0 if report.healthy else FINDINGS
