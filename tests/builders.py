"""Short ways to write files and pinned pods, and to look at errors."""

import json

import pytest

from nodekit import ParseError
from nodekit.testing import container, pod

Ki, Mi, Gi = 1 << 10, 1 << 20, 1 << 30


def write(path, content):
    """Write bytes or text as they are, and anything else as JSON."""
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def refusal(function, *args, **kwargs):
    """Return the `ParseError` that a call must raise."""
    with pytest.raises(ParseError) as caught:
        function(*args, **kwargs)
    return caught.value


def places(error):
    """Where each of an error's problems is."""
    return [": ".join(problem.where) for problem in error.problems]


def with_any_fields(**spec):
    """A pod whose spec may have names that the kit's builder would refuse."""
    built = pod()
    built["spec"] |= spec
    return built


def whole(name, cpus):
    """A container that qualifies for this many exclusive CPUs."""
    return container(name, limits=f"cpu={cpus} memory=1Mi")


def guaranteed(name, cpus, **spec):
    """A Guaranteed pod whose container `app` asks for this many CPUs."""
    return pod(name, limits=f"cpu={cpus} memory=1Mi", **spec)
