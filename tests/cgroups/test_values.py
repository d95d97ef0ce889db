import pytest

from nodekit import CPUSet
from nodekit.cgroups import CgroupValues
from tests.builders import Gi, Ki, Mi, refusal


@pytest.mark.parametrize(
    ("values", "v1", "v2"),
    [
        pytest.param({}, {}, {}, id="nothing set, nothing written"),
        pytest.param({"cpu_shares": 0, "memory_max": 0, "pids_max": 0}, {}, {}, id="0 is unset"),
        pytest.param({"cpu_shares": 1024}, {"cpu.shares": "1024"}, {"cpu.weight": "39"}, id="cpu"),
        pytest.param(
            {"cpu_quota_us": 5000},
            {"cpu.cfs_quota_us": "5000"},
            {"cpu.max": "5000 100000"},
            id="a quota alone",
        ),
        pytest.param(
            {"cpu_quota_us": 0, "cpu_period_us": 50_000},
            {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "50000"},
            {"cpu.max": "max 50000"},
            id="a period without a quota",
        ),
        pytest.param(
            {"memory_max": -1, "pids_max": -1},
            {"memory.limit_in_bytes": "-1", "pids.max": "max"},
            {"memory.max": "max", "pids.max": "max"},
            id="-1 lifts a limit",
        ),
        pytest.param(
            {"memory_max": 8192, "swap_max": 4096},
            {"memory.limit_in_bytes": "8192", "memory.memsw.limit_in_bytes": "12288"},
            {"memory.max": "8192", "memory.swap.max": "4096"},
            id="v1 counts memory and swap together",
        ),
        pytest.param(
            {"swap_max": 0}, {}, {"memory.swap.max": "0"}, id="so cannot limit swap alone"
        ),
        pytest.param(
            {"memory_min": 0, "memory_low": 1, "memory_high": 2, "oom_group": False},
            {},
            {"memory.min": "0", "memory.low": "1", "memory.high": "2", "memory.oom.group": "0"},
            id="what only v2 has",
        ),
        pytest.param(
            {"cpus": CPUSet("2,3"), "pids_max": 9},
            {"cpuset.cpus": "2-3", "pids.max": "9"},
            {"cpuset.cpus": "2-3", "pids.max": "9"},
            id="what both share",
        ),
        pytest.param(
            {"hugepages": {Gi: 0}},
            {"hugetlb.1GB.limit_in_bytes": "0", "hugetlb.1GB.rsvd.limit_in_bytes": "0"},
            {"hugetlb.1GB.max": "0", "hugetlb.1GB.rsvd.max": "0"},
            id="huge pages",
        ),
    ],
)
def test_files(values, v1, v2):
    assert (CgroupValues(**values).files(1), CgroupValues(**values).files(2)) == (v1, v2)


def test_each_page_size_of_the_machine_gets_a_limit_and_no_other_does():
    values = CgroupValues(hugepages={2 * Mi: 4 * Mi, Gi: Gi})
    assert values.files(2, hugepage_sizes=[2 * Mi, 64 * Ki]) == {
        "hugetlb.64KB.max": "0",
        "hugetlb.64KB.rsvd.max": "0",
        "hugetlb.2MB.max": "4194304",
        "hugetlb.2MB.rsvd.max": "4194304",
    }


@pytest.mark.parametrize("version", [0, 3, "2"])
def test_other_versions_are_refused(version):
    assert f"1 or 2; got {version!r}" in str(refusal(CgroupValues().files, version))


@pytest.mark.parametrize(
    "field", ["memory_max", "memory_high", "memory_min", "memory_low", "swap_max"]
)
@pytest.mark.parametrize(
    ("size", "page_size", "read_back"),
    [(10**8, 4096, 99_999_744), (10**8, 65536, 99_942_400), (Gi, 4096, Gi), (-1, 4096, -1)],
)
def test_the_kernel_rounds_memory_down_to_a_page(field, size, page_size, read_back):
    rounded = CgroupValues(**{field: size}).files(2, page_size=page_size)
    assert rounded == CgroupValues(**{field: read_back}).files(2) != {}


def test_the_kernel_rounds_huge_pages_down_to_their_own_size():
    files = CgroupValues(hugepages={2 * Mi: 5 * Mi}).files(2, page_size=4096)
    assert files == {"hugetlb.2MB.max": str(4 * Mi), "hugetlb.2MB.rsvd.max": str(4 * Mi)}


def test_a_limit_below_one_page_reads_back_as_zero_and_not_as_unset():
    """`memory: 400m`, a common slip for `400Mi`, is one byte."""
    assert CgroupValues(memory_max=1).files(2, page_size=4096) == {"memory.max": "0"}


@pytest.mark.parametrize(
    ("quota", "period", "rounded"),
    [
        (12_500, 100_000, 13_000),
        (77_700, None, 78_000),
        (50_000, 100_000, 50_000),
        (6250, 50_000, 6500),
        (-1, 100_000, -1),
        (None, None, None),
    ],
)
def test_systemd_rounds_a_quota_up_to_a_whole_percent_of_a_cpu(quota, period, rounded):
    values = CgroupValues(cpu_quota_us=quota, cpu_period_us=period)
    assert values.rounded_by_systemd() == CgroupValues(cpu_quota_us=rounded, cpu_period_us=period)


def test_to_dict_has_what_is_set():
    values = CgroupValues(swap_max=0, cpus=CPUSet("0-1"), hugepages={2 * Mi: 0})
    assert values.to_dict() == {"swap_max": 0, "cpus": "0-1", "hugepages": {"2MB": 0}}
