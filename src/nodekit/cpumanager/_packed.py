"""Taking CPUs so that they share as much hardware as possible, and leave large units whole."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import attrs

from nodekit._cpuset import bits
from nodekit.cpumanager._units import Level, Units


@attrs.define
class _Taking:
    units: Units
    free: int
    need: int

    def take(self, cpus: int) -> None:
        self.free &= ~cpus
        self.need -= cpus.bit_count()


def take_packed(
    units: Units, free: int, count: int, *, spread: bool = False, align_to_cache: bool = False
) -> int:
    """Return `count` of the `free` CPUs, of which there must be enough."""
    passes: list[Callable[[_Taking], None]] = [_whole_sockets_and_nodes]
    if align_to_cache:
        passes.append(_aligned_to_cache)
    passes += [_threads_socket_by_socket] if spread else [_whole_cores, _threads_core_by_core]

    taking = _Taking(units, free, count)
    for run in passes:
        if taking.need:
            run(taking)
    return free & ~taking.free


def _whole_sockets_and_nodes(taking: _Taking) -> None:
    _sweep(taking, taking.units.outer)
    _sweep(taking, taking.units.inner)


def _aligned_to_cache(taking: _Taking) -> None:
    """Take whole caches, then all the rest from the first cache whose lowest cores fit it."""
    units = taking.units
    caches = list(units.caches.ranked(taking.free))
    if taking.need >= units.cpus_per_cache:
        _sweep(taking, units.caches)
    free, need, threads = taking.free, taking.need, units.threads_per_core
    for cache in caches if need else ():
        cores = (core & free for core in units.cores.touching(cache) if core & free)
        cpus = sum(itertools.islice(cores, -(-need // threads)))
        if need % 2 and threads > 1 and cpus.bit_count() > need:
            cpus ^= 1 << cpus.bit_length() - 1
        if cpus.bit_count() == need:
            taking.take(cpus)
            return


def _whole_cores(taking: _Taking) -> None:
    _sweep(taking, taking.units.cores)


def _threads_core_by_core(taking: _Taking) -> None:
    _single_threads(taking, taking.units.cores)


def _threads_socket_by_socket(taking: _Taking) -> None:
    """In order of id, which is one thread a core where siblings are numbered far apart."""
    _single_threads(taking, taking.units.sockets)


def _sweep(taking: _Taking, level: Level) -> None:
    """Take each unit that is whole and no larger than the need.

    Whole means that all of its CPUs are free. The kubelet only counts the free ones, and so
    hands out busy CPUs where units differ in size.
    """
    smallest = level.whole_size or 1
    for unit in level.ranked(taking.free) if taking.need >= smallest else ():
        size = unit.bit_count()
        if size <= taking.need and unit & taking.free == unit and level.whole_size in (None, size):
            taking.take(unit)
            if taking.need < smallest:
                return


def _single_threads(taking: _Taking, level: Level) -> None:
    free = taking.free
    threads = (1 << cpu for unit in level.ranked(free) for cpu in bits(unit & free))
    taking.take(sum(itertools.islice(threads, taking.need)))
