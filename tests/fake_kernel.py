"""A cgroup file system in a temporary directory, which answers changes as Linux 6.1 does.

The files are real, so reading needs no help. While a `FakeKernel` is entered, each `mkdir`,
`rmdir` and write below its mounts goes to it instead, and it accepts, rounds or refuses.
"""

import errno
import itertools
import os
from fractions import Fraction
from pathlib import Path

import pytest
from cgroupspy.controllers import Controller

from nodekit import CPUSet, Host
from nodekit.cgroups import CgroupTree

PAGE, HUGE_PAGE = 4096, 2 << 20
ONLINE = "0-7"
NO_LIMIT = "9223372036854771712"
NO_STALL = "".join(
    f"{kind} avg10=0.00 avg60=0.00 avg300=0.00 total=0\n" for kind in ("some", "full")
)
QUOTA, PERIOD = "cpu.cfs_quota_us", "cpu.cfs_period_us"
MEMORY, MEMORY_AND_SWAP = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"

# What a new cgroup has, by controller. The empty name is for what every cgroup has.
V1_FILES = {
    "": {"cgroup.procs": ""},
    "cpu": {"cpu.shares": 1024, QUOTA: -1, PERIOD: 100000, "cpu.stat": "nr_periods 0"},
    "cpuacct": {"cpuacct.usage": 0},
    "cpuset": {"cpuset.cpus": "", "cpuset.mems": ""},
    "memory": {
        MEMORY: NO_LIMIT,
        MEMORY_AND_SWAP: NO_LIMIT,
        "memory.usage_in_bytes": 0,
        "memory.stat": "total_rss 0\ntotal_swap 0\ntotal_inactive_file 0",
        "memory.oom_control": "oom_kill 0",
    },
    "pids": {"pids.max": "max", "pids.current": 0},
    "hugetlb": {f"hugetlb.2MB.{kind}limit_in_bytes": NO_LIMIT for kind in ("", "rsvd.")},
}
V2_FILES = {
    "": {
        "cgroup.procs": "",
        "cgroup.subtree_control": "",
        "cpu.stat": "usage_usec 0",
        **{f"{resource}.pressure": NO_STALL.strip() for resource in ("cpu", "memory", "io")},
    },
    "cpu": {"cpu.weight": 100, "cpu.max": "max 100000"},
    "cpuset": {"cpuset.cpus": ""},
    "memory": {
        **{f"memory.{name}": "max" for name in ("max", "high", "swap.max")},
        **{f"memory.{name}": 0 for name in ("min", "low", "oom.group", "current", "swap.current")},
        "memory.stat": "anon 0\nfile 0\ninactive_file 0",
        "memory.events": "oom_kill 0",
    },
    "pids": V1_FILES["pids"],
    "hugetlb": {"hugetlb.2MB.max": "max", "hugetlb.2MB.rsvd.max": "max"},
}

# Each mount's directory, and its controllers. `v2` marks the unified hierarchy.
_V1 = {"cpu,cpuacct": "cpu cpuacct"} | {c: c for c in ("cpuset", "memory", "pids", "hugetlb")}
LAYOUTS = {
    "v1": _V1,
    "hybrid": _V1 | {"systemd": "", "unified": "v2"},
    "v2": {"": "v2 cpu cpuset memory pids hugetlb"},
}


def refuse(number):
    raise OSError(number, os.strerror(number))


def files_under(directory):
    """Every name below a directory, with the text of each file, to compare before and after."""
    return {path: path.is_file() and path.read_text() for path in Path(directory).rglob("*")}


class FakeKernel:
    """`layout` is a key of `LAYOUTS`, or a map like them. `without` has controllers and files."""

    def __init__(self, root, layout, *, without=()):
        self.host = Host(root)
        self.log = []
        """Each change that was asked for, refused ones too: (verb, path, text)."""
        self.before_change = lambda: None
        """Called ahead of each change. It may `refuse`."""
        self._without = set(without)
        self._mounts = {
            self.host.cgroup.absolute() / name: set(controllers.split()) - self._without
            for name, controllers in (
                LAYOUTS[layout] if isinstance(layout, str) else layout
            ).items()
        }
        self.version = 2 if self.host.cgroup.absolute() in self._mounts else 1
        self._patches, self._open_files = pytest.MonkeyPatch(), {}
        scratch = self.host.root.absolute() / "scratch"
        scratch.mkdir(parents=True)
        self._scratch = (scratch / str(number) for number in itertools.count())
        for mount, controllers in self._mounts.items():
            mount.mkdir(parents=True)
            files = self._files(mount, controllers)
            if "cpuset.cpus" in files:
                files |= {"cpuset.cpus": ONLINE, "cpuset.mems": 0}
            for name, text in files.items():
                if not self._only_below_the_root(name):
                    self._store(mount / name, text)

    def __enter__(self):
        real_open, real_write, real_close = os.open, os.write, os.close

        def open_(path, flags, *args, **kwargs):
            if not (flags & (os.O_WRONLY | os.O_RDWR) and self._mount_of(path)):
                return real_open(path, flags, *args, **kwargs)
            descriptor = real_open(path, flags & ~(os.O_TRUNC | os.O_CREAT))
            self._open_files[descriptor] = path
            return descriptor

        def write(descriptor, data):
            if descriptor not in self._open_files:
                return real_write(descriptor, data)
            self._change("write", self._open_files[descriptor], data.decode())
            return len(data)

        def close(descriptor):
            self._open_files.pop(descriptor, None)
            real_close(descriptor)

        def set_property(controller, name, value):
            self._change("write", controller.filepath(name), str(value))

        for name, fake in {"open": open_, "write": write, "close": close}.items():
            self._patches.setattr(os, name, fake)
        for verb in ("mkdir", "rmdir"):
            self._patches.setattr(os, verb, self._diverted(verb, getattr(os, verb)))
        self._patches.setattr(Controller, "set_property", set_property)
        return self

    def __exit__(self, *_):
        self._patches.undo()

    def tree(self, root="kubepods", driver="cgroupfs"):
        return CgroupTree(self.host, root=root, driver=driver)

    def directories(self, path):
        """A cgroup's directory in each hierarchy that has it."""
        return [each for mount in self._mounts if (each := mount / path.lstrip("/")).is_dir()]

    def file(self, path, name):
        return next(each / name for each in self.directories(path) if (each / name).exists())

    def read(self, path, name):
        return self.file(path, name).read_text().strip()

    def set(self, path, name, text):
        """Change a file from the kernel's side: nothing is checked or logged."""
        self._store(self.file(path, name), text)

    def use_memory(self, path, size):
        self.set(path, "memory.current" if self.version == 2 else "memory.usage_in_bytes", size)

    def vanish(self, path):
        for directory in self.directories(path):
            directory.rename(next(self._scratch))

    def _diverted(self, verb, real):
        def call(path, *args, **kwargs):
            if self._mount_of(path):
                return self._change(verb, path)
            return real(path, *args, **kwargs)

        return call

    def _mount_of(self, path):
        path = os.path.abspath(os.fsdecode(path))
        return next((mount for mount in self._mounts if path.startswith(f"{mount}/")), None)

    def _change(self, verb, path, text=""):
        self.log.append((verb, os.fsdecode(path), text.strip()))
        self.before_change()
        path = Path(os.path.abspath(os.fsdecode(path)))
        if verb == "write":
            self._store(path, self._accept(path, text.strip()))
        elif verb == "mkdir":
            self._mkdir(path)
        else:
            self._rmdir(path)

    def _store(self, file, text):
        """Readers see the old text or the new, never a part."""
        (staged := next(self._scratch)).write_text(f"{text}\n")
        staged.replace(file)

    def _only_below_the_root(self, name):
        if self.version == 1:
            return name.startswith("pids.")
        return name not in (*V2_FILES[""], "cgroup.controllers", "memory.stat")

    def _files(self, mount, controllers):
        on_v2 = "v2" in self._mounts[mount]
        table = V2_FILES if on_v2 else V1_FILES
        files = {"cgroup.controllers": " ".join(sorted(set(controllers) - {"v2"}))} if on_v2 else {}
        for controller in ("", *controllers):
            files |= table.get(controller, {})
        return {name: text for name, text in files.items() if name not in self._without}

    def _mkdir(self, directory):
        if os.path.lexists(directory):
            refuse(errno.EEXIST)
        if not directory.parent.is_dir():
            refuse(errno.ENOENT)
        controllers = self._mounts[mount := self._mount_of(directory)]
        if "v2" in controllers:
            controllers = _words(directory.parent / "cgroup.subtree_control")
        (staged := next(self._scratch)).mkdir()
        for name, text in self._files(mount, controllers).items():
            (staged / name).write_text(f"{text}\n")
        staged.rename(directory)

    def _rmdir(self, directory):
        if _words(directory / "cgroup.procs") or _children(directory):
            refuse(errno.EBUSY)
        directory.rename(next(self._scratch))

    def _accept(self, file, text):
        """Return what a file reads as after this write, or raise."""
        name, directory, mount = file.name, file.parent, self._mount_of(file)
        if name == "cgroup.subtree_control":
            return self._hand_down(directory, text)
        if name == "cgroup.procs":
            return self._move(directory, text)
        if name.startswith("cpuset."):
            return _accept_cpuset(file, CPUSet(text), nested=self.version == 1)
        if name in (QUOTA, PERIOD):
            if (name, text) != (QUOTA, "-1") and int(text) < 1000:
                refuse(errno.EINVAL)
            _check_quotas(mount, {file: text}, None)
        if name.startswith(("memory.", "hugetlb.")) and name != "memory.oom.group":
            return _accept_size(file, text)
        return text

    def _hand_down(self, directory, text):
        enabled = set(_words(directory / "cgroup.subtree_control"))
        for word in text.split():
            if word[1:] not in _words(directory / "cgroup.controllers"):
                refuse(errno.ENOENT)
            (enabled.add if word[0] == "+" else enabled.discard)(word[1:])
        if directory not in self._mounts and _words(directory / "cgroup.procs"):
            refuse(errno.EBUSY)
        for child in _children(directory):
            for name, initial in self._files(self._mount_of(child), enabled).items():
                if name == "cgroup.controllers" or not (child / name).exists():
                    self._store(child / name, initial)
        return " ".join(sorted(enabled))

    def _move(self, directory, pid):
        cpusets = [directory / name for name in ("cpuset.cpus", "cpuset.mems")]
        if self.version == 1 and cpusets[0].exists() and not all(map(_words, cpusets)):
            refuse(errno.ENOSPC)
        if self.version == 2 and _words(directory / "cgroup.subtree_control"):
            refuse(errno.EBUSY)
        for file in list(self._mount_of(directory).rglob("cgroup.procs")):
            if pid in (pids := _words(file)):
                self._store(file, "\n".join(each for each in pids if each != pid))
        return "\n".join([*_words(directory / "cgroup.procs"), pid])


def _words(file):
    return file.read_text().split()


def _children(directory):
    return [Path(each) for each in os.scandir(directory) if each.is_dir(follow_symlinks=False)]


def _accept_cpuset(file, cpus, *, nested):
    def of(directory):
        return set(CPUSet((directory / file.name).read_text().strip()))

    if not set(cpus) <= set(CPUSet(ONLINE)):
        refuse(errno.EINVAL)
    if nested and not all(of(child) <= set(cpus) for child in _children(file.parent)):
        refuse(errno.EBUSY)
    if nested and not set(cpus) <= of(file.parent.parent):
        refuse(errno.EACCES)
    return cpus


def _check_quotas(directory, proposed, ceiling):
    files = (directory / QUOTA, directory / PERIOD)
    quota, period = (int(proposed.get(file) or file.read_text()) for file in files)
    if quota != -1:
        if ceiling is not None and Fraction(quota, period) > ceiling:
            refuse(errno.EINVAL)
        ceiling = Fraction(quota, period)
    for child in _children(directory):
        _check_quotas(child, proposed, ceiling)


def _accept_size(file, text):
    on_v1 = file.name.endswith("limit_in_bytes")
    if not (text.isdecimal() or text == ("-1" if on_v1 else "max")):
        refuse(errno.EINVAL)
    if text == "max":
        return text
    size = int(NO_LIMIT if text == "-1" else text)
    size -= size % (HUGE_PAGE if file.name.startswith("hugetlb.") else PAGE)
    if file.name in (MEMORY, MEMORY_AND_SWAP):
        limits = {each.name: int(each.read_text()) for each in file.parent.glob("memory.*_bytes")}
        limits[file.name] = size
        if limits[MEMORY] > limits.get(MEMORY_AND_SWAP, int(NO_LIMIT)):
            refuse(errno.EINVAL)
        if size < limits["memory.usage_in_bytes"]:
            refuse(errno.EBUSY)  # v2 accepts it, and kills.
    return size
