"""Checks a request for an index against a table: refuses what cannot work, and fills in what was left out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from lancegate.core.actions import Action
from lancegate.core.arrow.column_paths import join_path, split_path
from lancegate.core.arrow.columns import is_blob, is_list, is_text, primary_key, type_name
from lancegate.core.errors import Changed, ColumnNotFound, IndexExists, InvalidInput
from lancegate.core.index_types import TYPES, vector_type
from lancegate.door.access import decisions, metadata, whole_table
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.reads import scanning
from lancegate.door.upkeep import tokenizers
from lancegate.door.upkeep.indexes import expect_not_in_write_spec, list_indexes, state
from lancegate.engine.format.internals import INTERNAL_PREFIX
from lancegate.engine.upkeep import indexes

_NAME = re.compile(r"[^\x00-\x1f\x7f/]{1,255}")
_ROWS_WORTH_COMPRESSING = 100_000
_ROWS_SAMPLED = 50
_BITS = {"pq": (4, 8), "sq": (8,), "rq": tuple(range(1, 10))}


@dataclass(frozen=True)
class IndexSpec:
    """``column`` may be a dotted path into a struct. ``type`` is a key of ``index_types.TYPES``."""

    column: str
    type: str
    name: str
    replace: bool = True
    replaces: str | None = None  # the ETag of the only index that it may replace
    exist_ok: bool = False
    allow_empty: bool = False
    parameters: Mapping[str, Any] = field(default_factory=dict)

    @property
    def path(self) -> list[str]:
        return list(split_path(self.column, ()))


def default_name(column: str) -> str:
    return f"{column.replace('`', '').replace('/', '_')}_idx"


def usual_type(table: OpenTable, column: str) -> str:
    """The default index type for a column. Vectors too few to gain from compression get one with exact distances."""
    field = column_of(table, IndexSpec(column, "btree", ""))
    if (vector := vector_type(field)) is None:
        return "label_list" if is_list(field.type) else "btree"
    is_small = not table.is_filtered and metadata.rows_for_planning(table) < _ROWS_WORTH_COMPRESSING
    return "ivf_flat" if is_small or pa.types.is_uint8(vector.value_type) else "ivf_pq"


def present_type(table: OpenTable, name: str) -> str | None:
    """The type of the existing index with this name, if there is one."""
    return next((index.type for index in list_indexes(table) if index.name == name and index.type in TYPES), None)


def suggested_type(table: OpenTable, column: str) -> str:
    """The type to suggest to a user: that of the column's existing index, or else one that suits its values."""
    if kinds := [index.type for index in list_indexes(table) if index.columns == (column,) and index.type in TYPES]:
        return kinds[0]
    spec = IndexSpec(column, "btree", "")
    field = column_of(table, spec)
    if pa.types.is_boolean(field.type):
        return "bitmap"
    if is_text(field.type) and column not in primary_key(table.schema) and _holds_prose(table, spec.path):
        return "inverted"
    return usual_type(table, column)


def _holds_prose(table: OpenTable, path: list[str]) -> bool:
    """Whether a text column holds prose. True unless the caller may read it and its first values are single words."""
    if path[1:] or not decisions.may(table.caller, Action.SELECT, table.ref):
        return True
    readable = open_table(table.caller, table.ref, Action.SELECT, table.at, detail="suggest an index")
    sample = list(filter(None, scanning.scan(readable, columns=path, limit=_ROWS_SAMPLED).read_all()[0].to_pylist()))
    return not sample or any(" " in text or (len(text) > 20 and not text.isascii()) for text in sample)


def check(table: OpenTable, spec: IndexSpec) -> None:
    """Refuse a spec that the schema or other indexes rule out. It reads no rows, since they may be added later."""
    table.expect(Action.MAINTAIN)
    kind, column = TYPES[spec.type], column_of(table, spec)
    if is_blob(column) or not kind.fits(column):
        raise InvalidInput(
            f"The type {spec.type} needs a column of {kind.needs}, and {spec.column!r} is {type_name(column)}.",
            field="type",
        )
    if unknown := sorted(spec.parameters.keys() - kind.parameters):
        takes = ", ".join(kind.parameters) or "no parameters"
        raise InvalidInput(f"{unknown[0]} does not apply to {spec.type}, which takes {takes}.", field=unknown[0])
    if not _NAME.fullmatch(spec.name) or spec.name.startswith(INTERNAL_PREFIX) or spec.name in (".", ".."):
        raise InvalidInput(
            f"{spec.name!r} cannot name an index. Use up to 255 characters with no slash, "
            f"and do not start with {INTERNAL_PREFIX}.",
            field="name",
        )
    if kind.is_vector:
        _check_vectors(spec, column)
    elif spec.type == "inverted":
        tokenizers.check(spec.parameters)
    is_needless(table, spec)


def is_needless(table: OpenTable, spec: IndexSpec) -> bool:
    """Whether an index of this name is there and may stay. Raises if it is in the way."""
    for index in indexes.describe(whole_table.for_upkeep(table)):
        if index.name != spec.name:
            continue
        if [list(split_path(column, ())) for column in index.columns] != [spec.path]:
            raise IndexExists(f"The index {spec.name!r} already exists, on another column.", field="name")
        if spec.replaces is not None and spec.replaces.strip('"') != state(table, index).tag:
            raise Changed(f"The index {spec.name!r} is no longer the one that was to be replaced, and it stays.")
        if not spec.replace and not spec.exist_ok:
            raise IndexExists(f"The index {spec.name!r} already exists. Drop it, or set replace.", field="name")
        if not spec.exist_ok and index.type != spec.type:
            expect_not_in_write_spec(table, spec.name)
        return spec.exist_ok
    return False


def column_of(table: OpenTable, spec: IndexSpec) -> pa.Field:
    top, *inner = spec.path
    if top not in table.schema.names:
        raise ColumnNotFound(f"There is no column {spec.column!r} in {table.ref}.", field="column")
    column = table.clear_field(top)
    for name in inner:
        kind = column.type
        while is_list(kind) and spec.type == "inverted":
            kind = kind.value_type
        if is_blob(column) or not pa.types.is_struct(kind) or kind.get_field_index(name) < 0:
            raise ColumnNotFound(f"There is no column {spec.column!r} in {table.ref}.", field="column")
        column = kind.field(name)
    return column


def _check_vectors(spec: IndexSpec, column: pa.Field) -> None:
    def refuse(option: str, reason: str) -> None:
        raise InvalidInput(f"{option}: {reason}", field=option)

    vector: Any = vector_type(column)
    given, coding, size = spec.parameters, spec.type.rpartition("_")[2], vector.list_size
    is_binary = pa.types.is_uint8(vector.value_type)
    if "metric" in given and is_binary != (given["metric"] == "hamming"):
        refuse("metric", "hamming is the metric of uint8 vectors, and of no others.")
    if is_binary and coding != "flat":
        refuse("type", "uint8 vectors need ivf_flat or ivf_hnsw_flat.")
    if is_list(column.type) and given.get("metric", "cosine") != "cosine":
        refuse("metric", "a column with several vectors in each row needs cosine.")
    if "num_bits" in given and given["num_bits"] not in _BITS[coding]:
        refuse("num_bits", f"{spec.type} takes {' or '.join(map(str, _BITS[coding]))}.")
    if coding == "rq" and size % 8:
        refuse("type", f"{spec.type} needs a dimension that 8 divides, and this one is {size}.")
    if size % given.get("num_sub_vectors", 1):
        refuse("num_sub_vectors", f"it must divide the dimension, {size}.")
    if coding == "pq" and given.get("num_bits") == 4 and given.get("num_sub_vectors", size) % 2:
        refuse("num_sub_vectors", "with num_bits 4, it must be even.")
    if given.get("ef_construction", 150) < given.get("m", 20):
        refuse("ef_construction", f"it must be at least m, which is {given.get('m', 20)}.")


def lance_parameters(table: OpenTable, spec: IndexSpec) -> dict[str, Any]:
    """What to call Lance with. It chooses the number of partitions itself, from the number of rows."""
    given = dict(spec.parameters)
    if spec.type == "inverted":
        given.pop("lance_tokenizer", None)  # it follows from the column's type
        return tokenizers.with_defaults(table, spec.path[0], given)
    if TYPES[spec.type].is_vector:
        column = column_of(table, spec)
        vector: Any = vector_type(column)
        usual = "hamming" if pa.types.is_uint8(vector.value_type) else "cosine" if is_list(column.type) else "l2"
        given.setdefault("metric", usual)
        if "max_iterations" in given:
            given["max_iters"] = given.pop("max_iterations")
        if spec.type.endswith("_pq"):
            given.setdefault("num_sub_vectors", _sub_vectors(vector.list_size, even=given.get("num_bits") == 4))
    return given


def _sub_vectors(dimension: int, *, even: bool) -> int:
    """Choose a number of sub-vectors. Widths of 16 or 8 suit SIMD, but a short vector needs several for accuracy."""
    counts = [dimension // width for width in (16, 8, 4, 2, 1) if dimension % width == 0]
    usable = [count for count in counts if not (even and count % 2)]
    return next((count for count in usable if count >= 8), usable[-1])


def fewest_rows(spec: IndexSpec) -> int:
    """The fewest rows needed to build the index. Product quantization trains one centroid for each code."""
    if spec.type.endswith("_pq"):
        return 1 << int(spec.parameters.get("num_bits", 8))
    return 0 if spec.allow_empty and not TYPES[spec.type].is_vector else 1


def indexable_columns(table: OpenTable) -> dict[str, list[str]]:
    """The types that fit each unmasked column, and each field of a struct."""
    found, waiting = {}, [([column.name], column) for column in table.clear_schema]
    for path, column in waiting:
        if is_blob(column):
            continue
        if fitting := [kind for kind in TYPES if TYPES[kind].fits(column)]:
            found[join_path(path)] = fitting
        elif pa.types.is_struct(column.type):
            waiting += [([*path, inner.name], inner) for inner in column.type]
    return found
