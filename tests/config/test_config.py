import pytest

from nodekit import Duration, Quantity, config
from nodekit.cgroups import CgroupName
from nodekit.config import KubeletConfig
from tests.builders import places, refusal, write

MEMORY = {"memory.available": "200Mi"}
CUSTOM_PERIOD = {"cpuCFSQuotaPeriod": "50ms", "featureGates": {"CustomCPUCFSQuotaPeriod": True}}
BOTH_MEMORY_SIGNALS = ["memory.available<200Mi", "allocatableMemory.available<200Mi"]
DISK_DEFAULTS = [
    "nodefs.available<10%",
    "nodefs.inodesFree<5%",
    "imagefs.available<15%",
    "imagefs.inodesFree<5%",
]


def test_no_arguments_give_the_settings_of_an_empty_file():
    assert KubeletConfig() == KubeletConfig.from_object({})


@pytest.mark.parametrize(
    ("fields", "setting", "value"),
    [
        ({"maxPods": 0}, "max_pods", 110),
        ({"maxPods": "250"}, "max_pods", 250),
        ({"cgroupRoot": "/"}, "kubepods", CgroupName("kubepods")),
        ({"cgroupRoot": "/kubelet"}, "kubepods", CgroupName("kubelet", "kubepods")),
        ({"cpuCFSQuota": False}, "cpu_quota", False),
        (CUSTOM_PERIOD, "cpu_period", Duration("50ms")),
        (CUSTOM_PERIOD, "scale_quota_to_period", True),
        ({"featureGates": {"AllAlpha": True}}, "memory_qos", True),
        ({"qosReserved": {"memory": "50%"}}, "qos_reserved_percent", None),
        ({"memorySwap": {"swapBehavior": "LimitedSwap"}}, "limited_swap", True),
        ({}, "enforce_allocatable", True),
        ({"enforceNodeAllocatable": []}, "enforce_allocatable", False),
        ({"kubeletconfig": {"maxPods": 9}}, "enforce_allocatable", False),
        (
            {"kubeReserved": {"cpu": 0.1, "pid": 5}, "systemReserved": {"cpu": "150m"}},
            "reserved",
            {"cpu": Quantity("250m"), "pid": Quantity(5)},
        ),
        (
            {"kubeReserved": {"cpu": 9}, "reservedSystemCPUs": "0,6"},
            "reserved",
            {"cpu": Quantity(2)},
        ),
        ({"reservedSystemCPUs": 0}, "reserved", {"cpu": Quantity(1)}),
    ],
)
def test_fields_and_gates_become_plain_settings(fields, setting, value):
    assert getattr(KubeletConfig.from_object(fields).qos, setting) == value


@pytest.mark.parametrize(
    ("fields", "thresholds"),
    [
        pytest.param(
            {},
            ["memory.available<100Mi", "allocatableMemory.available<100Mi", *DISK_DEFAULTS],
            id="the defaults",
        ),
        pytest.param({"evictionHard": {}}, [], id="an empty map replaces them"),
        pytest.param({"evictionHard": MEMORY}, BOTH_MEMORY_SIGNALS, id="so does one entry"),
        pytest.param(
            {"evictionHard": MEMORY, "mergeDefaultEvictionSettings": True},
            BOTH_MEMORY_SIGNALS + DISK_DEFAULTS,
            id="unless they are merged",
        ),
        pytest.param({"kubeletconfig": {"maxPods": 9}}, [], id="configz omits an empty map"),
        pytest.param(
            {"evictionHard": MEMORY, "enforceNodeAllocatable": ["none"]},
            ["memory.available<200Mi"],
            id="no copy unless allocatable is enforced",
        ),
        pytest.param(
            {
                "evictionHard": {"pid.available": 100},
                "evictionSoft": MEMORY,
                "evictionSoftGracePeriod": {"memory.available": "90s"},
            },
            ["pid.available<100", "memory.available<200Mi for 1m30s"],
            id="no copy of a soft threshold",
        ),
    ],
)
def test_thresholds(fields, thresholds):
    assert sorted(map(str, KubeletConfig.from_object(fields).thresholds)) == sorted(thresholds)


def test_dropped_default_thresholds_are_noted():
    """kubernetes/website#36960"""
    (note,) = KubeletConfig.from_object({"evictionHard": MEMORY}).notes
    assert note.code == "defaults-dropped"
    assert note.facts["signals"] == [text.partition("<")[0] for text in DISK_DEFAULTS]


@pytest.mark.parametrize(
    ("fields", "codes"),
    [
        ({"kind": "KubeletConfiguration", "fieldOfANewerKubelet": 1}, ["unknown-field"]),
        ({"clusterDNS": ["10.0.0.10"], "logging": {"format": "json"}}, []),
        ({"evictionHard": MEMORY, "mergeDefaultEvictionSettings": True}, []),
        ({"cgroupsPerQOS": False, "enforceNodeAllocatable": ["none"]}, ["no-qos-cgroups"]),
        ({"cpuCFSQuotaPeriod": "100ms"}, []),
        ({"featureGates": {"PodLevelResources": False}}, ["gate-not-modelled"]),
    ],
)
def test_other_notes(fields, codes):
    assert [note.code for note in KubeletConfig.from_object(fields).notes] == codes


@pytest.mark.parametrize(
    ("fields", "place", "says"),
    [
        ({"kind": "Pod"}, "kind", "'KubeletConfiguration'; got 'Pod'"),
        ({"cgroupDriver": "upstart"}, "cgroupDriver", "cgroupfs, systemd"),
        ({"cgroupRoot": "/my_root"}, "cgroupRoot", "got 'my_root'"),
        ({"cpuCFSQuota": "maybe"}, "cpuCFSQuota", "true or false"),
        ({"cpuCFSQuotaPeriod": 100}, "cpuCFSQuotaPeriod", "a duration such as"),
        ({"cpuCFSQuotaPeriod": "2s"}, "cpuCFSQuotaPeriod", "from 1ms to 1s"),
        ({"maxPods": -1}, "maxPods", "0 or more"),
        ({"maxPods": 2**31}, "maxPods", "at most 2147483647"),
        ({"memoryThrottlingFactor": 0}, "memoryThrottlingFactor", "above 0"),
        ({"memorySwap": {"swapBehavior": "On"}}, "memorySwap.swapBehavior", "LimitedSwap"),
        ({"kubeReserved": {"memory": "1GB"}}, "kubeReserved.memory", "got '1GB'"),
        ({"systemReserved": {"gpu": 1}}, "systemReserved", "got 'gpu'"),
        ({"reservedSystemCPUs": "0-99999999999"}, "reservedSystemCPUs", "got '0-99999999999'"),
        ({"qosReserved": {"memory": "5.5%"}}, "qosReserved.memory", "a whole percentage"),
        ({"enforceNodeAllocatable": "pods"}, "enforceNodeAllocatable", "a list"),
        ({"evictionSoft": MEMORY}, "evictionSoftGracePeriod.memory.available", "missing"),
        ({"featureGates": {"MemoryQoS": "maybe"}}, "featureGates.MemoryQoS", "true or false"),
        ({"kubeletconfig": {"maxPods": "many"}}, "kubeletconfig.maxPods", "got 'many'"),
    ],
)
def test_a_bad_field_is_named(fields, place, says):
    error = refusal(KubeletConfig.from_object, fields)
    assert places(error) == [place]
    assert says in error.message


def test_the_problems_of_all_pieces_are_reported_together_under_the_file(tmp_path):
    fields = {"featureGates": {"MemoryQOS": True}, "evictionHard": {"x": "1"}, "maxPods": "x"}
    path = write(tmp_path / "kubelet.json", fields)
    assert [problem.where[:2] for problem in refusal(config.load, path).problems] == [
        (str(path), field) for field in ("featureGates", "evictionHard.x", "maxPods")
    ]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("maxPods: 7", id="YAML"),
        pytest.param('{"kind": "KubeletConfiguration", "maxPods": 7}', id="JSON"),
        pytest.param('{"kubeletconfig": {"maxPods": 7}}', id="configz"),
        pytest.param("kind: Other\n---\nkind: KubeletConfiguration\nmaxPods: 7\n---", id="kubeadm"),
    ],
)
def test_files(tmp_path, text):
    assert config.load(write(tmp_path / "kubelet", text)).qos.max_pods == 7


@pytest.mark.parametrize("text", ["", "kind: Pod", "kind: KubeletConfiguration\n---\n" * 2])
def test_a_file_holds_exactly_one_configuration(tmp_path, text):
    path = write(tmp_path / "kubelet.yaml", text)
    error = refusal(config.load, path)
    assert (error.code, error.where[0]) == ("not-a-config", str(path))
