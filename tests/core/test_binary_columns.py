import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from lancegate.core.arrow import binary_columns
from lancegate.core.arrow.binary_columns import PIECE_BYTES, Unread

SCHEMA = pa.schema({"left": pa.large_binary(), "number": pa.int64(), "right": pa.large_binary()})
values = st.none() | st.binary(max_size=20) | st.sampled_from([b"x" * (PIECE_BYTES // 4), b"y" * (PIECE_BYTES + 3)])


def unread(column):
    return Unread([None if each is None else len(each) for each in column], filter(None, column))


@given(st.lists(st.lists(st.tuples(values, st.integers(0, 9), values), min_size=1, max_size=4), max_size=3))
def test_a_stream_holds_the_bytes_that_were_fetched_for_it_in_pieces_of_bounded_size(batches):
    columns = [list(zip(*rows, strict=True)) for rows in batches]
    pieces = list(binary_columns.write_stream(SCHEMA, ([unread(a), pa.array(b), unread(c)] for a, b, c in columns)))
    read = list(pa.ipc.open_stream(b"".join(pieces)))
    assert read == [pa.record_batch(list(map(list, each)), SCHEMA) for each in columns]
    assert max(map(len, pieces)) < 2 * PIECE_BYTES


def test_bytes_are_fetched_only_as_they_are_sent():
    pieces = iter([bytes(PIECE_BYTES)] * 50)
    stream = binary_columns.write_stream(pa.schema([SCHEMA.field(0)]), [[Unread([50 * PIECE_BYTES], pieces)]])
    assert [len(next(stream)) for _ in range(3)][1:] == [PIECE_BYTES] * 2
    assert len(list(pieces)) == 48
