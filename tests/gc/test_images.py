"""Which images go."""

import pytest

from nodekit import FilesystemStats, ParseError, gc
from tests.gc.scenes import NOW, codes, disk, held, ids, image, run

case = pytest.param
ABC = [image("a"), image("b"), image("c")]


def planner(**settings):
    return gc.ImagePlanner(settings=gc.Settings(**{"image_min_age": 0, **settings}))


def using(*names):
    return [held(*(run(f"x{name}", image_ref=name) for name in names))]


@pytest.mark.parametrize(
    ("stats", "gone", "notes"),
    [
        case(disk(840), "", "under-high-mark", id="between the marks nothing goes"),
        case(disk(841), "a b", "over-high-mark", id="use rounds up to the high mark"),
        case(disk(860), "a b", "over-high-mark", id="it stops on reaching the low mark"),
        case(disk(861), "a b c", "over-high-mark", id="one byte more takes another"),
        case(disk(999), "a b c", "over-high-mark not-enough", id="it says if that is too little"),
        case(disk(-5), "", "under-high-mark", id="more available than there is"),
        case(None, "", "no-disk-size", id="no disk"),
        case(FilesystemStats(capacity_bytes=0, available_bytes=0), "", "no-disk-size", id="size 0"),
    ],
)
def test_marks(stats, gone, notes):
    plan = planner().plan(ABC, [], now=0, disk=stats)
    assert (ids(plan.remove), [note.code for note in plan.notes]) == (gone.split(), notes.split())


def test_a_high_mark_of_100_is_off_but_reclaim_still_works():
    images = planner(image_high_percent=100)
    assert images.plan(ABC, [], now=0, disk=disk(1000)).remove == ()
    assert ids(images.plan(ABC, [], now=0, reclaim=True).remove) == ["a", "b", "c"]


def test_never_used_goes_first_and_then_least_recently_used():
    images, everything = planner(), [*ABC, image("d"), image("0")]
    images.plan(everything[:4], using("b"), now=0)
    images.observe(using("a:1"), now=1)
    images.plan(everything, using("c"), now=2)
    assert ids(images.plan(everything, [], now=3, disk=disk(999)).remove) == list("d0bac")


@pytest.mark.parametrize("state", ["created", "running", "exited", "unknown"])
@pytest.mark.parametrize(
    "reference",
    [
        {"image_ref": "sha256:ab"},
        {"image_ref": "docker-pullable://app@sha256:cd"},
        {"image_id": "ab"},
        {"image": "app:1"},
        {"mounted_images": ("sha256:ab",)},
    ],
)
def test_any_container_holds_its_image_by_any_name(state, reference):
    app = image("sha256:ab", tags=("app:1",), digests=("app@sha256:cd",))
    plan = planner().plan([app], [held(run("x", state=state, **reference))], now=0, reclaim=True)
    assert list(map(str, plan.keep)) == ["image app:1 (ab): default/web/x uses it"]


def test_pinned_listed_and_sandbox_images_stay():
    images = [image("a", pinned=True), image("b"), image("c"), image("pause")]
    plan = planner(keep_images=["b:1"]).plan(images, [], now=0, sandbox_image=ABC[2], reclaim=True)
    assert codes(plan.keep) == {"a": "pinned", "b": "pinned", "c": "sandbox-image"}


@pytest.mark.parametrize(
    ("tag", "stays"),
    [
        ("registry.k8s.io/pause:3.10", True),
        ("docker.io/rancher/mirrored-pause:3.6", True),
        ("gcr.io/pause-amd64@sha256:ab", True),
        ("example.com/pause/app:1", False),
        ("menopause:1", False),
    ],
)
def test_an_unnamed_sandbox_image_is_guessed(tag, stays):
    assert bool(planner().plan([image("a", tags=(tag,))], [], now=0, reclaim=True).keep) == stays


def test_an_image_is_young_for_two_minutes_each_time_that_it_appears():
    images = gc.ImagePlanner()

    def gone(now, listed=ABC[:1]):
        return ids(images.plan(listed, [], now=now, reclaim=True).remove)

    assert [gone(0), gone(119), gone(120)] == [[], [], ["a"]]
    assert [gone(121, []), gone(122), gone(242)] == [[], [], ["a"]]


def test_the_maximum_age_runs_from_the_last_use_or_the_first_sight():
    images = planner(image_max_age=100)
    images.plan(ABC[:2], [], now=0)
    images.plan(ABC[:2], using("b"), now=50)
    assert images.plan(ABC[:2], [], now=100).remove == ()
    assert codes(images.plan(ABC, [], now=101, disk=disk(0)).remove) == {"a": "max-age"}
    assert ids(images.plan(ABC, [], now=151).remove) == ["a", "b"]


def test_expired_images_count_toward_the_marks():
    images = planner(image_max_age=100)
    images.plan(ABC[:1], [], now=0)
    assert ids(images.plan(ABC, [], now=101, disk=disk(860)).remove) == ["a"]


@pytest.mark.parametrize(
    ("name", "stays"),
    [
        ("docker.io/library/nginx:1.25", True),
        ("docker.io/nginx:1.25", True),
        ("nginx:1.25", True),
        ("nginx", True),
        ("nginx@sha256:cd", True),
        ("nginx:1.25@sha256:cd", True),
        ("sha256:cd", True),
        ("0123456789abc", True),
        ("0123", False),
        ("nginx:1.2", False),
        ("nginx@sha256:ef", False),
        ("ginx", False),
        ("quay.io/nginx", False),
    ],
)
def test_keep_images_takes_names_as_people_write_them(name, stays):
    full = "docker.io/library/nginx"
    nginx = image("sha256:0123456789abcdef", tags=(f"{full}:1.25",), digests=(f"{full}@sha256:cd",))
    assert bool(planner(keep_images=[name]).plan([nginx], [], now=0, reclaim=True).keep) == stays


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("images", ["a"]),
        ("now", NOW),
        ("now", float("nan")),
        ("disk", {}),
        ("sandbox_image", "pause:1"),
        ("reclaim", "no"),
    ],
)
def test_bad_input(name, value):
    with pytest.raises(ParseError, match=f"{name}: expected"):
        planner().plan(**{"images": ABC, "inventory": [], "now": 0, name: value})
