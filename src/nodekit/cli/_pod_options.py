"""The arguments that name pods."""

from __future__ import annotations

import argparse

from nodekit import manifests


def add_pod_options(parser: argparse.ArgumentParser, *, help: str, required: bool) -> None:
    parser.add_argument("pods", nargs="+" if required else "*", metavar="PODS", help=help)
    parser.add_argument(
        "--node", metavar="NAME", help="of a listing of several nodes, take this node's pods"
    )


def load_pods(args: argparse.Namespace) -> manifests.Manifests:
    return manifests.load(*args.pods, node=args.node)
