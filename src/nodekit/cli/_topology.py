"""`nodekit topology`."""

from __future__ import annotations

import argparse

from nodekit._host import Host
from nodekit.cli._options import AddParser, add_common_options
from nodekit.cli._output import print_json, require_tables
from nodekit.cpumanager import discover_topology


def register(add_parser: AddParser) -> None:
    summary = "show sockets, NUMA nodes, caches and cores"
    parser = add_parser("topology", help=summary, description=summary)
    add_common_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    topology = args.machine or discover_topology(Host(args.root))
    if args.json:
        print_json(topology.to_dict())
    else:
        require_tables()
        from nodekit.cli._views.topology import show_topology

        show_topology(topology)
    return 0
