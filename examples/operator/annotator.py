"""Annotates each pod with its QoS class, effective requests and claim to exclusive CPUs.

Run it with: kopf run --all-namespaces annotator.py
"""

import json
from typing import Any

import kopf

from nodekit import NodekitError, Pod, cpumanager

PREFIX = "nodekit.example.com/"
MAX_ERROR_LENGTH = 1000


def describe(source: object) -> dict[str, str]:
    """Return the annotations that a pod should have, without their prefix."""
    try:
        pod = Pod.from_object(source)
    except NodekitError as error:
        # Reading it again would fail again, so this is an answer and not a reason to retry.
        return {"error": f"cannot read this pod: {error}"[:MAX_ERROR_LENGTH]}
    containers = {
        name: {"count": demand.count, "code": demand.reason.code, "why": str(demand.reason)}
        for name, demand in cpumanager.cpu_demand(pod).containers.items()
    }
    annotations = {
        "qos-class": str(pod.qos_class),
        "qos-reason": str(pod.qos_reason),
        "requests": json.dumps(pod.requests.to_dict(), sort_keys=True),
        "exclusive-cpus": json.dumps(containers),
    }
    if pod.is_resizing:
        annotations["resizing"] = "true"
    return annotations


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    # Each of these would need permissions beyond pods.
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.peering.standalone = True


# With any other kind of handler, kopf keeps its own state or a finalizer on the pod.
@kopf.on.event("v1", "pods")
def annotate(
    *, type: str | None, body: kopf.Body, patch: kopf.Patch, logger: kopf.Logger, **_: Any
) -> None:
    if type == "DELETED" or body.metadata.get("deletionTimestamp"):
        return
    described = describe(body)
    wanted = {PREFIX + name: value for name, value in described.items()}
    held = {key: text for key, text in body.metadata.annotations.items() if key.startswith(PREFIX)}
    if wanted == held:  # As it is in the event that our own patch causes.
        return
    for key in wanted | held:
        if wanted.get(key) != held.get(key):
            patch.metadata.annotations[key] = wanted.get(key)  # None removes it.
    if "error" in described:
        logger.warning("%r", described["error"])
