"""A search from the console, written out for Python, curl and SQL."""

import json
import shlex
from dataclasses import asdict
from urllib.parse import quote, urlencode

from lancegate.core.expressions.quoting import quote_string
from lancegate.core.searches import Nearest
from lancegate.door.access.tables import OpenTable
from lancegate.records.catalog import registry
from lancegate.services.reads.searching import Search
from lancegate_console.table_pages import as_of


def snippets(table: OpenTable, asked: Search, nearest: Nearest | None, text_column: str, origin: str) -> dict[str, str]:
    """Code that repeats the search on the same branch and version. ``origin`` is the server's URL, with no final /."""
    vector = list(nearest.vectors[0]) if nearest and not asked.words else None
    body = asdict(asked) | {"like_row": None, "vector": vector, "vector_column": nearest and nearest.column}
    url = f"{origin}/api/v1/tables/{quote(str(table.ref))}/search"
    if point := {name: value for name, value in asdict(table.at).items() if value is not None}:
        url += f"?{urlencode(point)}"
    sent = json.dumps({name: value for name, value in body.items() if value}, ensure_ascii=False)
    return {
        "Python": _python(table, asked, nearest, origin),
        "curl": f'curl -H "x-api-key: $LANCEGATE_KEY" {shlex.quote(url)} \\\n  --json {shlex.quote(sent)}',
        "SQL": _sql(table, asked, nearest, text_column),
    }


def _python(table: OpenTable, asked: Search, nearest: Nearest | None, origin: str) -> str:
    ref = table.ref
    namespace = "" if registry.is_default(ref.namespace) else f", namespace_path={list(ref.path)!r}"
    point = f", branch={table.branch!r}" * bool(table.branch) + f", version={table.version}" * table.at.is_pinned
    texts = f", fts_columns={asked.text_column!r}" if asked.text_column else ""
    if nearest is None:
        calls = [f"search({asked.text!r}, query_type='fts'{texts})"]
    elif not asked.text:
        calls = [f"search({list(nearest.vectors[0])!r}, vector_column_name={nearest.column!r})"]
    else:
        calls = [f"search(query_type='hybrid', vector_column_name={nearest.column!r}{texts})"]
        calls += [f"vector({list(nearest.vectors[0])!r})", f"text({asked.text!r})"]
    if nearest is not None:
        calls += [f"{name.replace('metric', 'distance_type')}({value!r})" for name, value in _tuning(asked).items()]
        calls += ["bypass_vector_index()"] * asked.exact
    calls += [*([f"where({asked.filter!r})"] if asked.filter else []), f"limit({asked.limit})", "to_arrow()"]
    return (
        "import os\n\nimport lancedb\n\n"
        "key = os.environ['LANCEGATE_KEY']\n"
        f"db = lancedb.connect('db://{ref.catalog}', api_key=key, host_override={origin!r})\n"
        f"rows = (\n    db.open_table({ref.name!r}{namespace}{point})\n"
        + "".join(f"    .{call}\n" for call in calls)
        + ")"
    )


def _sql(table: OpenTable, asked: Search, nearest: Nearest | None, text_column: str) -> str:
    by_vector = [str(nearest.column), ",".join(map(repr, nearest.vectors[0]))] if nearest else []
    by_text = [text_column, asked.text] if asked.text else []
    function = "hybrid_search" if by_vector and by_text else "vector_search" if by_vector else "match"
    arguments = ", ".join(map(quote_string, [str(table.ref), *by_vector, *by_text]))
    named = {"filter": asked.filter, "rerank": asked.rerank} | (_tuning(asked) if nearest else {})
    if nearest and asked.words:
        arguments = ", ".join(map(quote_string, [str(table.ref), str(nearest.column)]))
        words = {"query": asked.text, "text_column": asked.text_column} if asked.text else {"text": asked.words}
        named = {**words, "k": asked.limit, **named}
    else:
        arguments += f", {asked.limit}"
    literals = {name: quote_string(value) if isinstance(value, str) else value for name, value in named.items()}
    options = "".join(f", {name} => {literal}" for name, literal in literals.items() if literal)
    return f"SELECT * FROM {function}({arguments}{options}){as_of(table)}"


def _tuning(asked: Search) -> dict[str, str | int]:
    return {name: value for name in ("metric", "nprobes", "refine_factor", "ef") if (value := getattr(asked, name))}
