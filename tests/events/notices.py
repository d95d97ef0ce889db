"""Short ways to write notices, and to read what was decided."""

from nodekit.events import Correlator, Notice, Settings, Subject

WEB = Subject(kind="Pod", namespace="shop", name="web", uid="uid-web")


def notice(message="it broke", **fields):
    return Notice(**{"subject": WEB, "reason": "Broke", "message": message, **fields})


def correlator(**settings):
    return Correlator(component="agent", node_name="node-1", settings=Settings(**settings))


def outcomes(deciding, notices, *, now=0):
    return [str(deciding.decide(each, now=now).outcome) for each in notices]


def different(count):
    return [notice(f"fault {number}") for number in range(count)]
