"""What people wrote about a table or a column. It is kept in the table, under the key that LanceDB documents."""

from collections.abc import Mapping

import pyarrow as pa

from lancegate.core.errors import InvalidInput

KEY = "lancedb:description"
MAX_LENGTH = 10_000


def comment_of(described: pa.Schema | pa.Field) -> str | None:
    text: bytes | None = (described.metadata or {}).get(KEY.encode())
    return None if text is None else text.decode(errors="replace")


def check(text: str | None) -> None:
    if text and len(text) > MAX_LENGTH:
        raise InvalidInput(f"A comment is at most {MAX_LENGTH} characters long.", field="comment")
    if text and "\0" in text:
        raise InvalidInput("There is a NUL in the comment.", field="comment")


def with_comments(schema: pa.Schema, texts: Mapping[str, str]) -> pa.Schema:
    """The schema with comments set. ``texts`` is keyed by column name, and the key "" holds the table's own comment."""

    def commented(described: pa.Schema | pa.Field, name: str) -> pa.Schema | pa.Field:
        metadata = dict(described.metadata or {})
        return described.with_metadata(metadata | {KEY.encode(): texts[name]}) if name in texts else described

    return commented(pa.schema([commented(each, each.name) for each in schema], schema.metadata), "")
