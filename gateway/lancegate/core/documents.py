"""What ``lancegate sync`` and the server agree on."""

from dataclasses import replace

from lancegate.core.names import TableRef

COLUMNS = ("name", "folder", "size", "sha256", "content", "text")
VECTOR = "vector"
MAX_FILE_BYTES = 256 * 2**20  # each is held in memory while its text is read


def chunks_of(documents: TableRef) -> TableRef:
    return replace(documents, name=f"{documents.name}_chunks")
