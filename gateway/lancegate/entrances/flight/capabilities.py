"""What the server tells a driver of itself and of its types. The numbers are those of FlightSql.proto."""

from typing import Any

import pyarrow as pa
from django.conf import settings

from lancegate.core.names import MAX_PART_LENGTH

_KINDS = [
    pa.field("string_value", pa.string()),
    pa.field("bool_value", pa.bool_()),
    pa.field("bigint_value", pa.int64()),
    pa.field("int32_bitmask", pa.int32()),
    pa.field("string_list", pa.list_(pa.string())),
    pa.field("int32_to_int32_list_map", pa.map_(pa.int32(), pa.list_(pa.int32()))),
]
_NUMBER_TYPES, _TIME_TYPES, _VARCHAR = [0, 5, 6, 7, 12, 13, 14, 17], [4, 16], 19  # as SqlSupportsConvert has them


def _facts() -> list[dict[int, Any]]:
    """One mapping for each of ``_KINDS``. Every fact is given, as older JDBC drivers fail on one that is missing."""
    texts = {
        0: "Lancegate",
        1: settings.VERSION,
        2: pa.__version__,
        504: '"',  # quotes a name
        513: "\\",  # escapes a wildcard in a pattern
        514: "",  # further characters that a bare name may have
        529: "schema",
        530: "procedure",
        531: "catalog",
    }
    true = (
        *(4, 10),  # SQL, and bulk ingest
        *(501, 502),  # CREATE and DROP of schemas and tables
        *(515, 516, 518, 520, 521, 523, 524),  # aliases, nulls, ORDER BY, LIKE … ESCAPE and NOT NULL
        *(532, 539, 572, 574),  # the catalog comes first; correlated subqueries, batches, named parameters
    )
    false = (
        *(3, 5, 9, 11, 500),  # read-only, Substrait, cancelling by action, ingest in a transaction, CREATE CATALOG
        *(506, 519, 527, 536, 537, 556),  # all tables readable, forced aliases, foreign keys, FOR UPDATE, procedures
        *(563, 565, 566, 573, 575, 576),  # transactions, savepoints, locators, CALL
    )
    limits = dict.fromkeys(range(541, 563), 0)  # no limits, and no isolation level
    limits |= dict.fromkeys((552, 554, 559), MAX_PART_LENGTH) | {557: settings.MAX_FILTER_BYTES}
    del limits[556]
    choices = {
        8: 0,  # no transactions
        100: 0,  # a prepared statement never expires
        # Names are matched exactly as written, which none of the enum's values describes.
        **dict.fromkeys((503, 505), 0),
        507: 0,  # nulls sort high
        522: 0b11,  # GROUP BY of any column
        525: 0b1,  # ODBC's minimum grammar
        526: 0,  # no claim to a level of SQL-92
        528: 0b110,  # every outer join
        **dict.fromkeys((533, 534), 0b10),  # schemas and catalogs in CREATE INDEX
        535: 0,  # no positioned update
        538: 0b1111,  # subqueries anywhere
        540: 0b11,  # UNION and UNION ALL
        564: 0b1,  # no isolation level
        567: 0b10,  # results go forward only
        568: 0,
        569: 0b10,
        570: 0,
        571: 0,  # result sets are read-only
    }
    words = {
        508: "BRANCH CHECKPOINT ILIKE LIMIT OFFSET OPTIMIZE PREWARM PUBLISH PURGE SHOW TAG UNDROP USE VACUUM VERSION",
        509: "ABS ACOS ASIN ATAN CEIL COS EXP FLOOR LN LOG10 PI POWER ROUND SIN SQRT TAN TRUNC",
        510: "ASCII CHR CONCAT LEFT LENGTH LOWER LTRIM REPEAT REPLACE RIGHT RTRIM SUBSTRING UPPER",
        511: "COALESCE CURRENT_CATALOG CURRENT_SCHEMA CURRENT_USER NULLIF",
        512: "CURRENT_DATE DATE_BIN DATE_PART DATE_TRUNC NOW TO_CHAR TO_DATE TO_TIMESTAMP",
    }
    casts = {kind: [*family, _VARCHAR] for family in (_NUMBER_TYPES, _TIME_TYPES) for kind in family}
    casts[_VARCHAR] = [*_NUMBER_TYPES, *_TIME_TYPES, _VARCHAR]
    flags = dict.fromkeys(true, True) | dict.fromkeys(false, False)
    lists = {number: text.split() for number, text in words.items()}
    return [texts, flags, limits, choices, lists, {517: list(casts.items())}]


def sql_info(wanted: list[int]) -> pa.Table:
    """The SqlInfo rows with the wanted numbers, or all of them if none is given."""
    facts = [{name: each[name] for name in each if name in wanted or not wanted} for each in _facts()]
    children = [pa.array(list(each.values()), kind.type) for each, kind in zip(facts, _KINDS, strict=True)]
    rows = sorted((name, kind, offset) for kind, each in enumerate(facts) for offset, name in enumerate(each))
    names, kinds, offsets = (
        pa.array([row[column] for row in rows], kind)
        for column, kind in enumerate((pa.uint32(), pa.int8(), pa.int32()))
    )
    values = pa.UnionArray.from_dense(kinds, offsets, children, [each.name for each in _KINDS])
    fields = [pa.field("info_name", pa.uint32(), nullable=False), pa.field("value", values.type, nullable=False)]
    return pa.table([names, values], schema=pa.schema(fields))


_TYPE_INFO = pa.schema(
    [
        pa.field("type_name", pa.string(), nullable=False),
        pa.field("data_type", pa.int32(), nullable=False),
        ("column_size", pa.int32()),
        ("literal_prefix", pa.string()),
        ("literal_suffix", pa.string()),
        ("create_params", pa.list_(pa.field("item", pa.string(), nullable=False))),
        pa.field("nullable", pa.int32(), nullable=False),
        pa.field("case_sensitive", pa.bool_(), nullable=False),
        pa.field("searchable", pa.int32(), nullable=False),
        ("unsigned_attribute", pa.bool_()),
        pa.field("fixed_prec_scale", pa.bool_(), nullable=False),
        ("auto_increment", pa.bool_()),
        ("local_type_name", pa.string()),
        ("minimum_scale", pa.int32()),
        ("maximum_scale", pa.int32()),
        pa.field("sql_data_type", pa.int32(), nullable=False),
        ("datetime_subcode", pa.int32()),
        ("num_prec_radix", pa.int32()),
        ("interval_precision", pa.int32()),
    ]
)


def _number(size: int, radix: int = 10) -> dict[str, Any]:
    return {"column_size": size, "num_prec_radix": radix, "unsigned_attribute": False, "auto_increment": False}


def _quoted(prefix: str, size: int = 2**31 - 1) -> dict[str, Any]:
    return {"literal_prefix": f"{prefix}'", "literal_suffix": "'", "column_size": size}


def _time(word: str, size: int, subcode: int) -> dict[str, Any]:
    return _quoted(f"{word} ", size) | {"sql_data_type": 9, "datetime_subcode": subcode}


_TYPES = [  # by their numbers in ODBC
    ("BOOLEAN", -7, {"column_size": 1}),
    ("TINYINT", -6, _number(3)),
    ("BIGINT", -5, _number(19)),
    ("BLOB", -4, _quoted("X") | {"searchable": 0}),
    ("BINARY", -3, _quoted("X")),
    ("DECIMAL", 3, _number(38) | {"create_params": ["precision", "scale"], "minimum_scale": 0, "maximum_scale": 38}),
    ("INT", 4, _number(10)),
    ("SMALLINT", 5, _number(5)),
    ("FLOAT", 7, _number(24, 2)),
    ("DOUBLE", 8, _number(53, 2)),
    ("TEXT", 12, _quoted("") | {"case_sensitive": True, "searchable": 3}),
    ("DATE", 91, _time("DATE", 10, 1)),
    ("TIME", 92, _time("TIME", 15, 2)),
    ("TIMESTAMP", 93, _time("TIMESTAMP", 29, 3) | {"create_params": ["digits"]}),
    ("TIMESTAMPTZ", 93, _time("TIMESTAMPTZ", 35, 5) | {"create_params": ["digits"]}),
]


def type_info(wanted: int | None) -> pa.Table:
    usual = {"nullable": 1, "case_sensitive": False, "searchable": 2, "fixed_prec_scale": False}
    rows = [
        usual | {"type_name": name, "data_type": number, "sql_data_type": number} | own
        for name, number, own in _TYPES
        if wanted in (None, number)
    ]
    return pa.Table.from_pylist(rows, _TYPE_INFO)
