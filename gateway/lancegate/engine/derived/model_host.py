"""The one process of a machine that holds local models, and the way to call it.

Whichever process first needs a model starts it. It ends with the last process of its home, and is started again if it
dies, so a model is loaded once and can take no other process with it.
"""

import fcntl
import json
import logging
import os
import secrets
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

from lancegate.core.errors import LancegateError, Unavailable
from lancegate.core.processes import lifeline

logger = logging.getLogger(__name__)

_QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
_GONE = (OSError, EOFError, AuthenticationError)


def store_of(home: Path) -> Path:
    return home / "models"


def call(home: Path, memory_bytes: int, method: str, *arguments: Any) -> Any:
    """Calls a method of ``local_models.Runner`` in the model process, which is started if necessary."""
    for _ in range(2):
        with suppress(*_GONE), _connect(home) or _start(home, memory_bytes) as connection:
            connection.send((method, arguments))
            if isinstance(answer := connection.recv(), LancegateError):
                raise answer
            return answer
    raise Unavailable("The process that runs local models has ended. The server's log has the details.")


def _address_file(home: Path) -> Path:
    return home / "locks" / f"models on {socket.gethostname()}"


def _connect(home: Path) -> Connection | None:
    with suppress(*_GONE, ValueError):
        address, key = json.loads(_address_file(home).read_bytes())
        return Client(address, "AF_UNIX", key.encode())
    return None


def _start(home: Path, memory_bytes: int) -> Connection:
    lifeline.hold(str(home))
    with open(os.open(_address_file(home), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if connection := _connect(home):  # another process has started it meanwhile
            return connection
        host = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(home), str(memory_bytes)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env=os.environ | _QUIET,
            start_new_session=True,  # so it survives when a job or a statement is killed with all its children
        )
        assert host.stdout is not None
        with host.stdout:
            file.write(host.stdout.readline())
        file.truncate()
        threading.Thread(target=host.wait, daemon=True).start()
    if connection := _connect(home):
        return connection
    raise EOFError


def _answer(runner: object, connection: Connection) -> None:
    with suppress(*_GONE), connection:
        method, arguments = connection.recv()
        try:
            answer = getattr(runner, method)(*arguments)
        except LancegateError as error:
            answer = error.plain()
        except Exception:
            logger.exception("The model %r failed", arguments[0].name)
            answer = Unavailable(f"The model {arguments[0].name!r} failed. The server's log has the details.")
        connection.send(answer)


def _serve(home: Path, memory_bytes: int) -> None:
    from lancegate.engine.derived.local_models import Runner

    runner, key = Runner(store_of(home), memory_bytes), secrets.token_hex()
    listener = Listener(family="AF_UNIX", backlog=128, authkey=key.encode())

    def accept() -> None:
        while True:
            with suppress(*_GONE):
                threading.Thread(target=_answer, args=(runner, listener.accept()), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    print(json.dumps([listener.address, key]), flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    lifeline.wait_for_the_last(str(home))
    with suppress(OSError):
        os.unlink(str(listener.address))
        os.rmdir(os.path.dirname(str(listener.address)))
    os._exit(0)  # without waiting for a batch that nobody will read


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
