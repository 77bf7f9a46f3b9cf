from contextlib import suppress

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from lancegate.core.arrow.cells import json_rows
from lancegate.core.arrow.json_rows import rows_from_json
from lancegate.core.arrow.type_names import parse_field
from lancegate.core.errors import InvalidInput

SCHEMA = pa.schema(
    {
        "n": pa.int64(),
        "x": pa.float64(),
        "raw": pa.binary(),
        "at": pa.timestamp("us"),
        "inner": pa.struct({"tags": pa.list_(pa.string()), "vector": pa.list_(pa.float32(), 2)}),
        "pairs": pa.map_(pa.string(), pa.int8()),
    }
)
VECTORS = st.lists(st.floats(width=32, allow_nan=False), min_size=2, max_size=2)
VALUES = {
    "n": st.integers(-(2**63), 2**63 - 1),
    "x": st.floats(allow_nan=False),
    "raw": st.binary(),
    "at": st.datetimes(),
    "inner": st.fixed_dictionaries({"tags": st.lists(st.text()), "vector": st.none() | VECTORS}),
    "pairs": st.dictionaries(st.text(), st.integers(-5, 5)),
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["tags", "vector", "key", "value"]), inner),
    max_leaves=6,
)


@given(st.lists(st.fixed_dictionaries({name: st.none() | values for name, values in VALUES.items()}), max_size=4))
def test_what_is_read_as_json_can_be_written_back(rows):
    table = pa.Table.from_pylist(rows, SCHEMA)
    assert rows_from_json(json_rows(table), SCHEMA) == table


@given(st.sampled_from(SCHEMA.names), JSON)
def test_any_json_fits_its_column_or_is_refused(name, value):
    with suppress(InvalidInput):
        assert rows_from_json([{name: value}], SCHEMA)[name].type == SCHEMA.field(name).type


@given(st.lists(st.sampled_from(["list<", "vector<", "float32", "blob", ",", "8", ">", "decimal(", ")", "timestamp["])))
def test_any_type_name_is_read_or_refused(pieces):
    with suppress(InvalidInput):
        assert parse_field("a", "".join(pieces)).name == "a"
