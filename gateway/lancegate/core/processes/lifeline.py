"""Lets a shared background process live for as long as any other process of its home does."""

import fcntl
import functools
import os


def _open(home: str) -> int:
    os.makedirs(f"{home}/locks", exist_ok=True)
    return os.open(f"{home}/locks/running", os.O_RDWR | os.O_CREAT, 0o600)


@functools.cache
def hold(home: str) -> None:
    """Take a shared lock on the home's lifeline file, and hold it until this process ends."""
    fcntl.flock(_open(home), fcntl.LOCK_SH)


def wait_for_the_last(home: str) -> None:
    fcntl.flock(_open(home), fcntl.LOCK_EX)
