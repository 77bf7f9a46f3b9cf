"""Reads the text of a document, in a child process, so that no file can hang or crash the one that asks."""

import io
import os
import re
import resource
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from lancegate.core.errors import InvalidInput

_MEMORY_BYTES = 2 * 2**30
_AT_ONCE = threading.Semaphore(2)
_PDF = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1000}%PDF-")  # web servers often put a BOM or a blank line first
_PAGE = re.compile(r"\s*<(?:!doctype html|\?xml|html)", re.IGNORECASE)
_TAG = re.compile(r"\s*<(?:!--|[a-z][a-z0-9]*[\s>/])", re.IGNORECASE)
_HEADING = re.compile(r"\n\r?\n#{1,6} ")  # Markdown may begin with a tag too, as for a logo


class _Reader:
    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # thread stacks count against the memory limit
            self.child = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()], env=environment)

    def kill(self) -> None:
        self.child.kill()
        self.child.communicate()
        self.pipe.close()


_idle: list[_Reader] = []


def text_of(document: bytes, seconds: float) -> str:
    """Raises ``InvalidInput`` with the reason if it cannot be read."""
    with _AT_ONCE:
        reader = _take()
        problem = "The document cannot be read: it crashed the reader."
        with suppress(OSError, EOFError):
            reader.pipe.send_bytes(document)
            if reader.pipe.poll(seconds):
                answer: str | InvalidInput = reader.pipe.recv()
                _idle.append(reader)
                if isinstance(answer, InvalidInput):
                    raise answer
                return answer
            problem = f"The document took over {seconds:g} seconds to read (LANCEGATE_DOCUMENT_SECONDS)."
        reader.kill()
        raise InvalidInput(problem)


def _take() -> _Reader:
    with suppress(IndexError):
        while (reader := _idle.pop()).child.poll() is not None:
            reader.kill()
        return reader
    return _Reader()


def _read(document: bytes) -> str:
    if _PDF.match(document):
        import pypdfium2

        with pypdfium2.PdfDocument(document) as pdf:
            return "\n\n".join(page.get_textpage().get_text_bounded().replace("\r\n", "\n") for page in pdf)
    if document.startswith(b"PK\x03\x04"):
        import mammoth

        return str(mammoth.extract_raw_text(io.BytesIO(document)).value).strip()
    import chardet
    import html_text

    encoding = chardet.detect(document, max_bytes=len(document) + 1, exclude_encodings=["utf-7"])["encoding"]
    if encoding is None or "\0" in (text := document.decode(encoding, "replace")):
        raise ValueError("it is not plain text, Markdown, HTML, PDF or DOCX")
    is_html = _PAGE.match(text) or (_TAG.match(text) and (text.rstrip().endswith(">") or not _HEADING.search(text)))
    return str(html_text.extract_text(text)) if is_html else text


def _serve(pipe: Connection) -> None:
    while True:
        document = pipe.recv_bytes()
        try:
            pipe.send(_read(document).encode(errors="replace").decode())
        except Exception as error:  # each library has its own exceptions, and lets others through
            reason = (str(error) or type(error).__name__)[:300].rstrip(".")
            pipe.send(InvalidInput(f"The document cannot be read: {reason}."))


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(ValueError, OSError):  # not every system has the limit
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    with suppress(OSError, EOFError):
        _serve(Connection(int(sys.argv[1])))
