"""Making, altering and dropping tables and schemas."""

from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.arrow.column_paths import join_path
from lancegate.core.arrow.columns import is_blob
from lancegate.core.arrow.type_names import with_primary_key
from lancegate.core.errors import ColumnNotFound, InvalidInput, TableNotFound
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable
from lancegate.door.catalogs import lifecycle, namespaces
from lancegate.door.catalogs.lifecycle import CreateMode
from lancegate.door.derived import declaring
from lancegate.door.transfers.copies import NewTable
from lancegate.door.writes import columns
from lancegate.door.writes.columns import Alteration
from lancegate.services.sql import column_types
from lancegate.services.sql.context import Context, Rows
from lancegate.services.sql.queries import Select
from lancegate.services.sql.script import Cursor
from lancegate.services.sql.statements import copying, generated, labelling, staging
from lancegate.services.sql.statements.copying import Copy
from lancegate.services.sql.statements.inserting import column_named

Change = Callable[[OpenTable], int | Rows]  # gives the new version, or the job that the statement waits for


def create_table(context: Context, cursor: Cursor) -> Rows:
    return copying.run(context, read_create_table(context, cursor))


def read_create_table(context: Context, cursor: Cursor) -> Copy:
    mode = CreateMode.OVERWRITE if "REPLACE" in context.report.operation else CreateMode.CREATE
    if mode is CreateMode.CREATE and cursor.accept("IF", "NOT", "EXISTS"):
        mode = CreateMode.EXIST_OK
    ref = context.read_table(cursor)
    fields, declared = _read_columns(context, cursor) if cursor.sees("(") else (None, [])
    stable_row_ids = _read_table_options(context, cursor)
    query = Select(context, cursor.script, cursor.rest()) if cursor.accept("AS") else None
    if fields is None and query is None:
        cursor.fail("columns in brackets, or AS and a query")
    cursor.end()
    context.refuse_while_staging()
    decisions.check(context.caller, Action.CREATE_TABLE, ref, detail="create")  # before the query is run for nothing
    if not (fields and declared):
        return Copy(NewTable(context.caller, ref, mode, stable_row_ids), query, fields)
    if query is not None:
        raise InvalidInput("A table with generated columns starts empty. Create it, and then INSERT the rows.")
    fields = declaring.declared_fields(context.caller, fields, declared)
    return Copy(NewTable(context.caller, ref, mode, stable_row_ids, pa.schema(fields)), None, fields)


def _read_table_options(context: Context, cursor: Cursor) -> bool | None:
    options = context.read_options(cursor)
    stable = str(options.pop("stable_row_ids", "")).lower()
    if options or stable not in ("", "true", "false"):
        raise InvalidInput("A table's only option is stable_row_ids, which is true or false.")
    return stable == "true" if stable else None


def _read_columns(context: Context, cursor: Cursor) -> tuple[list[pa.Field], list[declaring.NewColumn]]:
    declared: list[declaring.NewColumn] = []
    fields: list[pa.Field] = []
    keys: list[list[str]] = []

    def entry() -> None:
        if cursor.accept("PRIMARY KEY"):
            keys.append(cursor.bracketed(cursor.name))
            return
        field, new = generated.read_column(context, cursor)
        if new is not None:
            declared.append(new)
            fields.append(field)
            return
        while not (cursor.sees(",") or cursor.sees(")")):
            if cursor.accept("PRIMARY KEY"):
                keys.append([field.name])
            elif cursor.accept("NOT", "NULL"):
                field = field.with_nullable(False)
            elif not cursor.accept("NULL"):
                cursor.fail("NOT NULL, PRIMARY KEY, a comma or a closing bracket")
        fields.append(field)

    cursor.bracketed(entry)
    if len(keys) > 1:
        raise InvalidInput("A table has one primary key. For one of several columns, write PRIMARY KEY (a, b).")
    key = [_key_column(fields, name) for name in keys[0]] if keys else []
    if any(each.name in key for each in declared):
        raise InvalidInput("A generated column cannot be part of the primary key.")
    return list(with_primary_key(fields, key)) if key else fields, declared


def _key_column(fields: list[pa.Field], name: str) -> str:
    field = next((each for each in fields if each.name.lower() == name.lower()), None)
    if field is None:
        raise ColumnNotFound(f"The primary key names {name!r}, which is not a column.")
    if pa.types.is_nested(field.type):
        raise InvalidInput(f"The column {name!r} cannot be part of a primary key.")
    return str(field.name)


def drop_table(context: Context, cursor: Cursor) -> Rows:
    missing_ok = cursor.accept("IF", "EXISTS")
    ref = context.read_table(cursor)
    purge = cursor.accept("PURGE")
    context.begin_unstaged_commit(cursor)
    with suppress(*[TableNotFound] * missing_ok):
        lifecycle.drop_table(context.caller, ref, purge=purge)
    return context.status(ref)


def create_schema(context: Context, cursor: Cursor) -> Rows:
    mode = CreateMode.EXIST_OK if cursor.accept("IF", "NOT", "EXISTS") else CreateMode.CREATE
    ref = context.read_namespace(cursor)
    context.begin_unstaged_commit(cursor)
    namespaces.create_namespace(context.caller, ref, mode=mode)
    return context.status(ref)


def drop_schema(context: Context, cursor: Cursor) -> Rows:
    missing_ok = cursor.accept("IF", "EXISTS")
    ref = context.read_namespace(cursor)
    cascade = cursor.accept_any("CASCADE", "RESTRICT") == "CASCADE"
    context.begin_unstaged_commit(cursor)
    namespaces.drop_namespace(context.caller, ref, cascade=cascade, missing_ok=missing_ok)
    return context.status(ref)


def alter_table(context: Context, cursor: Cursor) -> Rows:
    ref = context.read_table(cursor)
    if cursor.accept("RENAME", "TO"):
        return _rename(context, cursor, ref)
    if labelled := labelling.alter_columns(context, cursor, ref):
        return labelled
    for what in ("CREATE TAG", "CREATE BRANCH", "DROP TAG", "DROP BRANCH"):
        # A column may be called tag, and DROP TAG alone drops that.
        is_column = cursor.ahead(2).next is None or cursor.ahead(2).sees(",")
        if not is_column and cursor.accept(*what.split()):
            is_lenient = cursor.accept("IF", "NOT", "EXISTS") or cursor.accept("IF", "EXISTS")
            return staging.change_reference(
                context, cursor, ref, what, context.read_label(cursor, "a name"), is_lenient
            )
    change = columns.drop_primary_key if cursor.accept("DROP", "PRIMARY KEY") else _read_change(context, cursor)
    cursor.end()
    table = staging.open_to_write(context, ref, [Action.ALTER_TABLE, Action.SELECT], unrestricted=True)
    context.begin_commit()
    outcome = change(table)
    return outcome if isinstance(outcome, Rows) else context.status(ref, branch=table.branch, version=outcome)


def _read_change(context: Context, cursor: Cursor) -> Change:
    if (verb := cursor.accept_any(*_ALTERATIONS)) is None:
        cursor.fail("ADD, DROP, RENAME or ALTER")
    cursor.accept_any("COLUMN", "COLUMNS")
    return _ALTERATIONS[verb](context, cursor)


def _rename(context: Context, cursor: Cursor, ref: TableRef) -> Rows:
    parts = cursor.dotted_name("the table's new name")
    cursor.end()
    target = context.table_ref(parts) if len(parts) > 1 else TableRef(ref.catalog, ref.path, parts[0])
    context.begin_unstaged_commit(cursor)
    lifecycle.rename_table(context.caller, ref, target)
    return context.status(target)


def _path(table: OpenTable, parts: tuple[str, ...]) -> str:
    return join_path([column_named(table, parts[0]).name, *parts[1:]])


def _add(context: Context, cursor: Cursor) -> Change:
    exist_ok = cursor.accept("IF", "NOT", "EXISTS")
    name = cursor.name("a column's name") if not cursor.sees("(") else None
    if name is not None and cursor.accept("AS"):
        text = context.lance_text(cursor.expression(","), cursor.script)
        return lambda table: (
            table.version
            if exist_ok and name in table.schema.names
            else columns.add_from_expressions(table, {name: text})
        )

    def column() -> tuple[pa.Field, declaring.NewColumn | None]:
        if cursor.accept("ADD"):
            cursor.accept("COLUMN")
        return generated.read_column(context, cursor)

    cursor.position -= name is not None
    read = cursor.bracketed(column) if name is None else cursor.separated(column)
    fields, declared = [field for field, _ in read], [new for _, new in read if new]
    if declared:
        if len(declared) < len(fields):
            raise InvalidInput("Add generated columns and others in separate statements.")
        return lambda table: generated.add(context, table, declared, exist_ok=exist_ok)

    def add(table: OpenTable) -> int:
        new = [field for field in fields if not (exist_ok and field.name in table.schema.names)]
        return columns.add_empty(table, pa.schema(new)) if new else table.version

    return add


def _drop(context: Context, cursor: Cursor) -> Change:
    missing_ok = cursor.accept("IF", "EXISTS")

    def column() -> tuple[str, ...]:
        cursor.accept("DROP", "COLUMN")
        return cursor.dotted_name("a column's name")

    names = cursor.bracketed(column) if cursor.sees("(") else cursor.separated(column)

    def drop(table: OpenTable) -> int:
        present = {name.lower() for name in table.schema.names}
        paths = [_path(table, parts) for parts in names if not missing_ok or parts[0].lower() in present]
        return columns.drop(table, paths) if paths else table.version

    return drop


def _rename_column(context: Context, cursor: Cursor) -> Change:
    parts = cursor.dotted_name("a column's name")
    cursor.expect("TO")
    name = cursor.name("the column's new name")
    return lambda table: columns.alter(table, [Alteration(_path(table, parts), rename=name)])


def _alter_column(context: Context, cursor: Cursor) -> Change:
    parts = cursor.dotted_name("a column's name")
    kind = nullable = None
    if cursor.accept("SET", "EXPRESSION"):
        expression = generated.read_expression(context, cursor)
        return lambda table: generated.set_expression(
            context, table, column_named(table, ".".join(parts)).name, expression
        )
    if cursor.accept("TYPE") or cursor.accept("SET", "DATA", "TYPE"):
        if is_blob(field := column_types.read_field(cursor, parts[-1])):
            raise InvalidInput("A column cannot become a BLOB. Add a BLOB column, and UPDATE it from this one.")
        kind = field.type
    elif verb := cursor.accept_any("SET", "DROP"):
        cursor.expect("NOT", "NULL")
        nullable = verb == "DROP"
    else:
        cursor.fail("TYPE, SET EXPRESSION, SET TAG, UNSET TAG, SET NOT NULL or DROP NOT NULL")
    return lambda table: columns.alter(table, [Alteration(_path(table, parts), data_type=kind, nullable=nullable)])


_ALTERATIONS = {"ADD": _add, "DROP": _drop, "RENAME": _rename_column, "ALTER": _alter_column}
