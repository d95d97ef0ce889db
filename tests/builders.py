"""Short ways to write pods, summaries and files, and to look at errors."""

import json

import pytest

from nodekit import ParseError

Ki, Mi, Gi = 1 << 10, 1 << 20, 1 << 30


def amounts(text):
    """`cpu=1 memory=1Gi` as a map."""
    return dict(item.split("=") for item in text.split())


def resources(requests="", limits=""):
    return {"requests": amounts(requests), "limits": amounts(limits)}


def container(name="app", *, requests="", limits=""):
    return {"name": name, "resources": resources(requests, limits)}


def sidecar(name="proxy", **amounts):
    return container(name, **amounts) | {"restartPolicy": "Always"}


def pod(name="web", *, requests="", limits="", metadata=None, status=None, **spec):
    """A pod as the API serves it. Unless `containers` is given, it has one named `app`."""
    return {
        "kind": "Pod",
        "metadata": {"name": name, "uid": f"uid-{name}", **(metadata or {})},
        "spec": {"containers": [container(requests=requests, limits=limits)], **spec},
        "status": status or {},
    }


def pod_stats(name, *, memory=0, **fields):
    """The summary's entry for `pod(name)`."""
    reference = {"name": name, "namespace": "default", "uid": f"uid-{name}"}
    return {"podRef": reference, "memory": {"workingSetBytes": memory}, **fields}


def summary(*entries, **working_sets):
    named = (pod_stats(name, memory=memory) for name, memory in working_sets.items())
    return {"node": {}, "pods": [*entries, *named]}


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


def whole(name, cpus):
    """A container that qualifies for this many exclusive CPUs."""
    return container(name, limits=f"cpu={cpus} memory=1Mi")


def guaranteed(name, cpus, **spec):
    """A Guaranteed pod whose container `app` asks for this many CPUs."""
    return pod(name, limits=f"cpu={cpus} memory=1Mi", **spec)
