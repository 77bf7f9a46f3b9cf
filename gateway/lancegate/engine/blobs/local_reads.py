"""Reads from a file on the event loop, which must not wait for a disk."""

import errno
import os

_NO_WAIT = getattr(os, "RWF_NOWAIT", None)


def read_if_in_memory(descriptor: int, length: int, offset: int) -> bytes | None:
    """As ``os.pread``, or None if the operating system does not have these bytes at hand."""
    if _NO_WAIT is None:
        return None
    try:
        # Probing both ends of the range is cheaper than filling a buffer that must then be copied into bytes.
        for position in (offset, offset + length - 1):
            os.preadv(descriptor, [bytearray(1)], position, _NO_WAIT)
    except BlockingIOError:
        return None
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:  # memory and overlay file systems do not offer the flag
            raise
    return os.pread(descriptor, length, offset)
