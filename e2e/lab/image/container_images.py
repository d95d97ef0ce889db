"""Writes localhost/pause:lab and localhost/busybox:lab as one importable archive.

Usage: container_images.py STATIC_BUSYBOX OUTPUT_TAR
"""

import hashlib
import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

COMMANDS = {"pause": ["/bin/sleep", "inf"], "busybox": ["/bin/sh"]}


def add(tar, name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    tar.addfile(info, io.BytesIO(data))


def layer_of(busybox):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, mode in ("bin", 0o755), ("etc", 0o755), ("tmp", 0o1777):
            add(tar, name, type=tarfile.DIRTYPE, mode=mode)
        add(tar, "etc/passwd", b"root:x:0:0::/:/bin/sh\n")
        add(tar, "bin/busybox", Path(busybox).read_bytes(), mode=0o755)
        for applet in subprocess.check_output([busybox, "--list"], text=True).split():
            if applet != "busybox":
                add(tar, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
    return buffer.getvalue()


def main(busybox, output):
    layer = layer_of(busybox)
    rootfs = {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]}
    manifest = []
    with tarfile.open(output, "w") as tar:
        add(tar, "base/layer.tar", layer)
        for name, command in COMMANDS.items():
            config = {"Cmd": command, "Env": ["PATH=/bin"]}
            image = {"architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs}
            add(tar, f"{name}.json", json.dumps(image).encode())
            tags = [f"localhost/{name}:lab"]
            manifest.append(
                {"Config": f"{name}.json", "RepoTags": tags, "Layers": ["base/layer.tar"]}
            )
        add(tar, "manifest.json", json.dumps(manifest).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
