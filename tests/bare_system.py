"""Makes this process a poorer system. Nothing can be undone, so call these in a child."""

import ctypes.util
import errno
import os
import re
import select
import signal
import sys

_LINUX_ONLY = {
    os: r"sched_\w+|pidfd_\w+|eventfd\w*|EFD_\w+|timerfd_\w+|memfd_create|pipe2|fdatasync|splice"
    r"|\w+xattr|O_(PATH|DIRECT|NOATIME|TMPFILE)|getres[ug]id|posix_fadvise|unshare|setns",
    select: r"epoll|EPOLL\w+|POLLRDHUP",
    signal: r"pidfd_send_signal|SIGRT\w+|SIGPWR|sigtimedwait|sigwaitinfo",
}


def without_libudev():
    """pyudev itself stays, and fails as it does where the library is not installed."""
    find = ctypes.util.find_library
    ctypes.util.find_library = lambda name: None if name == "udev" else find(name)


def without_linux_names():
    import psutil  # Its Linux build needs the names, which another system's build would not.

    del psutil.Process.cpu_affinity  # As on macOS.
    for module, pattern in _LINUX_ONLY.items():
        for name in [name for name in vars(module) if re.fullmatch(pattern, name)]:
            delattr(module, name)


def without_sys_and_proc():
    def refuse(path):
        is_path = isinstance(path, (str, bytes, os.PathLike))
        if is_path and re.match(r"/+(sys|proc)(/|$)", os.fsdecode(path)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)

    def audit(event, arguments):
        if event in ("open", "os.listdir", "os.scandir"):
            refuse(arguments[0])

    def guarded(function):
        return lambda path, *rest, **options: refuse(path) or function(path, *rest, **options)

    sys.addaudithook(audit)
    # These raise no audit event. Python 3.10's pathlib keeps references of its own.
    accessor = getattr(sys.modules.get("pathlib"), "_normal_accessor", None)
    for name in ("stat", "lstat", "readlink", "statvfs"):
        setattr(os, name, guarded(getattr(os, name)))
        if hasattr(accessor, name):
            setattr(accessor, name, getattr(os, name))
