"""A checkpoint on disk, which is never overwritten unread."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Mapping
from pathlib import Path

import attrs

from nodekit._cpuset import CPUSet
from nodekit._errors import ParseError
from nodekit._host import Host
from nodekit._reason import Reason
from nodekit._support import kernel
from nodekit._support.atomic import write_atomically
from nodekit.cpumanager import _checkpoint_format as formats
from nodekit.cpumanager._diagnosis import CheckpointError, Diagnosis, diagnose
from nodekit.cpumanager._settings import Settings
from nodekit.cpumanager._state import State
from nodekit.cpumanager._topology import Topology


class CheckpointFile:
    """The kubelet's `cpu_manager_state`, or a file of your own in that format.

    A file has one writer: stop the kubelet before you save to or repair its checkpoint.

    Args:
        location: The file, or a host to find the kubelet's on.
        containers: As in `decode_checkpoint`, for a version 1 file.
    """

    def __init__(
        self,
        location: Host | str | os.PathLike[str],
        *,
        containers: Mapping[str, tuple[str, str]] | None = None,
    ) -> None:
        if isinstance(location, Host):
            location = location.kubelet / "cpu_manager_state"
        self.path = Path(location)
        self._containers = containers or {}
        self._understood: bytes | None = None  # The content that a save may replace.
        self._version: int | None = None

    def __repr__(self) -> str:
        return f"CheckpointFile({str(self.path)!r})"

    def load(self) -> State | None:
        """Return the saved state, or `None` if there is no file.

        Raises:
            CheckpointError: If it is corrupt. `diagnose` says what can be saved.
        """
        data = kernel.read_bytes(self.path)
        state = None if data is None else self._decode(data)
        self._understood = data
        return state

    def save(self, state: State, /) -> None:
        """Write the state in one atomic, synced step. A version 3 file stays version 3.

        Raises:
            CheckpointError: If the write fails, or if the file is not as `load` or `save` last
                left it. Either way, the file is unchanged.
        """
        if kernel.read_bytes(self.path) not in (None, self._understood):
            message = "holds something that was not loaded from it; load or repair it first"
            raise CheckpointError(message, code="changed-on-disk", where=[str(self.path)])
        self._write_state(state)

    def diagnose(self, topology: Topology, settings: Settings, *, pods: object = None) -> Diagnosis:
        """Do as `cpumanager.diagnose` does, even if the file is corrupt. Nothing is written."""
        return self._diagnose(kernel.read_bytes(self.path), topology, settings, pods)

    def repair(self, topology: Topology, settings: Settings, *, pods: object = None) -> Diagnosis:
        """Diagnose the file and, if anything is wrong, replace it with the repaired state.

        The old content is first copied to `NAME.bak`, or `NAME.bak.1` if that exists, and so on.
        """
        data = kernel.read_bytes(self.path)
        diagnosis = self._diagnose(data, topology, settings, pods)
        if data is not None and not diagnosis.healthy:
            names = (Path(f"{self.path}.bak{f'.{n}' if n else ''}") for n in itertools.count())
            _write(next(name for name in names if not os.path.lexists(name)), data)
            self._write_state(diagnosis.repaired)
        return diagnosis

    def _decode(self, data: bytes) -> State:
        try:
            record = formats.read_record(data)
            self._version = 3 if record.version == 3 else None
            return formats.to_state(record, policy=None, containers=self._containers)
        except CheckpointError as error:
            raise CheckpointError(error.message, code=error.code, where=[str(self.path)]) from None

    def _diagnose(
        self,
        data: bytes | None,
        topology: Topology,
        settings: Settings,
        pods: object,
    ) -> Diagnosis:
        state, damage = State(policy=settings.policy), []
        try:
            state = state if data is None else self._decode(data)
        except CheckpointError as error:
            if error.code == "unknown-container" and not self._containers:
                raise  # The file is fine. Calling it corrupt would cost every assignment.
            damage.append(Reason("corrupt", "{cause}", cause=error.message))
            state = self._salvage(data or b"") or state
        diagnosis = diagnose(state, topology, settings, pods=pods)
        return attrs.evolve(diagnosis, findings=(*damage, *diagnosis.findings))

    def _salvage(self, data: bytes) -> State | None:
        """Return whatever can still be read, checksum or not."""
        try:
            record = formats.possible_records(data)[0][0]
        except CheckpointError:
            return None
        entries = record.entries or {}
        if record.version == 1:
            known = {key: cpus for key, cpus in entries.items() if key in self._containers}
            entries = formats.entries_by_pod(known, self._containers)
        return State(
            policy=record.policy,
            shared=_readable({"": record.shared}).get("", ()),
            assignments={uid: _readable(containers or {}) for uid, containers in entries.items()},
            pod_assignments=record.pod_entries,
        )

    def _write_state(self, state: State) -> None:
        data = formats.encode_checkpoint(state, version=self._version)
        _write(self.path, data)
        self._understood = data


def _readable(lists: Mapping[str, str]) -> dict[str, CPUSet]:
    sets = {}
    for name, text in lists.items():
        with contextlib.suppress(ParseError):
            sets[name] = CPUSet(text)
    return sets


def _write(path: Path, data: bytes) -> None:
    try:
        write_atomically(path, data)
    except OSError as error:
        message = f"cannot be written ({error.strerror}), and is unchanged"
        raise CheckpointError(message, code="write-failed", where=[str(path)]) from error
