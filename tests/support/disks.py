"""A disk of a test's own, whose power can be cut."""

import fcntl
import os
import struct
import subprocess
from pathlib import Path

import pytest

from tests.support.server import wait_until

_SHUT_DOWN = 0x8004587D  # EXT4_IOC_SHUTDOWN
# What still reaches the disk as it goes down. File contents in the page cache never do.
JOURNAL, NOTHING = 1, 2


class Disk:
    """An ext4 image at ``folder``. It takes the right to mount, and skips the test without."""

    def __init__(self, folder, size="2G"):
        self.folder, self._image, self._size = Path(folder), Path(f"{folder}.img"), size

    def __enter__(self):
        self.folder.mkdir()
        try:
            subprocess.run(["mkfs.ext4", "-q", self._image, self._size], check=True, capture_output=True)
            self._mount()
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("a power cut needs mkfs.ext4 and the right to mount a disk image")
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.folder], check=True)
        self._image.unlink()

    def _mount(self):
        subprocess.run(["mount", "-o", "loop", self._image, self.folder], check=True, capture_output=True)

    def cut_power(self, survives):
        """Afterwards the folder holds what had reached the disk. It waits for those who use it to end."""
        assert self.folder.is_mount()  # or this would stop the machine's own disk
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, _SHUT_DOWN, struct.pack("I", survives))
        finally:
            os.close(descriptor)
        wait_until(lambda: subprocess.run(["umount", self.folder], capture_output=True).returncode == 0)
        self._mount()
