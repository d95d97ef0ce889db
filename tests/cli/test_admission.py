"""`nodekit explain` on admission: its options, its table of pods and its map of CPUs."""

from collections import Counter

import pytest
from rich.cells import cell_len

from nodekit.cpumanager import State, encode_checkpoint
from nodekit.testing import pod, summary
from tests.builders import guaranteed, whole, write
from tests.sysfs import small_host, sysfs, write_files

STATIC = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
SAVED = encode_checkpoint(State(shared="0,2", assignments={"uid-db": {"app": "1,3"}}))


@pytest.fixture
def explain(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(pods, *options, on=("--machine", "1x2x2"), config=STATIC):
        write(tmp_path / "pods.json", pods)
        write(tmp_path / "config", config)
        return cli("explain", "pods.json", "--config", "config", *on, "--memory", "8Gi", *options)

    return run


def rows(outcome):
    assert (outcome.status, outcome.err) == (0, "")
    assert max(map(cell_len, outcome.out.splitlines())) <= 100
    return [" ".join(line.split()) for line in outcome.out.splitlines()]


def cpu_map(outcome):
    """The rows of the drawing, and those of its legend."""
    shown = rows(outcome)
    drawing = shown.index("Socket NUMA CPUs Owners") + 2
    legend = shown.index("Owner CPUs Why") + 2
    return shown[drawing : legend - 3], shown[legend : shown.index("", legend)]


def test_the_map_of_four_cpus(explain):
    assert cpu_map(explain([guaranteed("db", 2)])) == (
        ["0 0 0-3 #. AA"],
        [
            "A default/db app 1,3 Guaranteed, with a whole request of 2",
            "# reserved 0 shared containers run here too",
            ". shared 0,2 for all but whole requests of Guaranteed pods",
        ],
    )


@pytest.mark.parametrize("shape", ["1x192x2", "2x96x2,numa=4", "4x48x2,numa=2", "8x6x8", "1x384x1"])
def test_the_map_of_384_cpus_fits_the_page_and_shows_each_once(explain, shape):
    pods = [guaranteed("a", 100), guaranteed("b", 7), guaranteed("c", 48)]
    drawing, _ = cpu_map(explain(pods, on=("--machine", shape)))
    words = " ".join(drawing).replace(", from ", "-").split()
    cores = [word for word in words if not word[0].isdigit()]
    assert Counter("".join(cores)) == {"A": 100, "B": 7, "C": 48, "#": 1, ".": 228}
    assert {len(core) for core in cores} == {int(shape.split(",")[0].split("x")[2])}
    assert len(drawing) <= 16
    assert all(row[0].isdigit() for row in drawing), "a row has wrapped"


def test_the_map_shows_uneven_cores_and_parts_caches(explain, tmp_path):
    files = sysfs("0-1 2-3 4 5 6", nodes={0: "0-4", 8: "5-6"}, caches="0-3 4-6")
    write_files(tmp_path / "host", small_host() | files)
    drawing, _ = cpu_map(explain([guaranteed("db", 2)], on=("--root", "host")))
    assert drawing == ["0 0 0-4 #. .. | .", "0 8 5-6 A A"]


@pytest.mark.parametrize(
    ("caches", "ending"),
    [
        pytest.param("0-3", "a group is a core)", id="one cache needs no bars"),
        pytest.param("0-1 2-3", "a group is a core, | divides L3 caches)", id="two caches"),
    ],
)
def test_the_heading_explains_bars_only_if_there_are_any(explain, tmp_path, caches, ending):
    write_files(tmp_path / "host", small_host() | sysfs("0-1 2-3", caches=caches))
    assert f"CPUs (a mark is a thread, {ending}" in rows(explain([pod()], on=("--root", "host")))


def test_a_long_list_of_cpus_is_abridged(explain, tmp_path):
    nodes = {0: "0,2,4,6,8,10,12,14", 1: "1,3,5,7,9,11,13,15"}
    write_files(tmp_path / "host", small_host() | sysfs(" ".join(map(str, range(16))), nodes=nodes))
    drawing, _ = cpu_map(explain([pod()], on=("--root", "host")))
    assert drawing == ["0 0 8, from 0 # . . . . . . .", "0 1 8, from 1 . . . . . . . ."]


def test_the_map_shows_what_an_init_container_holds_unused(explain):
    drawing, legend = cpu_map(explain([guaranteed("db", 2, initContainers=[whole("setup", 3)])]))
    assert drawing == ["0 0 0-3 #B AA"]
    assert "B default/db setup (init) 1-3 held until the pod goes, unless reused" in legend


def test_the_map_outlasts_its_letters(explain):
    pods = [guaranteed(f"p{n}", 1) for n in range(63)]
    drawing, legend = cpu_map(explain(pods, on=("--machine", "1x64x1")))
    assert drawing[-1].endswith("8 9 A")
    assert legend[62].startswith("A default/p62 app 63")


def test_under_the_policy_none_every_cpu_is_shared(explain):
    assert cpu_map(explain([guaranteed("db", 2)], config={})) == (
        ["0 0 0-3 .. .."],
        [". shared 0-3 the CPU manager's policy is none"],
    )


def test_the_tables_say_what_became_of_each_pod(explain):
    pods = [
        pod("a", requests="cpu=2"),
        pod("b", requests="cpu=2"),
        guaranteed("c", "500m"),
        pod("d", requests="cpu=2", priority=2_000_000_000),
        pod("e", status={"phase": "Failed"}),
    ]
    assert {
        "default/a at first Burstable preempted by the critical pod default/d",
        "default/b no Burstable OutOfcpu: it requests 2000m of cpu, with 2000m of 3000m taken",
        "default/e finished BestEffort it has ended (Failed), so it holds nothing",
        "default/c app request 500m is not a whole number",
    } <= set(rows(explain(pods)))


def test_conditions_add_up(explain):
    options = ("--condition", "PIDPressure", "--condition", "DiskPressure", "--json")
    (answer,) = explain([pod()], *options).json["pods"]
    assert answer["message"] == "The node had condition: [DiskPressure PIDPressure]. "


def test_a_checkpoint_is_started_from_and_never_written(explain, tmp_path):
    path = write(tmp_path / "state", SAVED)
    pods = [guaranteed("large", 2), guaranteed("small", 1)]
    answer = explain(pods, "--checkpoint", "state", "--json").json
    assert [(p["reason"], p["containers"][0]["exclusive_cpus"]) for p in answer["pods"]] == [
        ("UnexpectedAdmissionError", None),
        (None, "2"),
    ]
    drawing, legend = cpu_map(explain(pods, "--checkpoint", "state"))
    assert drawing == ["0 0 0-3 #A BB"]
    assert "B container app of pod uid-db 1,3 from the checkpoint" in legend
    assert path.read_bytes() == SAVED


@pytest.mark.parametrize(
    ("content", "says"),
    [
        pytest.param(None, "not found", id="absent"),
        pytest.param(SAVED[:-9], "corrupt: it is not JSON", id="cut short"),
        pytest.param(SAVED.replace(b"1,3", b"1"), "does not match its content", id="edited"),
        pytest.param(
            encode_checkpoint(State(shared="0-3"), version=3),
            "version 3, which needs the gate PodLevelResourceManagers",
            id="newer than this kubelet reads",
        ),
        pytest.param(
            encode_checkpoint(State(shared="0-7")),
            "CPUs 4-7 are shared, but no longer online. Are --config and --root those of its node?",
            id="another machine's",
        ),
    ],
)
def test_a_checkpoint_that_cannot_be_used_is_bad_input(explain, tmp_path, content, says):
    if content:
        write(tmp_path / "state", content)
    status, out, err = explain([pod()], "--checkpoint", "state")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("nodekit: state: ")
    assert says in err


@pytest.mark.parametrize(
    "config",
    [pod(), summary(web=1), SAVED, {"clusters": [], "users": []}, {"cpu_manager": "static"}],
    ids=["a pod", "stats", "a checkpoint", "a kubeconfig", "only unknown keys"],
)
def test_another_file_does_not_pass_for_an_empty_configuration(explain, config):
    status, out, err = explain([pod()], config=config)
    assert (status, out) == (2, "")
    assert err.startswith("nodekit: config: ")
    assert "KubeletConfiguration" in err
