import io
from contextlib import suppress

import lance
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lancegate.core.arrow import ipc
from lancegate.core.arrow.json_schemas import schema_to_json
from lancegate.core.errors import InvalidInput
from lancegate.entrances.protocol.arguments import Arguments
from lancegate.entrances.protocol.json_schemas import field_from_json, type_from_json
from lancegate.entrances.protocol.query_bodies import read_query
from tests.support.clients import ipc_stream
from tests.support.data import customers

LEAVES = st.sampled_from(
    [
        *(pa.null(), pa.bool_(), pa.int8(), pa.uint64(), pa.float16(), pa.float32(), pa.float64(), pa.binary(3)),
        *(pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.date32(), pa.date64(), pa.time32("s")),
        *(pa.time64("ns"), pa.duration("ms"), pa.timestamp("us"), pa.timestamp("ns", "UTC"), pa.decimal128(10, 2)),
        *(pa.timestamp("ms", "+05:30"), pa.decimal256(50, 3), pa.dictionary(pa.int32(), pa.string())),
    ]
)
TYPES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        inner.map(pa.list_),
        inner.map(pa.large_list),
        inner.map(lambda kind: pa.list_(kind, 2)),
        st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(pa.struct),
    ),
    max_leaves=4,
)


def schema_from_json(schema):
    return pa.schema(map(field_from_json, schema.inners("fields")), schema.text_map("metadata"))


@given(TYPES, st.booleans(), st.booleans())
def test_a_schema_survives_json_in_both_dialects_and_matches_lances_own(kind, nullable, for_lancedb):
    schema = pa.schema([pa.field("x", kind, nullable or kind == pa.null(), {"k": "v"})], {"s": "m"})
    assert schema_from_json(Arguments(schema_to_json(schema, for_lancedb=for_lancedb))).equals(schema, True)
    assert schema_to_json(schema) == lance.schema_to_json(schema)


def test_extension_types_keep_their_names_and_parameters():
    schema = pa.schema([("j", pa.json_()), ("t", pa.fixed_shape_tensor(pa.float32(), [2, 3])), lance.blob_field("b")])
    decoded = schema_from_json(Arguments(schema_to_json(schema)))
    assert pa.ipc.read_schema(decoded.serialize()) == schema


@pytest.mark.parametrize("name", ["", "text", "decimal:128:99:1", "timestamp:day:-", "dict:string:float:true", "list"])
def test_a_type_that_does_not_exist_is_refused(name):
    with pytest.raises(InvalidInput):
        type_from_json(Arguments({"type": name}))


def test_a_stream_that_is_cut_anywhere_is_refused():
    whole = ipc_stream(pa.concat_tables([customers(2), customers(2)]))
    assert ipc.read_stream(io.BytesIO(whole)).read_all().num_rows == 4
    for length in range(len(whole)):
        with pytest.raises(InvalidInput):
            ipc.read_stream(io.BytesIO(whole[:length])).read_all()


@given(st.integers(0, 10**6), st.integers(0, 255))
def test_a_damaged_stream_is_refused_or_valid(place, byte):
    damaged = bytearray(ipc_stream(customers(3)))
    damaged[place % len(damaged)] = byte
    with suppress(InvalidInput):
        ipc.read_stream(io.BytesIO(damaged)).read_all().validate(full=True)


KEYS = st.sampled_from(
    [
        *(
            "k",
            "vector",
            "single_vector",
            "multi_vector",
            "columns",
            "column_names",
            "order_by",
            "column_name",
            "query",
        ),
        *(
            "full_text_query",
            "string_query",
            "match",
            "terms",
            "boost",
            "multi_match",
            "boolean",
            "must",
            "upper_bound",
        ),
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, JSON, max_size=3))
def test_any_json_is_a_query_or_is_refused(body):
    with suppress(InvalidInput):
        assert read_query(Arguments(body)).offset == 0
