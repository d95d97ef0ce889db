"""Running the agent's tasks, and remembering what each one last saw."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial

from nodekit import Clock, Loop, ParseError

LATE_SECONDS = 90  # Beyond a call's deadline, and the wait for the calls ahead of it.
STUCK_SECONDS = 300

Check = Callable[[], Iterable[object]]
"""Makes one pass, and returns the problems that it saw."""

log = logging.getLogger("agent")


def describe(error: Exception) -> str:
    """A syntax error quotes its line, which can hold a secret, and anyone may read /healthz."""
    if isinstance(error, ParseError) and error.code in ("syntax", "not-a-config") and error.where:
        return ": ".join((*error.where, error.code))
    return str(error)


class Tasks:
    """Each task is a name, with its check and the seconds between passes."""

    def __init__(self, tasks: Mapping[str, tuple[Check, int]], *, clock: Clock) -> None:
        self.intervals = {name: seconds for name, (_, seconds) in tasks.items()}
        self._checks = {name: check for name, (check, _) in tasks.items()}
        self._clock, self._ended_at = clock, dict.fromkeys(tasks, clock.monotonic())
        self._problems = {name: ["not checked yet"] for name in tasks}
        self._found: dict[str, list[str]] = {}

    def start(self) -> ExitStack:
        """Give each task a thread, so that one that hangs holds up no other. `close` ends them."""
        running = ExitStack()
        for name, seconds in self.intervals.items():
            running.enter_context(Loop(partial(self.run, name), interval=seconds).start(log.info))
        return running

    def run(self, name: str) -> list[str]:
        """Make one pass of a task, and return a line for the log if its problems have changed."""
        try:
            problems = self._found[name] = list(map(str, self._checks[name]()))
        except Exception as error:  # A pass that could not look has not seen anything mended.
            problems = [f"{type(error).__name__}: {describe(error)}", *self._found.get(name, ())]
        before, self._problems[name] = self._problems[name], problems
        self._ended_at[name] = self._clock.monotonic()
        return [] if problems == before else [f"{name}: {problems or 'ok'}"]

    def checks(self) -> dict[str, list[str]]:
        """Each task's problems, of which an old answer is one, and `alive` for them all."""
        now, checks = self._clock.monotonic(), {"alive": [], **self._problems}
        for name, seconds in self.intervals.items():
            age = now - self._ended_at[name]
            if age > seconds + LATE_SECONDS:
                checks[name] = [f"no pass has ended for {age:.0f}s", *checks[name]]
            if age > seconds + STUCK_SECONDS:
                checks["alive"].append(f"the task {name} is stuck")
        return checks
