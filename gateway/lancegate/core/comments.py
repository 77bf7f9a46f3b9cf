"""What people wrote about a table or a column. It is kept in the table, under the key that LanceDB documents."""

import pyarrow as pa

KEY = "lancedb:description"
MAX_LENGTH = 10_000


def comment_of(described: pa.Schema | pa.Field) -> str | None:
    text: bytes | None = (described.metadata or {}).get(KEY.encode())
    return None if text is None else text.decode(errors="replace")
