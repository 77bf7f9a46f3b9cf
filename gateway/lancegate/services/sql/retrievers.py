"""Named, saved queries with typed parameters. Each runs with the rights of whoever calls it."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NoReturn

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.caller import VIEWING_IS_READ_ONLY, Caller
from lancegate.core.errors import ColumnNotFound, Forbidden, InvalidInput, NotFound, TableNotFound, Unavailable
from lancegate.core.json_text import check_no_nul
from lancegate.core.names import DEFAULT_CATALOG, NamespaceRef, TableRef, check_new_part
from lancegate.core.paging import Page, take_page
from lancegate.door.access import decisions
from lancegate.door.catalogs import listings
from lancegate.records import row_states
from lancegate.records.audit import log
from lancegate.records.catalog import registry
from lancegate.records.iam.models import User
from lancegate.records.iam.principals import principal_of, scoped_key
from lancegate.records.sql.models import Retriever
from lancegate.services.naming import taking
from lancegate.services.sql import parameters as values
from lancegate.services.sql import running
from lancegate.services.sql.messages import Mode, Request

MANAGE = "retriever:Manage"  # these two are only labels in the audit log
CALL = "retriever:Call"

_PARAMETER_NAME = re.compile(r"[A-Za-z_]\w{0,99}", re.ASCII)
_QUOTED_OR_COMMENT = re.compile(r"""('[^']*')|"[^"]*"|--.*|(?s:/\*.*?(?:\*/|\Z))""")
_SEARCH = re.compile(r"\b(?:match|vector_search|hybrid_search)\s*\(", re.IGNORECASE)
_VERSION = re.compile(r"\bAS\s+OF\s+\$", re.IGNORECASE)
_SAMPLE_TEXT = "sample"
_SAMPLES = {"string": _SAMPLE_TEXT, "integer": 1, "float": 1.0, "boolean": True, "vector": [1.0]}

Declared = Mapping[str, Any]  # name, type, and perhaps default


def may_edit(caller: Caller, retriever: Retriever) -> bool:
    is_owner = retriever.owner is not None and retriever.owner.name == caller.user
    return not (caller.viewed_by or scoped_key(caller)) and (is_owner or principal_of(caller).is_admin)


def _may_see(caller: Caller, retriever: Retriever) -> bool:
    """A retriever's SQL reveals its tables, so only its editors and those who may read all the tables see it."""
    tables = map(TableRef.parse, retriever.tables)
    return may_edit(caller, retriever) or all(decisions.may(caller, Action.SELECT, ref) for ref in tables)


def _refuse(caller: Caller, action: str, name: str, reason: str) -> NoReturn:
    log.record_reads([log.Entry(caller, action, False, detail=f"{name} {reason}")])
    raise Forbidden(f"{caller.user} is not allowed to use the retriever {name!r} in this way. {reason}")


def list_retrievers(caller: Caller, *, after: str = "", limit: int = 100) -> Page[Retriever]:
    decisions.note_read(caller, listings.LIST, None, "retrievers")
    rows = Retriever.objects.select_related("owner").filter(name__gt=after).order_by("name")
    return take_page((each for each in rows if _may_see(caller, each)), limit, lambda each: each.name)


def get(caller: Caller, name: str) -> Retriever:
    retriever = Retriever.objects.select_related("owner").filter(name=name).first()
    if retriever is None:
        raise NotFound(f"There is no retriever {name[:200]!r}.")
    if not _may_see(caller, retriever):
        _refuse(caller, CALL, name, f"It needs {Action.SELECT} on each table that it reads.")
    return retriever


def _editable(caller: Caller, name: str) -> Retriever:
    if not may_edit(caller, retriever := get(caller, name)):
        _refuse(caller, MANAGE, name, "Only its owner or an admin may change it.")
    return retriever


def create(caller: Caller, *, name: str, catalog: str = DEFAULT_CATALOG, **fields: Any) -> Retriever:
    check_new_part(name, "retriever")
    if caller.viewed_by:
        _refuse(caller, MANAGE, name, VIEWING_IS_READ_ONLY)
    if scoped_key(caller):  # callers would run this key's SQL with their own full rights
        _refuse(caller, MANAGE, name, "A scoped key saves no retrievers.")
    return _save(caller, Retriever(name=name, catalog=catalog, owner=User.objects.get(name=caller.user), **fields))


def change(caller: Caller, name: str, **fields: Any) -> Retriever:
    retriever = _editable(caller, name)
    for field, value in fields.items():
        setattr(retriever, field, value)
    return _save(caller, retriever)


def delete(caller: Caller, name: str) -> None:
    retriever = _editable(caller, name)
    log.record(log.Entry(caller, MANAGE, True, detail=f"delete {name}"))
    row_states.delete_unchanged(caller, retriever)


def _save(caller: Caller, retriever: Retriever) -> Retriever:
    _check_declared(retriever.parameters)
    try:
        listings.check_namespace(caller, NamespaceRef(retriever.catalog))
    except (NotFound, InvalidInput) as error:
        raise InvalidInput(error.message, field="catalog") from error
    samples = sample_values(retriever)
    result = running.run(_request(caller, retriever, samples, Mode.CHECK))
    result.file.close()
    if undeclared := [name for name in result.report.parameters if name not in samples]:
        raise InvalidInput(f"The query uses ${undeclared[0]}, which is not declared.", field="parameters")
    if not result.report.tables:
        raise InvalidInput("A retriever reads at least one table.", field="sql")
    for table in result.report.tables:
        decisions.require(caller, Action.SELECT, TableRef.parse(table), detail=f"save the retriever {retriever.name}")
    _check_none_quoted(retriever.sql, samples.keys() - set(result.report.parameters))
    _try_out(caller, retriever)
    retriever.tables = result.report.tables
    log.record(log.Entry(caller, MANAGE, True, detail=f"save {retriever.name}"))
    with taking(retriever.name, "retriever"):
        row_states.check_unchanged(caller, retriever)
        retriever.save()
    return retriever


def sample_values(retriever: Retriever) -> dict[str, Any]:
    """For each parameter, its default or else some value of its type."""
    return {each["name"]: each.get("default", _SAMPLES[each["type"]]) for each in retriever.parameters}


def _check_none_quoted(sql: str, unused: Set[str]) -> None:
    for text in _QUOTED_OR_COMMENT.findall(sql):
        for braced, bare in re.findall(r"\$\{([A-Za-z_]\w*)\}|\$(\w+)", text):
            if braced or bare in unused:
                name = f"${{{braced or bare}}}"
                raise InvalidInput(
                    f"Inside quotes, {name} is plain text. Write it with no quotes, and join it to other text "
                    f"as in '%' || {name} || '%'.",
                    field="sql",
                )


def _try_out(caller: Caller, retriever: Retriever) -> None:
    """Refuse SQL that fails whatever its parameters. A search's columns are only checked at run time, so it is run."""
    is_search = bool(_SEARCH.search(retriever.sql))
    request = _request(caller, retriever, sample_values(retriever), Mode.QUERY if is_search else Mode.SCHEMA)
    try:
        running.run(replace(request, max_rows=1)).file.close()
    except Unavailable:  # the model may be down only for a while
        return
    except (InvalidInput, NotFound) as error:
        is_guessed = any("default" not in each for each in retriever.parameters)
        may_be_the_samples = _SAMPLE_TEXT in error.message or (
            not isinstance(error, ColumnNotFound | TableNotFound) and (is_search or _VERSION.search(retriever.sql))
        )
        if not (is_guessed and may_be_the_samples):
            raise InvalidInput(error.message, field="sql") from error


def _check_declared(declared: Sequence[Declared]) -> None:
    check_no_nul(declared, "parameters")
    names = [each["name"] for each in declared]
    for name, each in zip(names, declared, strict=True):
        if not _PARAMETER_NAME.fullmatch(name) or names.count(name) > 1:
            raise InvalidInput(f"{name[:200]!r} cannot name a parameter, or names two.", field="parameters")
        if each["type"] not in values.TYPES:
            raise InvalidInput(f"A parameter's type is one of {', '.join(values.TYPES)}.", field="parameters")
        if "default" in each:
            try:
                values.typed(name, each["type"], each["default"])
            except InvalidInput as error:
                raise InvalidInput(f"The default does not fit. {error.message}", field="parameters") from error


def _bound(retriever: Retriever, given: Mapping[str, Any]) -> dict[str, pa.Array]:
    declared = {each["name"]: each for each in retriever.parameters}
    if unknown := sorted(given.keys() - declared.keys()):
        raise InvalidInput(f"{retriever.name} has no parameter {unknown[0][:200]!r}.", field="parameters")
    bound = {}
    for name, each in declared.items():
        if name not in given and "default" not in each:
            raise InvalidInput(f"The parameter {name!r} needs a value.", field=name)
        bound[name] = values.typed(name, each["type"], given.get(name, each.get("default")))
    return bound


def _request(caller: Caller, retriever: Retriever, given: Mapping[str, Any], mode: Mode) -> Request:
    place = registry.with_default(NamespaceRef(retriever.catalog))
    return Request(caller, retriever.sql, _bound(retriever, given), namespace=place, mode=mode)


def call(caller: Caller, name: str, given: Mapping[str, Any]) -> Request:
    """The request that runs it with these values."""
    request = _request(caller, get(caller, name), given, Mode.QUERY)
    decisions.note_read(caller, CALL, None, name)
    return request
