import pyarrow as pa
import pytest

from lancegate.core.arrow.type_names import import_type_name, parse_field, parse_import_type
from lancegate.core.errors import InvalidInput
from lancegate.services.sql import column_types
from lancegate.services.sql.script import Cursor, Script


def in_sql(text):
    return column_types.read_field(Cursor(Script(text)), "column").type


@pytest.mark.parametrize(
    ("kind", "api", "imports", "sql"),
    [
        (pa.string(), "string", "string", "text|string|varchar(9)|char|character varying"),
        (pa.int64(), "int64", "int64", "bigint|long"),
        (pa.int32(), "int32", "int32", "int|integer"),
        (pa.int16(), "int16", None, "smallint"),
        (pa.uint8(), "uint8", None, "tinyint unsigned"),
        (pa.float64(), "double", "float64", "double|double precision"),
        (pa.float32(), "float", "float32", "float|real"),
        (pa.float16(), "float16", None, "half"),
        (pa.bool_(), "boolean", "bool", "bool|boolean"),
        (pa.binary(), "binary", None, "binary|varbinary(9)|bytea"),
        (pa.date32(), "date", "date", "date"),
        (pa.time64("us"), "time64[us]", None, "time"),
        (pa.timestamp("us"), "timestamp", "timestamp", "timestamp|timestamp(6) without time zone"),
        (pa.timestamp("us", "UTC"), "timestamp[us, tz=UTC]", "timestamptz", "timestamptz|timestamp with time zone"),
        (pa.timestamp("ms", "UTC"), "timestamp[ms, tz=UTC]", None, "timestamptz(3)"),
        (pa.json_(), "json", None, "json"),
        (pa.decimal128(9, 2), "decimal(9, 2)", "decimal(9,2)", "decimal(9, 2)|numeric(9, 2)"),
        (pa.list_(pa.float32(), 3), "vector<float32, 3>", "vector(3)", "vector(3)"),
    ],
)
def test_each_spelling_means_its_type(kind, api, imports, sql):
    assert parse_field("column", api).type == kind
    assert {in_sql(text) for text in sql.split("|")} == {kind}
    if imports:
        assert (parse_import_type(imports), import_type_name(pa.field("column", kind))) == (kind, imports)
    else:
        with pytest.raises(InvalidInput, match="not a type"):
            parse_import_type(api)
