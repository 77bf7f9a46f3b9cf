"""A blob's media type, from its first bytes."""

import codecs
import re

import filetype

HEAD_LENGTH = 512
ARROW_STREAM = "application/vnd.apache.arrow.stream"
UNKNOWN = "application/octet-stream"

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_SVG = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:<[?!][^>]*>\s*)*<svg[\s>]")
# filetype's names for these are ones that browsers do not play.
_STANDARD_NAMES = {"audio/x-wav": "audio/wav", "audio/x-flac": "audio/flac", "video/x-m4v": "video/mp4"}


def media_type(head: bytes) -> str:
    """HTML counts as plain text, so that no browser is ever invited to run it."""
    if _SVG.match(head):
        return "image/svg+xml"
    if head and _is_text(head) and not head.startswith(b"%PDF-"):
        return "text/plain; charset=utf-8"
    known: str = (head and filetype.guess_mime(head)) or UNKNOWN
    if known == UNKNOWN and head[4:8] == b"ftyp":  # one of MP4's many brands
        return "video/mp4"
    return _STANDARD_NAMES.get(known, known)


def _is_text(head: bytes) -> bool:
    if _CONTROL.search(head):
        return False
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)  # the head may end inside a character
    except UnicodeDecodeError:
        return False
    return True


def is_hidden_file(name: str) -> bool:
    """Whether a file or folder is one that an operating system leaves among people's own."""
    return (name.startswith(".") and name != "..") or name.lower() in ("thumbs.db", "desktop.ini", "__macosx")
