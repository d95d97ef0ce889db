"""No name, link or plan leads a change outside a tree's root."""

import attrs
import pytest

from nodekit import CPUSet
from nodekit.cgroups import CgroupError, CgroupName, CgroupValues, Plan
from tests.builders import refusal, write
from tests.fake_kernel import files_under

VALUES = CgroupValues(pids_max=5)
CHANGES = {
    "plan": lambda tree, name: tree.plan({name: VALUES}),
    "ensure": lambda tree, name: tree.ensure(name, VALUES),
    "add_process": lambda tree, name: tree.add_process(name, 42),
    "remove": lambda tree, name: tree.remove(name),
}


@pytest.mark.parametrize("driver", ["cgroupfs", "systemd"])
@pytest.mark.parametrize(
    ("name", "code"),
    [
        pytest.param("system", "outside-root", id="a sibling"),
        pytest.param("kubepods2", "outside-root", id="a longer name"),
        pytest.param("kubepods-x", "outside-root", id="a child in systemd's spelling"),
        pytest.param("/", "outside-root", id="the top"),
        pytest.param("", "outside-root", id="no name"),
        pytest.param("kubepods/../system", "bad-component", id="dots in text"),
        pytest.param(CgroupName("kubepods", ".."), "bad-component", id="dots as a part"),
        pytest.param(CgroupName("kubepods", "a/../../system"), "bad-component", id="slashes"),
        pytest.param(CgroupName("kubepods", ""), "bad-component", id="an empty part"),
        pytest.param("kubepods/a\0b", "bad-component", id="a NUL"),
        pytest.param("kubepods/a\nb", "bad-component", id="a newline"),
    ],
)
def test_a_name_outside_the_root_is_refused(boot, driver, name, code):
    kernel = boot("v2")
    tree = kernel.tree(driver=driver)
    assert {refusal(change, tree, name).code for change in CHANGES.values()} == {code}
    assert kernel.log == []


@pytest.mark.parametrize("root", ["", "/", "..", CgroupName()])
def test_the_top_of_the_hierarchy_is_no_root(boot, root):
    refusal(boot("v2").tree, root)


def test_ancestors_of_the_root_are_only_created_and_prepared(kernel):
    kernel.tree("lab/kubepods").ensure("lab/kubepods/pod1", CgroupValues(cpus="1", pids_max=5))
    outside = {path.rpartition("/")[2] for _, path, _ in kernel.log if "/lab/kubepods" not in path}
    preparing = (
        {"cgroup.subtree_control"} if kernel.version == 2 else {"cpuset.cpus", "cpuset.mems"}
    )
    assert outside == {"lab", *preparing}


@pytest.fixture
def elsewhere(tmp_path):
    """A directory outside the host that looks like a cgroup, and that must stay as it is."""
    directory = tmp_path / "elsewhere"
    for name in ("pids.max", "cgroup.procs", "cgroup.subtree_control"):
        write(directory / name, "")
    (directory / "child").mkdir()
    before = files_under(directory)
    yield directory
    assert files_under(directory) == before


def replace_with_link(path, target):
    path.rename(path.with_name("replaced"))
    path.symlink_to(target)


@pytest.mark.parametrize("linked", ["/kubepods", "/kubepods/pod1"])
def test_a_cgroup_behind_a_link_is_refused(kernel, elsewhere, linked):
    tree = kernel.tree()
    tree.ensure("kubepods/pod1")
    earlier = tree.plan({"kubepods/pod1": VALUES})
    replace_with_link(kernel.directories(linked)[-1], elsewhere)
    kernel.log.clear()
    for change in CHANGES.values():
        assert refusal(change, tree, "kubepods/pod1").code == "outside-root"
    assert (refusal(tree.apply, earlier).code, kernel.log) == ("outside-root", [])


@pytest.mark.parametrize("layout", ["v1", "v2"])
def test_a_file_that_is_a_link_is_not_written(boot, elsewhere, layout):
    kernel = boot(layout)
    kernel.tree().ensure("kubepods")
    name = "memory.limit_in_bytes" if layout == "v1" else "memory.max"
    replace_with_link(kernel.file("/kubepods", name), elsewhere / "pids.max")
    with pytest.raises(CgroupError, match="ELOOP"):
        kernel.tree().ensure("kubepods", CgroupValues(memory_max="1Gi"))


def test_removal_does_not_follow_a_link_below_the_cgroup(kernel, elsewhere):
    kernel.tree().ensure("kubepods/pod1")
    (kernel.directories("/kubepods/pod1")[0] / "link").symlink_to(elsewhere)
    kernel.tree().remove("kubepods/pod1")
    assert {path.rpartition("/")[2] for verb, path, _ in kernel.log if verb == "rmdir"} == {"pod1"}


@pytest.mark.parametrize(
    ("root", "driver"),
    [
        pytest.param("system", "cgroupfs", id="another root"),
        pytest.param("lab", "cgroupfs", id="a root above"),
        pytest.param("lab/kubepods", "systemd", id="another driver"),
    ],
)
def test_no_step_of_another_trees_plan_is_taken(kernel, root, driver):
    foreign = kernel.tree(root, driver).plan({root: VALUES})
    assert refusal(kernel.tree("lab/kubepods").apply, foreign).code == "outside-root"
    assert kernel.log == []


@pytest.mark.parametrize(
    "edit",
    [
        {"path": "/system"},
        {"path": "/kubepods/../system"},
        {"cgroup": CgroupName("system"), "path": "/system"},
        {"cgroup": CgroupName(), "path": "/"},
        {"file": "../system/pids.max"},
        {"file": "pids.max/../../system/pids.max"},
    ],
    ids=str,
)
def test_one_stray_step_refuses_the_whole_plan(kernel, edit):
    tree = kernel.tree()
    steps = tree.plan({"kubepods": VALUES}).steps
    plan = Plan(steps=(*steps, attrs.evolve(steps[-1], **edit)))
    assert (refusal(tree.apply, plan).code, kernel.log) == ("outside-root", [])


def test_another_trees_plan_cannot_narrow_the_cpus_of_an_ancestor(kernel):
    outer = kernel.tree("lab")
    outer.ensure("lab", CgroupValues(cpus="0-3"))
    foreign = outer.plan({"lab": CgroupValues(cpus="0")})
    assert refusal(kernel.tree("lab/kubepods").apply, foreign).code == "outside-root"
    assert outer.read("lab").cpus == CPUSet("0-3")


def test_a_plan_cannot_take_a_controller_away_above_the_root(boot):
    tree = boot("v2").tree()
    done = tree.ensure("kubepods")
    (enabling,) = (step for step in done if step.file == "cgroup.subtree_control")
    plan = Plan(steps=(attrs.evolve(enabling, value="-memory"),))
    assert refusal(tree.apply, plan).code == "outside-root"


def test_an_ancestor_of_the_root_is_not_prepared_behind_a_link(boot, tmp_path):
    kernel = boot("v2")
    tree = kernel.tree("lab/kubepods")
    kernel.tree("lab").ensure("lab")
    steps = tuple(
        step for step in tree.plan({"lab/kubepods": CgroupValues()}) if step.path == "/lab"
    )
    (kernel.host.cgroup / "lab").rename(tmp_path / "elsewhere")
    (kernel.host.cgroup / "lab").symlink_to(tmp_path / "elsewhere")
    assert refusal(tree.apply, Plan(steps=steps)).code == "outside-root"
