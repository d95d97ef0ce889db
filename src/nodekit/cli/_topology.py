"""`nodekit topology`."""

from __future__ import annotations

import argparse

from nodekit.cli._options import AddParser, add_common_options
from nodekit.cli._output import print_json, require_tables
from nodekit.cpumanager import discover_topology
from nodekit.node import open_host


def register(add_parser: AddParser) -> None:
    summary = "show sockets, NUMA nodes, caches and cores"
    parser = add_parser("topology", help=summary, description=summary)
    add_common_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    with open_host(args.root) as host:
        topology = args.machine or discover_topology(host)
    if args.json:
        print_json(topology.to_dict())
    else:
        require_tables()
        from nodekit.cli._views.topology import show_topology

        show_topology(topology)
    return 0
