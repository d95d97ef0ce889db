"""Parsing the command line, and turning errors into exit statuses."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

import nodekit
from nodekit._errors import NodekitError, printable
from nodekit.cli import _doctor, _explain, _gates, _logs, _snapshot, _topology, _watch

BAD_INPUT = 2
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # As a shell reports these signals.


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 if all is fine, 1 for findings, and 2 for bad input."""
    args = _parser().parse_args(argv)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except NodekitError as error:
        print(f"nodekit: {error}", file=sys.stderr)
        return BAD_INPUT
    except BrokenPipeError:
        # Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except OSError as error:
        print(f"nodekit: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except MemoryError:
        print("nodekit: out of memory; give it less input, or more memory", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nodekit", description="What the kubelet would do on a node, and why."
    )
    parser.add_argument(
        "--version", action=_PrintVersion, nargs=0, help="print nodekit's version and exit"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (_explain, _doctor, _gates, _topology, _snapshot, _watch, _logs):
        command.register(commands.add_parser)
    return parser


class _PrintVersion(argparse.Action):
    """argparse's own action needs the version up front, and looking it up would slow every run."""

    def __call__(self, parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> None:
        print(parser.prog, nodekit.__version__)
        parser.exit()
