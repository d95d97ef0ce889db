"""What every piece does alike."""

import functools
from importlib import metadata

import pytest

import nodekit
from nodekit import (
    HostError,
    Loop,
    ParseError,
    Reason,
    Rejection,
    ValidationError,
    events,
    probes,
    qos,
)

HOSTILE, ESCAPED = "web\x1b[2J\n\u202e", r"web\x1b[2J\n\u202e"


def test_the_version_is_the_installed_one(cli):
    assert nodekit.__version__ == metadata.version("nodekit")
    outcome = cli("--version")
    assert (outcome.status, outcome.out) == (0, f"nodekit {metadata.version('nodekit')}\n")


def test_a_copy_that_was_never_installed_has_a_version(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", absent)
    assert nodekit.__version__ == "0+unknown"


def test_a_reason_prints_its_facts_as_text_and_keeps_them_as_given():
    reason = Reason("code", "{one} and {many}", one=HOSTILE, many=[HOSTILE, "é"])
    assert str(reason) == f"{ESCAPED} and {ESCAPED}, é"
    assert repr(reason).isprintable()
    assert reason.to_dict()["facts"] == {"one": HOSTILE, "many": [HOSTILE, "é"]}


def test_a_rejection_prints_as_text():
    reason = Reason("code", "no {resource}", resource=HOSTILE)
    rejection = Rejection(status_reason=f"OutOf{HOSTILE}", message=HOSTILE, reason=reason)
    assert str(rejection) == f"OutOf{ESCAPED}: no {ESCAPED}"
    assert rejection.to_dict()["message"] == HOSTILE


def test_an_error_prints_as_text_with_a_line_for_each_problem():
    assert str(HostError("is absent", where=[HOSTILE])) == f"{ESCAPED}: is absent"
    error = ValidationError([ParseError(HOSTILE), ParseError("bad")]).within(HOSTILE)
    assert str(error) == f"2 problems:\n  {ESCAPED}: {ESCAPED}\n  {ESCAPED}: bad"


@pytest.mark.parametrize(
    ("make", "piece", "own"),
    [
        (functools.partial(events.Correlator, component="a"), events, {"burst": 1}),
        (functools.partial(events.Recorder, component="a"), events, {"burst": 1}),
        (probes.Prober, probes, {"max_threads": 1}),
        (probes.Monitor, probes, {"max_threads": 1}),
    ],
)
def test_settings_are_optional_readable_and_of_the_right_piece(make, piece, own):
    assert make().settings == make(settings=None).settings == piece.Settings()
    assert make(settings=piece.Settings(**own)).settings == piece.Settings(**own)
    name = piece.__name__.removeprefix("nodekit.")
    with pytest.raises(ParseError, match=rf"^settings: expected {name}\.Settings; got"):
        make(settings=qos.Settings())


async def coroutine(item):
    pass


class AsyncCallable:
    async def __call__(self, item):
        pass


@pytest.mark.parametrize("callback", [coroutine, AsyncCallable(), "print"])
@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("on_item", lambda callback: Loop(list, interval=1).start(callback)),
        ("on_error", lambda callback: Loop(list, interval=1).start(print, on_error=callback)),
        ("sink", lambda callback: events.Recorder(component="a").start(callback)),
        ("prober", lambda callback: probes.Monitor(prober=callback)),
    ],
)
def test_a_callback_that_would_never_run_is_refused(name, use, callback):
    with pytest.raises(ParseError, match=f"^{name}: expected a plain function"):
        use(callback)
