"""A checkpoint of each version, opened whole from disk."""

from pathlib import Path

import pytest

from nodekit.cpumanager import CheckpointFile, State

SAMPLES = Path(__file__).parents[1] / "data/checkpoints"
CONTAINER_ID = "87fc53942f644f4360c5840a6ea89ef3dde218cda025ebd4dd57a56157659120"
UID = {
    1: "cd6c8d7b-037c-4eed-9aa4-09da7d0bcfeb",
    2: "acd39513-4094-4643-9049-3938029671e6",
    3: "1096b280-8f13-4537-ac71-de93451d9609",
}
STATES = {
    1: State(shared="3-15", assignments={UID[1]: {"sidecar": "0-2"}}),
    2: State(shared="3", assignments={UID[2]: {"app": "0-2"}}),
    3: State(shared="1-47", assignments={UID[3]: {"db": "0"}}, pod_assignments={UID[3]: "0"}),
}


def sample(version):
    return SAMPLES / f"version-{version}.json"


@pytest.mark.parametrize("version", STATES)
def test_each_version_still_opens(version):
    file = CheckpointFile(sample(version), containers={CONTAINER_ID: (UID[1], "sidecar")})
    assert file.load() == STATES[version]


@pytest.mark.parametrize("version", [2, 3])
def test_what_is_saved_is_the_kubelets_own_file(version, tmp_path):
    CheckpointFile(tmp_path / "state").save(STATES[version])
    assert (tmp_path / "state").read_bytes() == sample(version).read_bytes()
