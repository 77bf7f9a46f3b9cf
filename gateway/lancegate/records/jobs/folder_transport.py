"""Kombu's filesystem broker, with messages that appear and are taken in one step.

Kombu's own lets a worker read a file that is still empty, which ends the worker, and passes messages through /tmp.
It also keeps its bindings in a file, and stops for good if a power cut empties that. Here they stay in memory.
"""

import time
import uuid
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem, virtual
from kombu.utils import json


class Channel(filesystem.Channel):
    supports_fanout = False  # only fanout needs bindings that other processes can see
    get_table = virtual.Channel.get_table

    def _put(self, queue: str, payload: Any, **_: Any) -> None:  # type: ignore[override] # its bases disagree
        draft = Path(self.data_folder_out, f"{time.time_ns()}_{uuid.uuid4()}.draft")
        draft.write_text(json.dumps(payload))
        draft.rename(draft.with_suffix(f".{queue}.msg"))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in sorted(Path(self.data_folder_in).glob(f"*.{queue}.msg")):
            try:
                content = path.read_bytes()
                path.unlink()
                payload = json.loads(content)
                virtual.Message(payload, channel=self)
            except (OSError, ValueError, LookupError, TypeError):  # another worker took it, or it is damaged
                continue
            return payload
        raise Empty


class Transport(filesystem.Transport):
    Channel = Channel
