"""Unpacking the recorded file trees of real machines."""

import tarfile


def unpack(archive, directory):
    with tarfile.open(archive) as tar:
        # Python gained extraction filters in 3.10.12 and 3.11.4.
        tar.extraction_filter = getattr(tarfile, "tar_filter", None)
        tar.extractall(directory)
    return directory
