"""The tools that every agent has. A class's docstring and fields are what the model reads."""

import base64
import codecs
import heapq
import inspect
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from typing import Any

import mcp_types as types
import pyarrow as pa
from django.conf import settings
from pydantic import BaseModel, ConfigDict, Field

from lancegate.core import computed
from lancegate.core.actions import Action, Mask
from lancegate.core.arrow.columns import is_binary, is_blob, is_vector, primary_key
from lancegate.core.arrow.comments import comment_of, with_comments
from lancegate.core.arrow.schemas import describe_fields
from lancegate.core.errors import ColumnNotFound, Forbidden, LancegateError, TableNotFound, Throttled
from lancegate.core.names import At, TableRef
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.catalogs import listings
from lancegate.door.derived import meaning, view_freshness, views
from lancegate.door.reads import scanning
from lancegate.door.reads.search_targets import text_columns
from lancegate.door.sql import sql_blobs
from lancegate.entrances.mcp.replies import Agent, Content, as_json, fitting, rows_content, text_content
from lancegate.records.views import registry
from lancegate.services.blobs import thumbnails
from lancegate.services.blobs.blob_links import ColumnAddress
from lancegate.services.reads import searching
from lancegate.services.sql import running
from lancegate.services.sql.messages import Mode, Request

_TABLES_LISTED = 200
_PICTURE_SIZE = 1024
_TABLE = "The table's full name, as list_tables gives it."

_About = tuple[dict[str, Any], pa.Schema, Mapping[str, Mask]]


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @abstractmethod
    def run(self, agent: Agent) -> Content: ...

    @classmethod
    def described(cls, name: str) -> types.Tool:
        schema = {key: value for key, value in cls.model_json_schema().items() if key not in ("title", "description")}
        for each in schema["properties"].values():
            del each["title"]
        return types.Tool(
            name=name, description=" ".join(inspect.cleandoc(cls.__doc__ or "").split()), input_schema=schema
        )


class ListTables(Tool):
    """List the full names of the tables and views that you may use."""

    contains: str = Field("", description="Only names that contain this text.")
    after: str = Field("", description="The last name of the previous reply, to go on from there.")

    def run(self, agent: Agent) -> Content:
        found = listings.usable_tables(agent.caller, None, search=self.contains, after=self.after)
        plain = (str(ref) for ref, view in views.usable(agent.caller, None) if not view.is_materialized)
        others = (name for name in plain if name > self.after and self.contains.lower() in name.lower())
        names = list(islice(heapq.merge((str(each.ref) for each in found), others), _TABLES_LISTED + 1))
        shown = fitting(names[:_TABLES_LISTED])
        more = [f"The reply is capped. For more, give after={as_json(shown[-1])}."] if len(shown) < len(names) else []
        return text_content("\n".join([*shown, *more]) or "No table that your key may use matches.")


class DescribeTable(Tool):
    """Get a table's comment, row count and columns, with their types and comments. Call it before you write SQL."""

    table: str = Field(description=_TABLE)

    def run(self, agent: Agent) -> Content:
        ref = TableRef.parse(self.table)
        about, schema, masks = _about_view(agent, ref) if registry.plain(ref) else _about_table(agent, ref)
        formulas = {name: each.expression for name, each in computed.declared(schema).items()}
        columns: list[dict[str, Any]] = [
            {"column": each.dotted_name, "type": each.type, "comment": each.comment, "masked": each.mask}
            | {"computed_as": formulas.get(each.dotted_name)}
            for each in describe_fields(schema, masks)
        ]
        lines = fitting(as_json(_without_nulls(each)) for each in (about, *columns))
        more = [f"The reply is capped. For all {len(columns)} columns, query information_schema.columns."]
        return text_content("\n".join(lines + more * (len(lines) <= len(columns))))


def _about_table(agent: Agent, ref: TableRef) -> _About:
    table = open_table(agent.caller, ref, Action.SELECT, detail="describe")
    about = {
        "table": str(table.ref),
        "comment": comment_of(table.schema),
        "rows": scanning.count(table),
        "row_filter_applies": table.is_filtered or None,
        "primary_key": primary_key(table.schema) or None,
        "text_indexed": text_columns(table) or None,
        "searchable_by_meaning": bool(meaning.columns(table)) or None,
    }
    if registry.by_id(table.id):
        view = view_freshness.describe(agent.caller, ref)
        about |= {"materialized_view_of": view.query, "up_to_date": view.is_fresh}
    return about, table.schema, table.masks


def _about_view(agent: Agent, ref: TableRef) -> _About:
    """Describe a view. Its rows are not counted, as that would run its query."""
    request = Request(agent.caller, f"SELECT * FROM {registry.sql_name(ref)} LIMIT 0", mode=Mode.QUERY)
    result, view = running.run(request, has_left=agent.has_left), views.named(ref)
    schema = with_comments(computed.undeclared(result.table().schema), view.comments)
    about = {
        "view": str(ref),
        "comment": comment_of(schema),
        "query": registry.definition(view),
        "note": "Read it with sql. To search, use the tables in its query.",
        "you_see_only_part_of": result.report.restricted or None,
    }
    return about, schema, {}


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


class Search(Tool):
    """Find the rows of a table that best match some words, best first. It searches by meaning and by text where the
    table has embeddings, and otherwise by text alone."""

    table: str = Field(description=_TABLE)
    query: str = Field(min_length=1, description="Plain words or a question.")
    limit: int = Field(10, ge=1, description="How many rows.")
    filter: str = Field("", description="A SQL condition that rows must pass, such as year > 2000.")
    columns: list[str] = Field([], description="The columns to return. The default is all but vectors.")

    def run(self, agent: Agent) -> Content:
        table = open_table(agent.caller, TableRef.parse(self.table), Action.SELECT, detail="search")
        columns = self.columns or [
            each.name for each in table.schema if not (is_vector(each.type) or is_binary(each.type))
        ]
        limit = min(self.limit, settings.MCP_ROWS)
        table = scanning.drained(table)  # a blob is named by its row's place in the base table
        rows = searching.by_words(table, self.query, columns, limit, self.filter or None)
        notes = [f"Your key sees only part of {table.ref}."] * table.is_restricted
        shown = _with_links(table, rows)
        return rows_content(shown, notes, has_more=len(rows) == limit < self.limit)


def _with_links(table: OpenTable, rows: pa.Table) -> pa.Table:
    """Replace blob descriptors with links like those that SQL returns, and drop the row ids."""
    for position, name in enumerate(rows.column_names):
        if name in table.schema.names and is_blob(table.schema.field(name)):
            links = sql_blobs.links(table, name, rows[name].combine_chunks(), rows[scanning.ROW_ID].combine_chunks())
            rows = rows.set_column(position, sql_blobs.blob_field(name, as_bytes=False), links)
    return rows.drop_columns(scanning.ROW_ID)


class Sql(Tool):
    """Run one read-only statement in DataFusion's SQL, which is close to PostgreSQL's. Put text in single quotes, and
    odd names in double quotes. Vector columns are left out of the reply, and rows are capped."""

    sql: str = Field(description="A SELECT, SHOW or DESCRIBE.")

    def run(self, agent: Agent) -> Content:
        return agent.query(Request(agent.caller, self.sql))


class ReadBlob(Tool):
    """Read one blob or binary cell: a picture as a picture, text as text. A row from search or sql has the arguments
    under "read_blob". Any column that names one row also serves as key_column."""

    table: str = Field(description=_TABLE)
    column: str = Field(description="The blob or binary column.")
    key_column: str = Field("id", description="A column that names one row.")
    key_value: str = Field(description="That row's value in key_column.")
    version: int = Field(0, ge=0, description="The default is the latest.")
    branch: str = "main"
    offset: int = Field(0, ge=0, description="For long text: the byte to go on from.")

    def run(self, agent: Agent) -> Content:
        at = At(self.version or None, branch=self.branch)
        where = ColumnAddress(TableRef.parse(self.table), self.column, self.key_column, at)
        with where.asking_for([self.key_value]):
            column = where.open(agent.caller)
        if (blob := column.get(self.key_value)) is None:
            return text_content("The cell is null.")
        about = f"{blob.media_type}, {blob.size} bytes."
        if blob.media_type in thumbnails.FORMATS:
            picture = base64.b64encode(thumbnails.of_blob(column, blob, _PICTURE_SIZE).data).decode()
            note = text_content(f"{about} It is shown at up to {_PICTURE_SIZE} pixels.")
            return [types.ImageContent(data=picture, mime_type=thumbnails.MEDIA_TYPE), *note]
        if not blob.media_type.startswith(("text/", "image/svg")):
            return text_content(
                f"{about} Only pictures and text can be shown. For a document, try extract_text in sql."
            )
        start = min(self.offset, blob.size)
        with closing(blob.open()) as reader:
            data = reader.read(start, min(settings.MCP_CHARACTERS * 9 // 10, blob.size - start))
        text, length = codecs.utf_8_decode(data, "replace", start + len(data) == blob.size)
        more = f"\n[The reply is capped. Of {blob.size} bytes, go on with offset={start + length}.]"
        return text_content(text + more * (start + length < blob.size))


TOOLS: dict[str, type[Tool]] = {
    "list_tables": ListTables,
    "describe_table": DescribeTable,
    "search": Search,
    "sql": Sql,
    "read_blob": ReadBlob,
}

_ADVICE = {
    TableNotFound: "Call list_tables for the names.",
    ColumnNotFound: "Call describe_table for the columns.",
    Forbidden: "Trying again will not help. list_tables shows what you may use, and describe_table what is masked.",
    Throttled: "Wait a moment, and try again.",
}


def advice_for(error: LancegateError) -> str:
    return next((advice for kind, advice in _ADVICE.items() if isinstance(error, kind)), "")
