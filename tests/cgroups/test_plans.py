"""Plans reach what is wanted, in an order that the kernel accepts, and say what they do."""

import errno
import itertools
import json
import random

import attrs
import pytest

from nodekit import CPUSet
from nodekit.cgroups import CgroupError, CgroupValues
from tests.builders import Mi
from tests.fake_kernel import LAYOUTS, PAGE, FakeKernel, refuse

POD = "/kubepods/pod1"
NAMES = ("/kubepods", "/kubepods/a", "/kubepods/a/x", "/kubepods/b")
FAULTS = {
    errno.EACCES: "this needs root",
    errno.EPERM: "this needs root",
    errno.EROFS: "mounted read-only",
    errno.ENODEV: "the cgroup has gone",
    errno.ERANGE: "outside what the kernel accepts",
}


def random_tree(rng):
    """Values for `NAMES` that v1 can hold: each quota and cpuset is within those above it."""
    tree, room = {}, {"": (800, list(range(8)))}
    for name in NAMES:
        percent, cpus = room[name.rpartition("/")[0]]
        period, is_capped = rng.choice([100_000, 100_000, 200_000, 1_000_000]), rng.random() < 0.75
        if is_capped:
            percent = rng.choice([percent, rng.randint(1, percent)])
        cpus = rng.sample(cpus, rng.randint(1, len(cpus)))
        room[name] = percent, cpus
        memory = rng.choice([-1, *rng.sample(range(Mi, 64 * Mi), 3)])
        tree[name] = CgroupValues(
            cpu_shares=rng.randint(2, 262_144),
            cpu_quota_us=percent * period // 100 if is_capped else -1,
            cpu_period_us=period,
            cpus=CPUSet(cpus),
            memory_max=memory,
            swap_max=-1 if memory == -1 else rng.choice([-1, 0, Mi, 64 * Mi]),
            pids_max=rng.choice([-1, 10, 1000]),
        )
    return tree


def assert_reached(kernel, wanted):
    tree = kernel.tree()
    for name, values in wanted.items():
        read, memory, shares = tree.read(name), values.memory_max, values.cpu_shares
        assert read.memory_max == (-1 if memory == -1 else memory // PAGE * PAGE)
        for field in ("cpu_quota_us", "cpus", "swap_max", "pids_max"):
            assert getattr(read, field) == getattr(values, field), (name, field)
        assert values.cpu_quota_us == -1 or read.cpu_period_us == values.cpu_period_us
        if kernel.version == 1:
            assert read.cpu_shares == shares
        else:
            assert int(kernel.read(name, "cpu.weight")) == 1 + (shares - 2) * 9999 // 262_142
    assert str(tree.plan(wanted)) == "nothing to do"


def fail_at(kernel, change, number):
    count = itertools.count()
    kernel.before_change = lambda: next(count) == change and refuse(number)


@pytest.mark.parametrize("seed", range(2))
def test_any_valid_tree_is_reached_from_any_other_with_no_refused_write(kernel, seed):
    rng, tree = random.Random(seed), kernel.tree()
    for _ in range(10):
        wanted = random_tree(rng)
        shuffled = dict(rng.sample(list(wanted.items()), len(wanted)))
        assert tree.apply(tree.plan(shuffled)).skipped == ()
        assert_reached(kernel, wanted)


def test_planning_changes_nothing_and_nor_does_a_second_apply(kernel):
    tree, wanted = kernel.tree(), random_tree(random.Random(0))
    plan = tree.plan(wanted)
    assert kernel.log == []
    assert tree.apply(plan) == plan
    kernel.log.clear()
    tree.apply(tree.plan(wanted))
    assert kernel.log == []


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("start", ["nothing", "other values"])
def test_a_failure_at_any_step_is_explained_and_the_next_plan_converges(tmp_path, layout, start):
    rng = random.Random(layout)
    before, wanted = (dict(list(random_tree(rng).items())[:2]) for _ in range(2))
    for change, (number, meaning) in enumerate(itertools.cycle(FAULTS.items())):
        with FakeKernel(tmp_path / str(change), layout) as kernel:
            tree = kernel.tree()
            tree.apply(tree.plan({} if start == "nothing" else before))
            kernel.log.clear()
            fail_at(kernel, change, number)
            try:
                tree.apply(tree.plan(wanted))
                break
            except CgroupError as caught:
                error = caught
            verb, file, text = kernel.log[change]
            assert len(kernel.log) == change + 1
            assert (error.code, error.where) == (errno.errorcode[number], (file,))
            assert (f"write '{text}'" if verb == "write" else "create it") in error.message
            assert meaning in error.message
            tree.apply(tree.plan(wanted))
            assert_reached(kernel, wanted)
    assert len(kernel.log) == change > 5


def test_a_new_v1_cgroup_takes_the_cpus_of_its_parent(boot):
    tree = boot("v1").tree()
    tree.ensure("kubepods", CgroupValues(cpus="2-3"))
    tree.ensure(POD)
    assert tree.read(POD).cpus == CPUSet("2-3")


@pytest.mark.parametrize(
    "below",
    [
        pytest.param({"kubepods/pod1": CgroupValues()}, id="a child with no CPUs of its own"),
        pytest.param({"kubepods/burstable/pod1": CgroupValues(cpus="2")}, id="a level in between"),
    ],
)
def test_a_new_v1_cgroup_does_not_keep_its_parent_from_narrowing(boot, below):
    tree, wanted = boot("v1").tree(), {"kubepods": CgroupValues(cpus="2-3"), **below}
    tree.apply(tree.plan(wanted))
    (child,) = tree.children("kubepods")
    assert tree.read("kubepods").cpus == tree.read(child).cpus == CPUSet("2-3")
    assert not tree.plan(wanted)


class TestMemoryBelowUsage:
    SMALL = CgroupValues(memory_max=32 * Mi, swap_max=0, pids_max=5)

    @pytest.fixture
    def tree(self, kernel):
        kernel.tree().ensure(POD, CgroupValues(memory_max=128 * Mi, swap_max=0))
        return kernel.tree()

    def test_the_limit_stays_and_the_rest_is_set(self, kernel, tree):
        kernel.use_memory(POD, 32 * Mi + 1)
        (reason,) = tree.ensure(POD, self.SMALL).skipped
        assert reason.code == "below-usage"
        assert reason.facts == {"path": POD, "usage": 32 * Mi + 1, "limit": 32 * Mi}
        read = tree.read(POD)
        assert (read.memory_max, read.swap_max, read.pids_max) == (128 * Mi, 0, 5)

    def test_a_limit_equal_to_usage_is_set(self, kernel, tree):
        kernel.use_memory(POD, 32 * Mi)
        assert tree.ensure(POD, self.SMALL).skipped == ()
        assert tree.read(POD).memory_max == 32 * Mi

    def test_a_first_limit_is_held_back_too(self, kernel, tree):
        kernel.use_memory("/kubepods", 64 * Mi)
        assert [each.code for each in tree.ensure("kubepods", self.SMALL).skipped] == [
            "below-usage"
        ]
        assert tree.read("kubepods").memory_max == -1

    def test_usage_that_grows_after_planning_stops_the_write(self, kernel, tree):
        plan = tree.plan({POD: self.SMALL})
        kernel.use_memory(POD, 64 * Mi)
        with pytest.raises(CgroupError, match=r"grown to 64Mi.*limit of 32Mi") as caught:
            tree.apply(plan)
        assert (caught.value.code, caught.value.where) == ("below-usage", (POD,))
        assert tree.read(POD).memory_max == 128 * Mi
        assert [reason.code for reason in tree.ensure(POD, self.SMALL).skipped] == ["below-usage"]

    def test_usage_that_grows_while_earlier_steps_run_stops_the_write(self, kernel, tree):
        kernel.before_change = lambda: kernel.use_memory(POD, 64 * Mi)
        with pytest.raises(CgroupError, match="grown to 64Mi"):
            tree.ensure(POD, self.SMALL)
        assert tree.read(POD).memory_max == 128 * Mi

    def test_when_asked_v2_takes_the_limit_and_v1_says_why_not(self, kernel, tree):
        kernel.use_memory(POD, 64 * Mi)
        if kernel.version == 2:
            assert tree.ensure(POD, self.SMALL, squeeze_memory=True).skipped == ()
            assert tree.read(POD).memory_max == 32 * Mi
        else:
            with pytest.raises(CgroupError, match=r"'33554432': EBUSY.*could not be reclaimed"):
                tree.ensure(POD, self.SMALL, squeeze_memory=True)


def test_a_v2_plan_prints_as_a_dry_run(boot):
    tree = boot("v2", without=["pids"]).tree()
    tree.ensure("kubepods", CgroupValues(memory_max=Mi))
    plan = tree.plan(
        {"kubepods": CgroupValues(memory_max=-1), POD: CgroupValues(cpus="1", pids_max=9)}
    )
    assert str(plan).splitlines() == [
        "create /kubepods/pod1",
        "write /cgroup.subtree_control: +cpuset",
        "write /kubepods/cgroup.subtree_control: +cpuset +memory",
        "write /kubepods/memory.max: max (was 1048576)",
        "write /kubepods/pod1/cpuset.cpus: 1",
        "skip: this host has no pids controller, so nothing of it is set",
    ]
    assert len(plan) == 5


def test_a_v1_plan_loosens_from_the_root_down_then_tightens_from_the_leaves_up(boot):
    tree, start = boot("v1").tree(), CgroupValues(cpu_quota_us=50_000, cpus="0")
    tree.apply(tree.plan({"kubepods": start, POD: start}))
    moved = attrs.evolve(start, cpu_quota_us=20_000, cpus="1")
    assert str(tree.plan({"kubepods": moved, POD: moved})).splitlines() == [
        "write /kubepods/cpuset.cpus: 0-1 (was 0)",
        "write /kubepods/pod1/cpuset.cpus: 0-1 (was 0)",
        "write /kubepods/pod1/cpuset.cpus: 1 (was 0-1)",
        "write /kubepods/pod1/cpu.cfs_quota_us: 20000 (was 50000)",
        "write /kubepods/cpuset.cpus: 1 (was 0-1)",
        "write /kubepods/cpu.cfs_quota_us: 20000 (was 50000)",
    ]


def test_a_plan_as_json(boot):
    kernel = boot({"memory": "memory", "pids": "pids"})
    tree = kernel.tree()
    tree.ensure("kubepods")
    kernel.use_memory("/kubepods", 2 * Mi)
    plan = tree.plan({"kubepods": CgroupValues(memory_max=Mi, pids_max=9), POD: CgroupValues()})
    assert json.loads(json.dumps(plan.to_dict())) == {
        "steps": [
            {"action": "create", "path": POD},
            {
                "action": "write",
                "path": "/kubepods",
                "file": "pids.max",
                "value": "9",
                "previous": "max",
            },
        ],
        "skipped": [
            {
                "code": "below-usage",
                "message": "/kubepods uses 2Mi, so its memory limit is not lowered to 1Mi",
                "facts": {"path": "/kubepods", "usage": 2 * Mi, "limit": Mi},
            }
        ],
    }


def test_an_empty_plan_is_false_and_says_so(kernel):
    plan = kernel.tree().plan({})
    assert (bool(plan), str(plan)) == (False, "nothing to do")
    assert plan.to_dict() == {"steps": [], "skipped": []}
