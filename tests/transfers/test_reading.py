"""Files as people save them give the same rows as a clean one, or a message that names the cause."""

import csv
import gzip
import io
import json
import re
import tarfile
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import lance
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lancegate.core.errors import InvalidInput, TooLarge
from lancegate.services.transfers.imports import archives, previews, readers
from lancegate.services.transfers.imports.chunks import CHUNK_ROWS, File
from lancegate.services.transfers.imports.options import ReadOptions
from lancegate.services.transfers.imports.plans import Planner

CLEAN = """\
id,name,zip,price,day,paid
1,Zoë,01234,1234.5,2024-01-31,true
2,"Lee, Ann",99999,-0.25,2024-02-01,false
"""
ROWS = [
    {"id": 1, "name": "Zoë", "zip": "01234", "price": 1234.5, "day": date(2024, 1, 31), "paid": True},
    {"id": 2, "name": "Lee, Ann", "zip": "99999", "price": -0.25, "day": date(2024, 2, 1), "paid": False},
]
SEMICOLONS = "id;name;zip;price;day;paid\n1;Zoë;01234;{};31.01.2024;TRUE\n2;Lee, Ann;99999;-0,25;01.02.2024;FALSE\n"


def dated(first, second):
    return CLEAN.replace("2024-01-31", first).replace("2024-02-01", second)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def read(content, name="a.csv", target=None, **options):
        files = []
        for each, data in (content if isinstance(content, dict) else {name: content}).items():
            path = folder / str(len(files))
            files.append(File(each, path, path.write_bytes(data.encode() if isinstance(data, str) else data)))
        options = ReadOptions(**options)
        planner = Planner(options, target)
        with archives.unpacked(files, options) as unpacked:
            for chunk in readers.read(unpacked.files, options, planner.notes):
                planner.add(chunk)
            plan = planner.plan()
            read.notes, read.files = plan.notes, files
            return pa.Table.from_batches(plan.batches(readers.read(unpacked.files, options, [])), plan.schema)

    return read


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n2", "\n\n,,,,,\n2") + "\n\n",
    "a line of spaces": CLEAN.replace("\n2", "\n   \n2"),
    "a title": "Orders\n" + CLEAN,
    "a padded title": "Orders,,,,,\n" + CLEAN,
    "a title with a comma": "Orders, north\n\n" + CLEAN,
    "export details": "Exported,2024-03-01,,,,\nBy,ann,,,,\n,,,,,\n" + CLEAN,
    "a separator line": "sep=;\n" + SEMICOLONS.format("1234,5"),
    "decimal commas": SEMICOLONS.format("1234,5"),
    "thousands points": SEMICOLONS.format("1.234,5"),
    "thousands spaces": SEMICOLONS.format("1\u00a0234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": SEMICOLONS.format("1234,5").replace(";", "\t"),
    "bars": SEMICOLONS.format("1234,5").replace(";", "|"),
    "spaces after separators": re.sub(",(?! )", ", ", CLEAN),
    "a separator at each end of line": CLEAN.replace("\n", ",\n"),
    "a typographic minus": CLEAN.replace("-0.25", "\u22120.25"),
    "exponents": CLEAN.replace("1234.5", "1.2345E+3"),
    "day first": dated("31/01/2024", "01/02/2024"),
    "month first": dated("1/31/2024", "2/1/2024"),
    "year first": dated("2024/01/31", "2024/2/1"),
    "month names": dated("31 Jan 2024", "1-FEB-2024"),
    "month names first": dated('"January 31st, 2024"', "Feb 1 2024"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, way):
    clean = read(CLEAN)
    assert clean.to_pylist() == ROWS
    assert read(SAVED[way]).equals(clean)
    assert read(SAVED[way], target=clean.schema).equals(clean)


DOUBTFUL = [
    (dated("01/02/2024", "03/04/2024"), r"line 2: '01/02/2024' .*date_order", {"date_order": "mdy"}, date(2024, 1, 2)),
    ("a;b\nx;1.234\ny;5.678\n", r"line 2: '1.234' .*decimal_mark", {"decimal_mark": ","}, 1234),
    ('a,b\nx,"1,234"\n', r"line 2: '1,234' .*decimal_mark", {"decimal_mark": ","}, 1.234),
    (CLEAN.encode("cp1252"), r"line 2: this is not utf-8 .*encoding", {"encoding": "cp1252"}, "Zoë"),
    (CLEAN.encode("utf-16"), r"line 1: this is not utf-8 .*encoding", {"encoding": "utf-16"}, "Zoë"),
    ("a,b\nx,y\n".encode("utf-16-le"), r"line 1: .*encoding", {"encoding": "utf-16-le"}, "y"),
    ("1,Ann\n2,Bob\n", r"line 1: '1' looks like data.*header_line", {"header_line": 0}, "Ann"),
    ("a,,c\nx,y,z\nu,v,w\n", r"line 1: column 2 has no name.*header_line", {"header_line": 1}, "y"),
    ("Names\n\nname\nAnn\n", r"line 1: this could be a title", {"header_line": 3}, "Ann"),
    ("Staff, north\n\nname,role\nAnn,cook\n", r"line 1: this could be a title", {"header_line": 3}, "cook"),
    ("price\n1,5\n2,5\n", r"line 1: .*separator", {"separator": ";"}, 1.5),
    ("a,b;c\nx,y;z\n", r"separator could be ',' or ';'", {"separator": ";"}, "x,y"),
    ("a,n\nx,1\ny,2\nTotal,3\n", r"line 4: .*totals.*footer_rows", {"footer_rows": 1}, 1),
    ("a,n\nx,#REF!\ny,2\nz,3\n", r"line 2: '#REF!' is not a number", {"null_values": ["#REF!"]}, None),
    ("a,n\nx,1b\ny,2\nz,3\n", r"line 2: '1b' is not a number.*string", {"types": {"N": "string"}}, "1b"),
    ('a,b\nx,"y" z\n', r"line 2: a quoted value", {"quotes": False}, '"y" z'),
]


@pytest.mark.parametrize(("content", "message", "correction", "value"), DOUBTFUL)
def test_a_doubtful_file_names_the_option_that_settles_it(read, content, message, correction, value):
    with pytest.raises(InvalidInput, match=message):
        read(content)
    assert value in read(content, **correction).to_pylist()[0].values()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'a,b\n"two\nlines",1\n\nx,2,3\ny,4\n', "a.csv, line 5: 3 values where there are 2 columns"),
        ("a.csv", "a,b\nx,1\ny\nz,2\n", "line 3: 1 value where there are 2 columns"),
        ("a.csv", 'a,b\nx,1\n"y,2\nz,3\n', "line 3: a quoted value is not closed"),
        ("a.csv", dated("2024-01-31", "2024-02-30"), "line 3: '2024-02-30' does not fit"),
        ("a.csv", "t\n2024-01-01T10:00:00Z\n2024-01-01T10:00:00\n", "line 3: .* no time zone"),
        ("a.csv", "a,a\nx,y\n", "two columns are named 'a'"),
        ("a.csv", " \n\n", "a.csv is empty"),
        ("a.jsonl", '{"a": 1}\n\n{"a": 2,}\n', "line 3: this is not valid JSON"),
        ("a.jsonl", '{"a": 1}\n7\n', "line 2: a row must be an object"),
        ("a.jsonl", '{"a": 1, "b": 2, "a": 3}\n', "line 1: the key 'a' repeats"),
        ("a.jsonl", '{"a": [1]}\n{"a": [2]}\n{"a": {"b": 1}}\n', "line 3: .* another kind"),
        ("a.jsonl", '{"a": [0.5]}\n{"a": [0.5, true]}\n', "line 2: .* another kind"),
        ("a.jsonl", '{"a": "\\ud800"}\n', "line 1: .*surrogate"),
        ("a.json", '[\n{"a": 1},\n\n{"a": }]', "line 4: this is not valid JSON"),
        ("a.parquet", CLEAN, "a.parquet cannot be read as Parquet"),
        ("a.arrow", "", "a.arrow cannot be read as Arrow"),
        ("a.xls", "old", "Save a spreadsheet as .xlsx or CSV"),
        ("a.xlsx", "PK", "a.xlsx is damaged"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "a.csv.gz is damaged"),
        ("a.zip", CLEAN, "a.zip is damaged"),
        ("a.tar.gz", CLEAN, "a.tar.gz is damaged"),
    ],
)
def test_a_fault_is_reported_where_it_is(read, name, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content, name)


def test_rows_far_down_decide_types_too(read):
    many = "n,code\n" + "1,12\n" * (CHUNK_ROWS + 100)
    assert read(many + "1.5,007\n").to_pylist()[-2:] == [{"n": 1.0, "code": "12"}, {"n": 1.5, "code": "007"}]
    with pytest.raises(InvalidInput, match=f"line {CHUNK_ROWS + 102}: 'one' is not a number"):
        read(many + "one,1\n")


@pytest.mark.parametrize(
    ("cells", "values", "note"),
    [
        ("9007199254740993 1", [9007199254740993, 1], None),
        ("99999999999999999999 1", ["99999999999999999999", "1"], "lose some of its digits"),
        ("+4930123456 +4930123457", ["+4930123456", "+4930123457"], None),
        ("12345678901234567.89 2", [Decimal("12345678901234567.89"), 2], "a float would lose"),
        ("0.5 9007199254740993", [Decimal("0.5"), 9007199254740993], "a float would lose"),
        ("0.10000000000000001 1.000000000000000056e-01 2.50000000000000000000", [0.1, 0.1, 2.5], None),
        (f"0.{'3' * 40} 1", [f"0.{'3' * 40}", "1"], "lose some of its digits"),
        ("1.234 5.678", [1.234, 5.678], None),
        ("192.168.100.200 192.168.100.201", ["192.168.100.200", "192.168.100.201"], "only if decimal_mark"),
        ("1.5 007", ["1.5", "007"], "would not stay the same"),
        ("1 n/a", [1, None], "null where it says n/a"),
        ("DE NA", ["DE", "NA"], None),
        ("$1.5 $-2", ["$1.5", "$-2"], "not a plain number"),
        ("01/02/24 03/04/24", ["01/02/24", "03/04/24"], "date_order"),
        ("2024-01-31T10:00:00+02:00", [datetime(2024, 1, 31, 8, tzinfo=UTC)], None),
    ],
)
def test_a_column_keeps_what_its_cells_mean(read, cells, values, note):
    assert read("a,b\n" + "".join(f"x,{cell}\n" for cell in cells.split()))["b"].to_pylist() == values
    assert (note in read.notes[0]) if note else read.notes == []


def test_a_doubtful_column_follows_those_that_can_tell(read):
    row = read("a;b;c;d\n1.234;0,5;01/02/2024;31/01/2024\n").to_pylist()[0]
    assert (row["a"], row["c"]) == (1234, date(2024, 2, 1))


def test_stated_types_and_zones_are_used(read):
    types = {"price": "decimal(6,2)", "paid": "bool", "v": "vector(2)", "note": "skip"}
    content = 'price,paid,at,v,note\n1.5,Yes,1/7/24 1:30 PM,"[1, 2]",x\n'
    assert read(content, types=types, date_order="dmy", time_zone="Europe/Paris").to_pylist() == [
        {"price": Decimal("1.50"), "paid": True, "at": datetime(2024, 7, 1, 11, 30, tzinfo=UTC), "v": [1, 2]}
    ]


def test_columns_are_matched_to_a_table_by_name_in_any_case(read):
    target = pa.schema([("unit_price", pa.int32()), ("note", pa.string()), pa.field("id", pa.int64(), False)])
    assert read("ID,Unit Price\n1,12.0\n", target=target).to_pylist() == [{"unit_price": 12, "note": None, "id": 1}]
    assert "no 'note'" in read.notes[0]
    for content, message in {
        "id,unit_price\n1,1\n2,12.5\n": "line 3: '12.5' does not fit",
        "id,unit_price\n1,3000000000\n": "line 2: '3000000000' does not fit",
        "id,note\n1,a\n,b\n": "line 3: an empty value",
        "id,colour\n1,red\n": "column 'colour', and the table does not",
        "id,unit_price\n1,1e400\n": "line 2: '1e400' does not fit",
        "id,ID\n1,2\n": "would both be 'id'",
    }.items():
        with pytest.raises(InvalidInput, match=message):
            read(content, target=target)


def test_several_files_make_one_table(read):
    rows = read({"a.csv": "id,name\n1,Ann\n", "b.TSV": "NAME\tID\nBob\t2\n", "c.jsonl": '{"id": 3}'})
    assert rows.to_pydict() == {"id": [1, 2, 3], "name": ["Ann", "Bob", None]}
    with pytest.raises(InvalidInput, match="decimal_mark"):
        read({"a.csv": "a,n\nx,1.234\n", "b.csv": "a;n\nx;1,5\n"})
    with pytest.raises(InvalidInput, match=r"a\.csv holds rows and b\.png does not"):
        read({"a.csv": CLEAN, "b.png": b""})


def test_json_keeps_its_own_types_and_gains_dates_and_vectors(read):
    row = {"id": 2**62 + 1, "zip": "12", "day": "2024-01-31", "tags": ["a"], "m": {"x": 1}, "v": [0.5] * 8, "e": ""}
    for name, content in {
        "a.jsonl": f"\ufeff{json.dumps(row)}\r\n \r\n",
        "a.json": json.dumps([row], indent=1),
    }.items():
        rows = read(content, name)
        assert rows.to_pylist() == [row | {"day": date(2024, 1, 31)}]
        assert rows.schema.field("v").type == pa.list_(pa.float32(), 8)
    with pytest.raises(InvalidInput, match=r"line 1: .*no field 'y'"):
        read('{"m": {"x": 1, "y": 2}}', "a.jsonl", rows.schema)


def test_parquet_and_arrow_keep_their_types(read):
    table = pa.table({"id": pa.array([1, 300], pa.int16()), "at": [datetime(2024, 1, 1, 9, tzinfo=UTC), None]})
    for name, writer in (
        ("a.parquet", pq.ParquetWriter),
        ("a.arrow", pa.ipc.new_file),
        ("a.arrows", pa.ipc.new_stream),
    ):
        with writer(sink := io.BytesIO(), table.schema) as out:
            out.write_table(table)
        assert read(sink.getvalue(), name).equals(table)
        with pytest.raises(InvalidInput, match="row 2: 300 does not fit"):
            read(sink.getvalue(), name, table.schema.set(0, pa.field("id", pa.int8())))
        with pytest.raises(InvalidInput, match=r"row 1: .* does not fit the date column"):
            read(sink.getvalue(), name, types={"at": "date"})


def test_no_text_can_become_the_uri_of_a_blob(read):
    target = pa.schema([lance.blob_field("blob"), ("name", pa.struct([lance.blob_field("inner")]))])
    cell = '{"inner": {"uri": "file:///elsewhere"}}'
    for files, options in (({cell: b"x"}, {"format": "files"}), ({"a.jsonl": f'{{"name": {cell}}}'}, {})):
        with pytest.raises(InvalidInput, match="not from text"):
            read(files, target=target, **options)


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.dates(), st.text('a,;"\n\t|é')),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(",;\t|"),
)
def test_what_a_csv_writer_saves_is_read_back(read, rows, separator):
    rows = [(*values, f"<{text}>") for *values, text in rows]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([("n", "x", "day", "text"), *rows])
    assert [tuple(row.values()) for row in read(text.getvalue(), decimal_mark=".").to_pylist()] == rows


@settings(max_examples=80)
@given(st.text('a1,;"\n\r {}[]:.-\0', max_size=30), st.sampled_from(["a.csv", "a.jsonl"]))
def test_any_text_is_read_or_refused_by_name(read, text, name):
    try:
        outcome = read(text, name).num_columns
    except InvalidInput as error:
        outcome = name in error.message or "no columns" in error.message
    assert outcome


@given(st.lists(st.text('a ,"\n\t', max_size=4), min_size=1, max_size=5), st.booleans())
def test_quoted_text_comes_back_exactly(read, texts, alone):
    rows = [[text] if alone else [7, text, "x"] for text in ["text", *texts]]
    csv.writer(saved := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    assert read(saved.getvalue(), header_line=1, separator=",")["text"].to_pylist() == texts


def test_only_unquoted_values_are_trimmed_or_null(read):
    rows = read('a,n,b\n" x ", "1", y \n"","",\t\n"",2,z\n"","",""\n"","",w\n')
    assert rows.to_pydict() == {"a": [" x ", "", ""], "n": [1, 2, None], "b": ["y", "z", "w"]}
    assert read.notes == []


def test_a_long_number_in_json_keeps_its_digits_and_a_float_column_refuses_a_long_integer(read):
    rows = read('{"n": 12345678901234567.89, "x": 0.30000000000000004}\n{"n": 1.5}', "a.jsonl")
    assert rows.to_pydict() == {"n": [Decimal("12345678901234567.89"), Decimal("1.5")], "x": [0.1 + 0.2, None]}
    with pytest.raises(InvalidInput, match=r"line 2: .*lose its last digits"):
        read("n\n9007199254740993\n", types={"n": "float64"})


@pytest.mark.parametrize("store_schema", [False, True])
def test_the_times_of_spark_keep_their_year_and_their_nanoseconds(read, store_schema):
    def saved(**columns):
        options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
        pq.write_table(pa.table(columns), sink := io.BytesIO(), **options)
        return read(sink.getvalue(), "a.parquet")

    far = [datetime.fromisoformat(text) for text in ("9999-12-31", "1500-01-01 00:00:00.000001")]
    fine = pa.array([1, None], pa.timestamp("ns"))
    assert saved(at=far, inside=[[{"at": far[0]}], None]).to_pydict() == {"at": far, "inside": [[{"at": far[0]}], None]}
    assert saved(at=fine)["at"].combine_chunks() == fine
    with pytest.raises(InvalidInput, match="No type holds both"):
        saved(far=far, fine=fine)


def zipped(members):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w:gz") as archive:
        link = tarfile.TarInfo("link.csv")
        link.type, link.linkname = tarfile.SYMTYPE, "elsewhere.csv"
        archive.addfile(link)
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return sink.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(sink := io.BytesIO())
    return sink.getvalue()


SHEET = [["Orders"], [], list(ROWS[0]), *(list(row.values()) for row in ROWS)]
PACKED = {
    "a.csv.gz": gzip.compress(CLEAN[:50].encode()) + gzip.compress(CLEAN[50:].encode()),
    "A.CSV.ZST": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "a.zip": zipped({"in/": "", "in/a.csv": CLEAN, "__MACOSX/in/._a.csv": "junk", ".DS_Store": "junk"}),
    "a.tar.gz": tarred({"../../a.csv": CLEAN.encode()}),
    "a.tgz": tarred({"./a.csv.gz": gzip.compress(CLEAN.encode())}),
    "a.xlsx": workbook(orders=SHEET),
    "workbook.zip": zipped({"a.xlsx": workbook(orders=SHEET)}),
}


@pytest.mark.parametrize("name", PACKED)
def test_a_packed_file_or_a_workbook_reads_like_a_clean_one(read, name):
    assert read(PACKED[name], name).equals(read(CLEAN))
    read(PACKED[name], name)
    assert previews.preview(read.files, ReadOptions(), None).rows.to_pylist() == ROWS


def test_a_workbook_keeps_its_cells_and_asks_which_sheet(read):
    at = datetime.fromisoformat("2024-01-31 09:30")
    content = workbook(North=[["a", "at", "n"], [' say "x",\ny ', at, 1.234], ["z"]], South=[["a"], ["b"]])
    with pytest.raises(InvalidInput, match=r"'North', 'South'\. Set sheet"):
        read(content, "a.xlsx")
    assert read(content, "a.xlsx", sheet="north", separator=";").to_pydict() == {
        "a": [' say "x",\ny ', "z"],
        "at": [at, None],
        "n": [1.234, None],
    }


def test_an_archive_of_pictures_gives_a_row_for_each_unless_it_is_itself_to_be_stored(read):
    content = zipped({"x/a.png": "a", "b.png": "bb"})
    assert read(content, "a.zip").select(["name", "size"]).to_pydict() == {"name": ["x/a.png", "b.png"], "size": [1, 2]}
    assert read(content, "a.zip", format="files")["name"].to_pylist() == ["a.zip"]
    assert read({"a.zip": content, "b.xlsx": "x", "c.pdf": "x"})["name"].to_pylist() == ["a.zip", "b.xlsx", "c.pdf"]


@pytest.mark.parametrize("name", PACKED)
def test_what_unpacks_to_too_much_is_refused(read, settings, name):
    settings.MAX_UNPACKED_BYTES = 60
    with pytest.raises(TooLarge, match="LANCEGATE_MAX_UNPACKED_BYTES"):
        read(PACKED[name], name)


def test_a_preview_unpacks_only_the_start(tmp_path, settings):
    settings.MAX_UNPACKED_BYTES = 40 * 2**20
    path = tmp_path / "a"
    file = File("a.csv.gz", path, path.write_bytes(gzip.compress(b"n,text\n" + b"1,words\n" * 6_000_000, 1)))
    shown = previews.preview([file], ReadOptions(), None)
    assert (shown.rows[:1].to_pylist(), shown.count) == ([{"n": 1, "text": "words"}], None)
