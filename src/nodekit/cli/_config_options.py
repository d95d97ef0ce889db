"""The options that name a kubelet's configuration."""

from __future__ import annotations

import argparse

from nodekit._host import Host
from nodekit.cli._options import argument
from nodekit.config._flags import split_flags
from nodekit.config._inputs import DEFAULT_VERSION, Inputs
from nodekit.featuregates import Version
from nodekit.node._node import own_config


def add_config_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument_group("the kubelet").add_argument
    option(
        "--config",
        metavar="FILE",
        help="a KubeletConfiguration, its ConfigMap or the output of /configz; default: the host's",
    )
    option("--config-dir", metavar="DIR", help="a directory of drop-in .conf files")
    option(
        "--kubelet-flags",
        action="extend",
        default=[],
        type=argument(split_flags),
        metavar="TEXT",
        help="laid over the files; write --kubelet-flags='--max-pods=50 --reserved-cpus=0'",
    )
    option(
        "--feature-gates",
        action="append",
        default=[],
        metavar="A=true,B=false",
        help="as the kubelet's flag; repeatable",
    )
    option(
        "--version",
        "--kubelet-version",
        default=Version(DEFAULT_VERSION),
        type=argument(Version),
        metavar="X.Y",
        help="its release; default: %(default)s",
    )
    option(
        "--lenient",
        action="store_true",
        help="only note misspelt fields, unknown gates and conflicts between fields",
    )


def config_inputs(args: argparse.Namespace, host: Host | None) -> Inputs:
    """Name the file that was given, or else the host's own, or else none."""
    return Inputs(
        source=own_config(host) if args.config is None and host else args.config,
        drop_ins=args.config_dir,
        flags=[*args.kubelet_flags, *(f"--feature-gates={text}" for text in args.feature_gates)],
        version=args.version,
        strict=not args.lenient,
    )
