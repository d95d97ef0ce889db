#!/usr/bin/python3
"""eviction.py KUBELET_CONFIG PODS [PODS_TO_ADD_UNDER_PRESSURE]

Takes memory from outside Kubernetes, just enough each time for one more eviction.
"""

import json
import mmap
import re
import sys
import time
from pathlib import Path
from subprocess import check_call, check_output

import yaml

sys.path.insert(0, "/lab/bin")
from labnode import LOG, get, save, wait

MI = 1 << 20
RANKED = r'"Eviction manager: pods ranked for eviction" pods=(\[.*\])'
ENDED = r"(pods successfully cleaned up|timed out waiting for pods|unable to evict any pods).*\n"
config_file, pods_file, *late = sys.argv[1:]
config = yaml.safe_load(Path(config_file).read_text())
threshold = (
    int(config.get("evictionSoft", config["evictionHard"])["memory.available"].removesuffix("Mi"))
    * MI
)
ballast = []


def api(path):
    return json.loads(check_output(["api", f"/api/v1/{path}"]))


def under_pressure():
    conditions = api("nodes/lab")["status"]["conditions"]
    return any(c["type"] == "MemoryPressure" and c["status"] == "True" for c in conditions)


def summary():
    return json.loads(get("/stats/summary", timeout=180))


def log_from(offset):
    return LOG.read_bytes()[offset:].decode()


def observations(log):
    """Each memory.available that the eviction manager logged, in bytes."""
    found = re.findall(
        r'log="observations" signal="memory.available".* available="(\d+)(Ki|Mi|)"', log
    )
    return [int(number) * {"": 1, "Ki": 1024, "Mi": MI}[unit] for number, unit in found]


def next_observation():
    """The first one whose measuring starts after this call."""
    offset = LOG.stat().st_size
    return wait(
        "an observation",
        lambda: observations(log_from(offset).partition("synchronize housekeeping")[2]),
    )[0]


def leave(target, available):
    if available > target:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
        ballast.append(mmap.mmap(-1, available - target, flags=flags))


def one_round(number, offset):
    """Follows the log from `offset` through one ranking. Returns the result and the next offset."""
    before, squeezed = summary(), None
    while True:
        latest = summary()
        log = log_from(offset)
        if ranked := re.search(RANKED, log):
            break
        before = latest
        # A round that follows straight on from the last needs no more pressure.
        if (seen := observations(log)) and (squeezed is None or time.monotonic() - squeezed > 60):
            leave(threshold - 15 * MI, seen[-1])
            squeezed = time.monotonic()
        time.sleep(2)
    folder = f"/out/rounds/{number}"
    save(f"{folder}/summary-before.json", before)
    save(f"{folder}/summary-after.json", summary())
    ended = wait(
        "the end of the round", lambda: re.compile(ENDED).search(log_from(offset), ranked.end())
    )
    log = ended.string[: ended.end()]
    save(
        f"{folder}/kubelet.log",
        "".join(re.findall(r"(?m)^.* (?:eviction_manager|helpers)\.go:.*\n", log)),
    )
    victim = re.search(r'"Evicting pod" pod="default/(.*?)"', log)
    result = {
        "round": number,
        "memoryAvailableBytes": observations(log[: ranked.start()])[-1],
        "ranking": [name.split("/")[1] for name in json.loads(ranked[1])],
        "victim": victim and victim[1],
    }
    print(result)
    return result, offset + len(log.encode())


def add_status(result):
    path = f"namespaces/default/pods/{result['victim']}"
    wait("the victim's status", lambda: api(path)["status"]["phase"] == "Failed")
    pod = api(path)
    save(f"/out/rounds/{result['round']}/victim.json", pod)
    result.update(reason=pod["status"]["reason"], message=pod["status"]["message"])


check_call(["start-apiserver"])
check_call(["start-kubelet", config_file, "--vmodule=eviction_manager=3,helpers=3"])
check_call(["add-pods", pods_file])
time.sleep(20)
check_call(["record-node", "/out"])
save("/out/node.json", api("nodes/lab"))

leave(threshold + 100 * MI, next_observation())
next_observation()  # so that nothing measured before the line above is acted on again
rounds, offset = [], LOG.stat().st_size
while not rounds or rounds[-1]["victim"]:
    result, offset = one_round(len(rounds) + 1, offset)
    rounds.append(result)
for result in rounds[:-1]:
    add_status(result)
save("/out/evictions.json", rounds)

save("/out/later/node-under-pressure.json", api("nodes/lab"))
if late:
    check_call(["add-pods", *late])
ballast.clear()
wait("the pressure to end", lambda: not under_pressure(), seconds=420, every=5)
save("/out/later/node.json", api("nodes/lab"))
save("/out/later/events.json", api("events"))
check_call(["record-node", "/out/later"])
