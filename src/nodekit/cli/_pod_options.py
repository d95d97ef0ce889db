"""The arguments that name pods."""

from __future__ import annotations

import argparse

from nodekit import manifests


def add_pod_options(parser: argparse.ArgumentParser, *, help: str, required: bool) -> None:
    parser.add_argument("pods", nargs="+" if required else "*", metavar="PODS", help=help)


def load_pods(args: argparse.Namespace) -> manifests.Manifests:
    return manifests.load(*args.pods)
