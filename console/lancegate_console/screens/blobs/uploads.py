"""Drag and drop for blobs. The page's script sends each file to ``PUT /admin/lance/blob``."""

from urllib.parse import urlencode

import pyarrow as pa
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import holds_bytes, type_name
from lancegate.core.caller import Caller
from lancegate.core.errors import Forbidden, InvalidInput
from lancegate.core.names import At, TableRef
from lancegate.door.access import decisions
from lancegate.door.access.tables import open_table
from lancegate_console.pages import page
from lancegate_console.table_pages import asked_at, render_tab, way_back

# Columns that the script fills in from each file's own properties, until the user says otherwise.
_FROM_FILE = {
    **dict.fromkeys(("name", "filename", "file_name", "title"), "name"),
    **dict.fromkeys(("type", "media_type", "content_type", "mime_type"), "type"),
    "size": "size",
}


@page("tables/<name>/upload", "table-upload")
def upload(request: HttpRequest, caller: Caller, name: str) -> HttpResponse:
    ref, branch = TableRef.parse(name), request.GET.get("branch") or None
    table = open_table(caller, ref, Action.SELECT, At(branch=branch), detail="describe")
    key = {each: request.GET[each] for each in ("key_column", "key_value") if each in request.GET}
    if not (decision := decisions.evaluate(caller, Action.UPDATE if key else Action.INSERT, ref)).allowed:
        raise Forbidden(f"You may not {'change the rows of' if key else 'add rows to'} {ref}. {decision.reason}")
    columns = [field.name for field in table.schema if holds_bytes(field)]
    if not columns:
        raise InvalidInput(f"{ref} has no blob column to upload to. Add one on its Schema tab.")
    column = request.GET.get("column") or columns[0]
    if column not in columns:
        raise InvalidInput(f"{ref} has no blob column {column!r}.")
    on_branch = {"branch": branch} if branch else {}
    context = {
        "target": f"{reverse('blob-upload')}?{urlencode({'table': ref, 'column': column, **key, **on_branch})}",
        "seen_version": asked_at(request).version,
        "back": way_back(request, table),
        "column": column,
        "columns": columns,
        "key": key,
        "others": [
            {
                "name": each.name,
                "type": type_name(each),
                "from_file": _FROM_FILE.get(each.name.lower(), ""),
                "is_boolean": pa.types.is_boolean(each.type),
                "is_nested": pa.types.is_nested(each.type),
            }
            for each in table.schema
            if not key and not holds_bytes(each)
        ],
    }
    return render_tab(request, table, "Data", "blobs/upload.html", context)
