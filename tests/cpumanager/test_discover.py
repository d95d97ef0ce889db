import pytest

from nodekit import CPUSet, Host, HostError
from nodekit.cpumanager import discover_topology, synthetic_topology
from tests.builders import refusal
from tests.sysfs import CPUS, NODES, make_unreadable, per_cpu, sysfs, write_files

TWO_SOCKETS = {"cores": "0,4 1,5 2,6 3,7", "sockets": "0-1,4-5 2-3,6-7"}
HYBRID = "0-1 2-3 4 5"


@pytest.fixture
def discover(tmp_path):
    return lambda files: discover_topology(write_files(tmp_path, files))


def lists(groups):
    return {number: str(cpus) for number, cpus in groups.items()}


@pytest.mark.parametrize("old_names", [False, True], ids=["since Linux 5.3", "before"])
def test_a_two_socket_server(discover, old_names):
    files = sysfs(**TWO_SOCKETS, nodes={0: "0-1,4-5", 1: "2-3,6-7"}, old_names=old_names)
    files |= {f"{NODES}/node0/distance": "10 32", f"{NODES}/node1/distance": "32 10"}
    assert discover(files) == synthetic_topology(sockets=2, cores_per_socket=2)


def test_core_ids_are_unique_although_the_kernels_repeat_on_each_socket(discover):
    """kubernetes/kubernetes#53323"""
    files = sysfs("0 1 2 3", sockets="0-1 2-3") | per_cpu("topology/core_id", {"0,2": 0, "1,3": 1})
    topology = discover(files)
    assert (topology.num_cores, list(topology.cores)) == (4, [0, 1, 2, 3])


def test_cpus_that_are_only_present_and_a_node_without_memory(discover):
    """containers/nri-plugins#494"""
    files = sysfs("0 1 2 3 4 5", nodes={0: "0-2", 1: "3-7"}) | per_cpu("online", {"6-7": 0})
    files |= {f"{CPUS}/present": "0-7", f"{NODES}/has_memory": "0"}
    files[f"{NODES}/node1/meminfo"] = "Node 1 MemTotal: 0 kB"
    topology = discover(files)
    assert (topology.num_cpus, str(topology.offline_cpus)) == (6, "6-7")
    assert lists(topology.numa_nodes) == {0: "0-2", 1: "3-5"}


@pytest.mark.parametrize(
    "change",
    [
        pytest.param({f"{CPUS}/online": "1-3"}, id="not in the online list"),
        pytest.param(per_cpu("online", {"0": 0, "1-3": 1}), id="switched off, though listed"),
        pytest.param({f"{CPUS}/online": None} | per_cpu("online", {"0": 0}), id="with no list"),
    ],
)
def test_an_offline_cpu_is_cut_out_of_every_mask_and_names_no_core(discover, change):
    topology = discover(sysfs("0,2 1,3") | {f"{CPUS}/isolated": "0-1"} | change)
    assert lists(topology.cores) == {1: "1,3", 2: "2"}
    assert (str(topology.offline_cpus), str(topology.isolated_cpus)) == ("0", "1")


def test_a_cpu_without_a_topology_directory_is_offline(discover):
    topology = discover(sysfs("0 1") | {f"{CPUS}/online": "0-3", f"{CPUS}/cpu2/uevent": ""})
    assert (str(topology.cpus), str(topology.offline_cpus)) == ("0-1", "2")


def test_ids_may_be_sparse_and_large(discover):
    files = sysfs("8,40 100,1000", sockets="8,40 100,1000", nodes={2: "8,40", 255: "100,1000"})
    files |= per_cpu("topology/physical_package_id", {"8,40": 36, "100,1000": 8442})
    assert [tuple(cpu) for cpu in discover(files).threads] == [
        (8, 8, 36, 2, 36),
        (40, 8, 36, 2, 36),
        (100, 100, 8442, 255, 8442),
        (1000, 100, 8442, 255, 8442),
    ]


def test_without_sibling_masks_each_cpu_is_a_core(discover):
    topology = discover(sysfs("0-1") | per_cpu("topology/core_cpus", {"0-1": None}))
    assert lists(topology.cores) == {0: "0", 1: "1"}


def test_lists_and_stray_entries_are_not_read(discover):
    files = sysfs("0-1") | per_cpu("topology/core_cpus_list", {"0": "0", "1": "1"})
    files |= {f"{CPUS}/cpufreq/boost": 1, f"{CPUS}/isolated": "(null)"}
    assert lists(discover(files).cores) == {0: "0-1"}


@pytest.mark.parametrize(
    ("ids", "masks", "sockets"),
    [
        pytest.param((7, 3), True, {3: "2-3", 7: "0-1"}, id="the kernel's ids are kept"),
        pytest.param((-1, -1), True, {0: "0-1", 1: "2-3"}, id="unless they are negative"),
        pytest.param((5, 5), True, {0: "0-1", 1: "2-3"}, id="or shared"),
        pytest.param((5, None), True, {0: "0-1", 1: "2-3"}, id="or missing"),
        pytest.param((7, 3), False, {3: "2-3", 7: "0-1"}, id="without masks the ids group"),
        pytest.param((None, None), False, {0: "0-3"}, id="with neither there is one socket"),
    ],
)
def test_sockets(discover, ids, masks, sockets):
    files = sysfs("0 1 2 3", sockets="0-1 2-3")
    files |= per_cpu("topology/physical_package_id", {"0-1": ids[0], "2-3": ids[1]})
    files |= {} if masks else per_cpu("topology/package_cpus", {"0-3": None})
    assert lists(discover(files).sockets) == sockets


@pytest.mark.parametrize(
    ("nodes", "found", "with_cpus"),
    [
        pytest.param({}, {0: "0-3"}, 1, id="a kernel without NUMA"),
        pytest.param({0: "0-3", 1: ""}, {0: "0-3", 1: ""}, 1, id="a node of memory alone"),
        pytest.param({1: "2-3"}, {0: "0-1", 1: "2-3"}, 2, id="node 0 is offline"),
        pytest.param({0: "0", 2: "1"}, {0: "0", 1: "2-3", 2: "1"}, 3, id="the lowest free id"),
    ],
)
def test_numa_nodes(discover, nodes, found, with_cpus):
    topology = discover(sysfs("0 1 2 3", nodes=nodes))
    assert (lists(topology.numa_nodes), topology.num_numa_nodes) == (found, with_cpus)


BY_SOCKET = {0: "0-1,4-5", 1: "2-3,6-7"}
BY_CORE = {0: "0,4", 1: "1,5", 2: "2,6", 3: "3,7"}


@pytest.mark.parametrize(
    ("caches", "change", "found"),
    [
        pytest.param("", {}, BY_SOCKET, id="without caches, the sockets"),
        pytest.param("2-3,6-7 0-1,4-5", {}, BY_SOCKET, id="one a socket takes the socket's id"),
        pytest.param("0,4 1,5 2,6", {}, BY_SOCKET, id="the sockets if any CPU lacks one"),
        pytest.param("3,7 2,6 1,5 0,4", {}, {3 - n: c for n, c in BY_CORE.items()}, id="own ids"),
        pytest.param("3,7 2,6 1,5 0,4", {"id": None}, BY_CORE, id="no ids: by lowest CPU"),
        pytest.param("3,7 2,6 1,5 0,4", {"id": 0}, BY_CORE, id="repeated ids: by lowest CPU"),
        pytest.param("0,4 1,5 2,6 3,7", {"level": 4}, BY_SOCKET, id="index3 need not be level 3"),
    ],
)
def test_level_3_groups(discover, caches, change, found):
    files = sysfs(**TWO_SOCKETS, caches=caches)
    for name, value in change.items():
        files |= per_cpu(f"cache/index3/{name}", {"0-7": value})
    assert lists(discover(files).uncore_caches) == found


def test_level_3_may_have_any_index(discover):
    files = sysfs(**TWO_SOCKETS, caches="0,4 1,5 2,6 3,7")
    files = {name.replace("index3", "index2"): value for name, value in files.items()}
    files |= per_cpu("cache/index0/level", {"0-7": 1})
    assert lists(discover(files).uncore_caches) == BY_CORE


def units(**cpus):
    return {f"sys/devices/cpu_{kind}/cpus": listed for kind, listed in cpus.items()}


def capacities(values):
    return per_cpu("cpu_capacity", values)


def speeds(values):
    return per_cpu("cpufreq/cpuinfo_max_freq", values)


@pytest.mark.parametrize(
    ("cores", "evidence", "slow"),
    [
        pytest.param(HYBRID, units(core="0-3", atom="4-9"), "4-5", id="Intel's monitoring units"),
        pytest.param(HYBRID, units(core="0-3", atom=4, lowpower=5), "4-5", id="low-power cores"),
        pytest.param("0 1 2", capacities({"0": 400, "1": 870, "2": 1024}), "0", id="Arm capacity"),
        pytest.param("0 1", capacities({"0": 1000, "1": 1024}), "", id="a favoured core is not"),
        pytest.param("0 1 2", capacities({"0": 400, "1": 1024}), "", id="capacities with a gap"),
        pytest.param(HYBRID, speeds({"0-3": 5000, "4-5": 3800}), "4-5", id="slow single threads"),
        pytest.param(HYBRID, speeds({"0-5": 5000}), "", id="cores whose sibling is offline"),
        pytest.param("0 1", speeds({"0": 5000, "1": 3000}), "", id="speed alone is no evidence"),
        pytest.param(HYBRID, {}, "", id="nor are thread counts alone"),
        pytest.param(
            HYBRID,
            units(core="0-3", atom="4-5") | capacities({"0": 1, "1-5": 1024}),
            "4-5",
            id="the monitoring units come first",
        ),
    ],
)
def test_efficiency_cores(discover, cores, evidence, slow):
    topology = discover(sysfs(cores) | evidence)
    assert topology.efficiency_cpus == CPUSet(slow)
    assert topology.performance_cpus == topology.cpus - slow


def test_sys_may_be_mounted_anywhere(tmp_path):
    write_files(tmp_path, sysfs("0-1"))
    assert discover_topology(Host(tmp_path / "elsewhere", sys=tmp_path / "sys")).num_cpus == 2


@pytest.mark.parametrize(
    "files", [{}, sysfs("0") | {f"{CPUS}/online": ""}], ids=["absent", "empty"]
)
def test_no_sysfs_says_where_it_looked_and_what_would_work(discover, tmp_path, files):
    with pytest.raises(HostError, match="synthetic topology") as caught:
        discover(files)
    assert (caught.value.code, caught.value.where) == ("missing-file", (str(tmp_path / CPUS),))


FILES_THAT_ARE_READ = [
    f"{CPUS}/online",
    f"{CPUS}/isolated",
    f"{CPUS}/cpu1/topology/core_cpus",
    f"{CPUS}/cpu1/topology/package_cpus",
    f"{CPUS}/cpu1/topology/physical_package_id",
    f"{CPUS}/cpu1/cache/index3/shared_cpu_map",
    f"{CPUS}/cpu1/cache/index3/id",
    f"{CPUS}/cpu0/cpu_capacity",
    f"{NODES}/node0/cpumap",
    f"{NODES}/node0/distance",
]


@pytest.mark.parametrize("name", FILES_THAT_ARE_READ)
def test_a_malformed_file_is_named_and_quoted(discover, tmp_path, name):
    error = refusal(discover, sysfs("0 1", caches="0 1") | {name: "junk"})
    assert error.where == (str(tmp_path / name),)
    assert "got 'junk'" in error.message


@pytest.mark.parametrize("name", FILES_THAT_ARE_READ)
def test_an_unreadable_file_is_an_error_and_not_a_guess(tmp_path, name):
    host = write_files(tmp_path, sysfs("0 1", caches="0 1"))
    path = make_unreadable(tmp_path / name)
    with pytest.raises(HostError) as caught:
        discover_topology(host)
    assert (caught.value.code, caught.value.where) == ("unreadable", (str(path),))


@pytest.mark.parametrize(
    "change", [{f"{CPUS}/online": "0-99999999999"}, {f"{NODES}/node99999999999/cpumap": "1"}]
)
def test_ids_that_would_fill_memory_are_refused(discover, change):
    assert "99999999999'" in str(refusal(discover, sysfs("0") | change))
