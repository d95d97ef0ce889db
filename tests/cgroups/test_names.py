import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekit.cgroups import CgroupName, Driver
from tests.builders import refusal


@given(st.lists(st.text("abc-019", min_size=1), min_size=1), st.sampled_from(Driver))
def test_a_path_reads_back_as_its_name(parts, driver):
    name = CgroupName(*parts)
    assert CgroupName.from_path(name.path(driver), driver) == name


@pytest.mark.parametrize("driver", Driver)
@pytest.mark.parametrize("part", ["..", ".", "", "a/b", "a_b", "a\nb", "a\0b"], ids=ascii)
def test_a_part_that_escapes_or_cannot_be_read_back_gets_no_path(part, driver):
    assert refusal((CgroupName("kubepods") / part).path, driver).code == "bad-component"


@pytest.mark.parametrize(
    ("path", "uid"),
    [
        ("/a/b/kubepods/pod12-34", "12-34"),
        ("/a/b/kubepods/burstable/pod12-34", "12-34"),
        ("/a/b/kubepods/burstable", None),
        ("/a/b/kubepods/burstable/pod12-34/container", None),
        ("/kubepods/pod12-34", None),
    ],
)
def test_pod_uids_under_another_cgroup_root(path, uid):
    assert CgroupName.from_path(path, "cgroupfs").pod_uid(CgroupName("a", "b", "kubepods")) == uid


def test_an_unknown_driver_is_refused_with_the_known_ones():
    assert "cgroupfs, systemd; got 'upstart'" in str(refusal(CgroupName().path, "upstart"))
