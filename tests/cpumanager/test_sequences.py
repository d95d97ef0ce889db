"""What holds after every step of a random history, on any machine and under any options."""

import itertools
from random import Random

import pytest

from nodekit import CPUSet, Hint
from nodekit.cpumanager import (
    CheckpointError,
    CPUManager,
    decode_checkpoint,
    diagnose,
    encode_checkpoint,
)
from nodekit.testing import container, pod
from tests.builders import whole
from tests.machines import random_machine, random_settings, some


def random_pod(rng, name, topology):
    """Return a pod, and how many exclusive CPUs each of its containers is due."""
    most = max(topology.num_cpus // rng.choice([2, 6, 12]), 1)
    unit = rng.choice([1, topology.threads_per_core])
    names = [f"{rng.choice(['init', 'sidecar'])}{n}" for n in range(rng.choice([0, 0, 1, 2, 3]))]
    names += [f"app{n}" for n in range(rng.randint(1, 3))]
    due = {name: rng.randint(0, -(-most // unit)) * unit for name in names}
    containers = [
        whole(name, count or "1500m") | ({"restartPolicy": "Always"} if "sidecar" in name else {})
        for name, count in due.items()
    ]
    inits = [each for each in containers if "app" not in each["name"]]
    apps = containers[len(inits) :]
    if rng.random() < 0.1:
        apps.append(container("burstable", requests="cpu=1"))
        due = dict.fromkeys([*due, "burstable"], 0)
    return pod(name, initContainers=inits, containers=apps), due


def union(sets):
    return CPUSet(cpu for cpus in sets for cpu in cpus)


def others(state, uid):
    return {other: held for other, held in state.assignments.items() if other != uid}


class History:
    def __init__(self, rng):
        self.rng = rng
        self.topology = random_machine(rng, most_nodes=rng.choice([2, 4, 8]))
        self.settings = random_settings(rng, self.topology)
        devices = [Hint(some(rng, self.topology.numa_nodes, 0.4) or None) for _ in range(3)]
        self.providers = [lambda *_: {"gpu": devices}] * (rng.random() < 0.2)
        self.manager = CPUManager(self.topology, self.settings, providers=self.providers)
        self.idle = self.manager.state
        self.running = {}
        self.names = (f"pod{n}" for n in itertools.count())

    def admit(self, source=None, due=None):
        if source is None:
            source, due = random_pod(self.rng, next(self.names), self.topology)
        uid, before = source["metadata"]["uid"], self.manager.state
        preview = self.manager.preview(source)
        assert self.manager.state == before
        admission = self.manager.admit(source)
        after, held = self.manager.state, before.assignments.get(uid, {})
        assert (admission, admission.state) == (preview, after)
        assert others(after, uid) == others(before, uid)
        if not admission:
            assert (admission.placements, after.assignments.get(uid)) == ({}, None)
            assert after.shared == before.shared | union(held.values())
            self.running.pop(uid, None)
            return
        given = {name: placed.cpus for name, placed in admission.placements.items() if placed.cpus}
        assert {name: len(given.get(name, ())) for name in admission.placements} == due
        assert given == after.assignments.get(uid, {}) == {**given, **held}
        if not held:
            together = [cpus for name, cpus in given.items() if "init" not in name]
            assert len(union(together)) == sum(map(len, together))
        self.running[uid] = source, due

    def remove(self):
        if not self.running:
            return
        uid, before = self.rng.choice(list(self.running)), self.manager.state
        name = self.rng.choice([None, None, self.rng.choice(list(self.running[uid][1]))])
        released = self.manager.remove(uid, name)
        held = before.assignments.get(uid, {})
        staying = {other: cpus for other, cpus in held.items() if name not in (None, other)}
        assert self.manager.state.assignments.get(uid, {}) == staying
        assert released == union(held.values()) - union(staying.values())
        assert others(self.manager.state, uid) == others(before, uid)
        if name is None:
            del self.running[uid]

    def restart(self):
        saved = decode_checkpoint(encode_checkpoint(self.manager.state))
        if saved.assignments and not saved.shared and not self.settings.keep_running_pods:
            with pytest.raises(CheckpointError, match="every CPU is assigned"):
                CPUManager(self.topology, self.settings, state=saved)
            return
        assert diagnose(saved, self.topology, self.settings).findings == ()
        before = self.manager.state
        self.manager = CPUManager(
            self.topology, self.settings, state=saved, providers=self.providers
        )
        assert self.manager.state == before
        for source, due in list(self.running.values()):
            self.admit(source, due)

    def check_the_books(self):
        state, reserved, online = self.manager.state, self.manager.reserved, self.topology.cpus
        by_pod = [union(held.values()) for held in state.assignments.values()]
        assigned, offered = union(by_pod), self.settings.allocate_from
        assert len(reserved & online) == self.settings.reserved_count
        assert len(assigned) == sum(map(len, by_pod)), "a CPU is given to two pods"
        assert assigned <= online - reserved
        assert offered is None or assigned <= offered
        withheld = reserved if self.settings.strict_reservation else CPUSet()
        assert state.shared == online - withheld - assigned, "a CPU leaked, or is shared as well"
        assert state.assignments.keys() <= self.running.keys()


@pytest.mark.parametrize("seed", range(100))
def test_every_cpu_is_accounted_for(seed):
    history = History(Random(seed))
    steps = [history.admit, history.remove, history.restart]
    for step in history.rng.choices(steps, weights=[6, 3, 1], k=16):
        step()
        history.check_the_books()
    for uid in history.running:
        history.manager.remove(uid)
    assert history.manager.state == history.idle
