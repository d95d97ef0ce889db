"""A container runtime in memory."""

from __future__ import annotations

import hashlib
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import attrs

from nodekit._duration import Duration, DurationLike
from nodekit._errors import expected, quote
from nodekit._pod import ContainerKind, Pod
from nodekit._quantity import QuantityLike
from nodekit._stats import FilesystemStats
from nodekit._support.doorbell import Doorbell
from nodekit.runtime._cri.values import ExecResult, Image, ImageFsInfo, RuntimeFilesystem
from nodekit.runtime._errors import NotFoundError, RuntimeCallError
from nodekit.runtime._values import (
    InspectedContainer,
    InspectedPod,
    InspectedSandbox,
    ListedPod,
    State,
)
from nodekit.testing import _holdings, _pods
from nodekit.testing._clock import FakeClock
from nodekit.testing._faults import Call, Faults, Rule
from nodekit.testing._summaries import size

if TYPE_CHECKING:
    from typing_extensions import Self

    from nodekit._support.loop import Wakeup

_CALLS = (
    *("list_pods", "inspect_pod", "inventory", "container_status", "list_images", "image_fs_info"),
    *("exec", "stop_container", "remove_container", "stop_sandbox", "remove_sandbox"),
    "remove_image",
)


class FakeRuntime:
    """A runtime for `pleg`, `gc` and `probes` whose containers, delays and failures a test sets.

    The methods that it shares with `CRIClient` answer as that does; `check_runtime` holds both
    to the same contract. Wherever a pod is wanted, a name stands for `pod(name)`.
    Any thread may use it. As a context manager, it calls `recover` at the end.

    >>> runtime = FakeRuntime()
    >>> app = runtime.start_container("web")
    >>> runtime.exit_container(app, exit_code=137, reason="OOMKilled")
    >>> runtime.container_status(app).reason
    'OOMKilled'

    Args:
        clock: What dates its containers, and what its delays move on. By default, a new one.
        disk_bytes: The capacity of its image file system.
        timeout: The real time after which a hang raises, so that a faulty test still ends.
    """

    def __init__(
        self,
        *,
        clock: FakeClock | None = None,
        disk_bytes: QuantityLike = "100Gi",
        timeout: DurationLike = "1m",
    ) -> None:
        self.clock = clock or FakeClock()
        self.images: list[Image] = []
        self.disk_bytes = size(disk_bytes, "disk_bytes")
        self.used_disk_bytes = 0
        """`add_image` and `remove_image` move it. Set it to stand for any other use."""
        self._faults = Faults(self.clock, Duration(timeout).seconds)
        self._held: list[_holdings.Holding] = []
        self._commands: dict[tuple[str | None, tuple[str, ...]], tuple[ExecResult, float]] = {}
        self._serials = itertools.count()
        self._doorbell: Doorbell | None = None
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.recover()

    # What a test makes happen. None of it counts as a call, or meets a fault.

    def start_pod(self, pod: object) -> dict[str, str]:
        """Start all of a pod's containers, and return their ids by name. Init containers finish."""
        known, ids = _as_pod(pod), {}
        with self._lock:
            for each in known.all_containers:
                ids[each.name] = self.start_container(known, each.name)
                if each.kind is ContainerKind.INIT:
                    self.exit_container(ids[each.name])
        return ids

    def start_container(self, pod: object, name: str | None = None) -> str:
        """Start or restart a container, by default the first, and return the id of this run.

        The pod gets a ready sandbox, with the IP 127.0.0.1, and the image is added, if need be.
        """
        known = _as_pod(pod)
        spec = known.containers[0] if name is None else known.container(name)
        with self._lock:
            held, now = self._with_ready_sandbox(known), self.clock.wall_time()
            runs = [run for run in held.containers if run.name == spec.name]
            if any(run.state is State.RUNNING for run in runs):
                raise expected(f"a container of {known.full_name} that is not running", spec.name)
            tag = spec.image or f"{spec.name}:latest"
            run = InspectedContainer(
                id=self._new_id(),
                name=spec.name,
                state=State.RUNNING,
                runtime="fake",
                sandbox_id=held.sandboxes[0].id,
                restart_count=runs[0].restart_count + 1 if runs else 0,
                created_at=now,
                started_at=now,
                image=tag,
                image_ref=(self._image(tag) or self.add_image(tag)).id,
            )
            self._put(attrs.evolve(held, containers=(run, *held.containers)))
        return run.id

    def exit_container(
        self, container_id: str, *, exit_code: int = 0, reason: str | None = None, message: str = ""
    ) -> None:
        """End a running container. The reason is by default `Completed` or `Error`."""
        with self._lock:
            pod, run = self._container(container_id)
            if run.state is not State.RUNNING:
                raise expected("the id of a running container", container_id)
            now = self.clock.wall_time()
            self._put(_holdings.with_exits(pod, run.__eq__, exit_code, now, reason, message))

    def set_ips(self, pod: object, *ips: str) -> None:
        """Give other IPs to a pod that it holds. `pod` may also be a UID."""
        with self._lock:
            if (held := next(filter(None, map(self._pod, _subjects(pod))), None)) is None:
                raise NotFoundError(f"there is no pod {quote(pod)}", code="not-found")
            newest = tuple(attrs.evolve(each, ips=ips) for each in held.sandboxes[:1])
            changed = attrs.evolve(held, ips=ips, sandboxes=newest + held.sandboxes[1:])
            self._held = [h._replace(pod=changed) if h.pod is held else h for h in self._held]

    def add_image(
        self, tag: str, *, size_bytes: QuantityLike = "100Mi", pinned: bool = False
    ) -> Image:
        """Add an image, as a pull would."""
        with self._lock:
            if self._image(tag):
                raise expected("an image that is not there yet", tag)
            digest = hashlib.sha256(tag.encode(errors="replace")).hexdigest()
            used = size(size_bytes, "size_bytes")
            image = Image(id=f"sha256:{digest}", tags=(tag,), size_bytes=used, pinned=pinned)
            self.images.append(image)
            self.used_disk_bytes += used
        return image

    def set_command(
        self,
        command: Sequence[str],
        *,
        exit_code: int = 0,
        stdout: bytes = b"",
        stderr: bytes = b"",
        duration: DurationLike = 0,
        container_id: str | None = None,
    ) -> None:
        """Say how `exec` answers a command, in one container or in all. Nothing is ever run."""
        result = ExecResult(exit_code=exit_code, stdout=stdout, stderr=stderr)
        self._commands[container_id, _words(command)] = result, _seconds(duration)

    def set_pods(self, *pods: InspectedPod | ListedPod) -> None:
        """Replace all that it holds, unchecked and waking no loop: for states that are odd."""
        with self._lock:
            self._held = list(map(_holdings.hold, pods))

    @property
    def pods(self) -> tuple[InspectedPod, ...]:
        """All that it holds, in full."""
        return tuple(each.pod for each in self._held)

    # Faults. Each covers the calls of one method or of all, `on` one subject or on any.

    @property
    def calls(self) -> list[Call]:
        """Every call so far, failed ones too. It may be cleared."""
        return self._faults.calls

    def fail(
        self,
        call: str | None = None,
        *,
        on: object = None,
        error: BaseException | None = None,
        times: int | None = None,
    ) -> None:
        """Make calls raise, until `recover`.

        Args:
            call: The method, such as `inspect_pod`. By default, all.
            on: A pod or its UID, for `inspect_pod`; or a container's, sandbox's or image's id.
            error: By default, a `RuntimeCallError` with the code `unavailable`.
            times: Fail only this often.
        """
        if times is not None and (not isinstance(times, int) or times < 1):
            raise expected("a count of 1 or more", times).within("times")
        rule = self._rule(call, on)
        rule.error = lambda: error or RuntimeCallError("the runtime is down", code="unavailable")
        rule.times = times or rule.times
        self._faults.add(rule)

    def hang(self, call: str | None = None, *, on: object = None) -> None:
        """Make calls block their threads until `recover`, and then answer."""
        self._faults.add(attrs.evolve(self._rule(call, on), hangs=True))

    def delay(self, call: str | None = None, *, by: DurationLike, on: object = None) -> None:
        """Make calls take this long on the fake clock, until `recover`."""
        self._faults.add(attrs.evolve(self._rule(call, on), seconds=_seconds(by)))

    def before(
        self, call: str | None = None, *, run: Callable[[Call], object], on: object = None
    ) -> None:
        """Run a function ahead of each such call, to stage a race."""
        self._faults.add(attrs.evolve(self._rule(call, on), hook=run))

    def wait_until_hung(self, count: int = 1) -> list[Call]:
        """Wait until other threads are stuck in this many calls, and return those."""
        return self._faults.wait_until_hung(count)

    def recover(self) -> None:
        """End every failure, hang and delay."""
        self._faults.recover()

    # The calls of a runtime.

    def list_pods(self) -> list[ListedPod]:
        """Return every pod, with its dead containers and sandboxes too."""
        self._faults.meet(Call("list_pods"))
        return [each.listed for each in self._held]

    def inspect_pod(self, pod: ListedPod) -> InspectedPod:
        """Return a pod as it is now, which is empty if it has gone."""
        if not isinstance(pod, ListedPod):
            raise expected("a ListedPod, as list_pods() gives", pod)
        self._faults.meet(Call("inspect_pod", pod.uid))
        gone = InspectedPod(uid=pod.uid, namespace=pod.namespace, name=pod.name)
        return self._pod(pod.uid) or gone

    def inventory(self) -> list[InspectedPod]:
        """Return every pod, without what only a status tells, such as exit codes and IPs."""
        self._faults.meet(Call("inventory"))
        return list(map(_holdings.as_in_inventory, self.pods))

    def container_status(self, container_id: str) -> InspectedContainer:
        """Return one container. Only `inspect_pod` fills in `sandbox_id`."""
        id = self._meet("container_status", container_id)
        return attrs.evolve(self._container(id)[1], sandbox_id="")

    def list_images(self) -> list[Image]:
        """Return every image."""
        self._faults.meet(Call("list_images"))
        return list(self.images)

    def image_fs_info(self) -> ImageFsInfo:
        """Return the one file system, from `disk_bytes` and `used_disk_bytes`."""
        self._faults.meet(Call("image_fs_info"))
        total, used = self.disk_bytes, self.used_disk_bytes
        stats = FilesystemStats(
            capacity_bytes=total, used_bytes=used, available_bytes=max(total - used, 0)
        )
        return ImageFsInfo(images=(RuntimeFilesystem(mountpoint="/var/lib/fake", stats=stats),))

    def exec(
        self, container_id: str, command: Sequence[str], *, timeout: DurationLike | None = None
    ) -> ExecResult:
        """Answer as `set_command` said. The time that it takes passes on the fake clock."""
        words, limit = _words(command), _seconds("2m" if timeout is None else timeout)
        id = self._meet("exec", container_id)
        if self._container(id)[1].state is not State.RUNNING:
            raise RuntimeCallError("the container is not running", code="refused")
        answer = self._commands.get((id, words)) or self._commands.get((None, words))
        if answer is None:
            message = f"there is no command {quote(list(words))}; set_command() adds one"
            raise RuntimeCallError(message, code="refused")
        result, seconds = answer
        self.clock.sleep(min(seconds, limit))
        if seconds > limit:
            raise RuntimeCallError(f"no answer within {Duration(limit)}", code="timeout")
        return result

    def stop_container(self, container_id: str, *, grace_period: DurationLike = "30s") -> None:
        """End a container at once: with code 143, or 137 if there is no grace period."""
        code = _holdings.TERMINATED if _seconds(grace_period) else _holdings.KILLED
        id = self._meet("stop_container", container_id)
        with self._lock:
            pod, run = self._container(id)
            self._put(_holdings.with_exits(pod, run.__eq__, code, self.clock.wall_time()))

    def remove_container(self, container_id: str) -> None:
        """Remove a container, even one that runs."""
        id = self._meet("remove_container", container_id)
        with self._lock:
            for pod in self.pods:
                if any(run.id == id for run in pod.containers):
                    self._put(_holdings.without_container(pod, id))

    def stop_sandbox(self, sandbox_id: str) -> None:
        """Kill a sandbox's containers, and release its IPs."""
        id = self._meet("stop_sandbox", sandbox_id)
        with self._lock:
            if (pod := self._owner(id)) is None:
                raise NotFoundError(f"there is no sandbox {quote(id)}", code="not-found")
            self._put(_holdings.with_stopped_sandbox(pod, id, self.clock.wall_time()))

    def remove_sandbox(self, sandbox_id: str) -> None:
        """Remove a sandbox and its containers."""
        id = self._meet("remove_sandbox", sandbox_id)
        with self._lock:
            if pod := self._owner(id):
                self._put(_holdings.without_sandbox(pod, id))

    def remove_image(self, reference: str) -> None:
        """Remove an image, by id or tag, even one that is in use."""
        self._faults.meet(Call("remove_image", reference))
        with self._lock:
            if image := self._image(reference):
                self.images.remove(image)
                self.used_disk_bytes = max(self.used_disk_bytes - image.size_bytes, 0)

    def wakeups(self) -> list[Wakeup]:
        """Return what wakes a loop when a container changes. It serves the loop that asked last."""
        self._doorbell = Doorbell()
        return [self._doorbell]

    def _meet(self, name: str, id: str) -> str:
        bare = _bare(id)
        self._faults.meet(Call(name, bare))
        return bare

    def _rule(self, call: str | None, on: object) -> Rule:
        if call is not None and call not in _CALLS:
            raise expected(f"one of {', '.join(_CALLS)}", call)
        return Rule(name=call, subjects=() if on is None else _subjects(on))

    def _pod(self, uid: str) -> InspectedPod | None:
        return next((each.pod for each in self._held if each.pod.uid == uid), None)

    def _owner(self, id: str) -> InspectedPod | None:
        return next((pod for pod in self.pods for each in pod.sandboxes if each.id == id), None)

    def _container(self, id: str) -> tuple[InspectedPod, InspectedContainer]:
        for pod in self.pods:
            for run in pod.containers:
                if run.id == id:
                    return pod, run
        raise NotFoundError(f"there is no container {quote(id)}", code="not-found")

    def _image(self, reference: str) -> Image | None:
        return next((i for i in self.images if reference in (i.id, *i.tags, *i.digests)), None)

    def _new_id(self) -> str:
        return hashlib.sha256(b"%d" % next(self._serials)).hexdigest()

    def _with_ready_sandbox(self, pod: Pod) -> InspectedPod:
        held = self._pod(pod.uid) or InspectedPod(
            uid=pod.uid, namespace=pod.namespace, name=pod.name
        )
        if held.sandboxes and held.sandboxes[0].ready:
            return held
        sandbox = InspectedSandbox(
            id=self._new_id(),
            ready=True,
            attempt=held.sandboxes[0].attempt + 1 if held.sandboxes else 0,
            created_at=self.clock.wall_time(),
            ips=("127.0.0.1",),  # So that a network probe reaches the test's server, and no other.
        )
        return attrs.evolve(held, ips=sandbox.ips, sandboxes=(sandbox, *held.sandboxes))

    def _put(self, pod: InspectedPod) -> None:
        """Readers take no lock, so the list is replaced and never changed."""
        held = list(self._held)
        at = next((n for n, each in enumerate(held) if each.pod.uid == pod.uid), len(held))
        held[at : at + 1] = [_holdings.hold(pod)] if pod.containers or pod.sandboxes else []
        self._held = held
        if self._doorbell:
            self._doorbell.ring()


def _as_pod(pod: object) -> Pod:
    return Pod.from_object(_pods.pod(pod) if isinstance(pod, str) else pod)


def _subjects(on: object) -> tuple[str, ...]:
    """Text may be an id, a UID or a pod's name, and what it names may not be there yet."""
    if isinstance(on, str):
        return _bare(on), _pods.uid_for(on)
    return (on.uid if isinstance(on, ListedPod | InspectedPod) else Pod.from_object(on).uid,)


def _bare(id: str) -> str:
    if not isinstance(id, str) or not (bare := id.rpartition("://")[2]):
        raise expected("the id of a container or sandbox", id)
    return bare


def _words(command: Iterable[str]) -> tuple[str, ...]:
    if isinstance(command, str) or not (words := tuple(command)):
        raise expected("a program and its arguments, such as ['ls', '/']", command)
    return words


def _seconds(length: DurationLike) -> float:
    if Duration(length) < 0:
        raise expected("a duration of 0 or more", length)
    return Duration(length).seconds
