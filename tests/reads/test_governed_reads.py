import datetime as dt
import decimal

import pyarrow as pa
import pytest

from tests.support.data import NORTH_ONLY, clips, customers
from tests.support.server import grant

NORTH = list(range(0, 20, 2))


@pytest.fixture(scope="module")
def table(server):
    return server.put(customers())


@pytest.fixture(scope="module")
def analyst(server, table):
    return server.person(grant(table, **NORTH_ONLY, masks={"email": "redact"}))


@pytest.mark.sample
def test_each_caller_sees_their_own_share(admin, analyst, stranger, table):
    assert admin.rows(table, limit=7) == customers().to_pylist()
    assert [(row["id"], row["email"]) for row in analyst.rows(table, limit=3)] == [(number, "***") for number in NORTH]
    assert (admin.get(f"tables/{table}")["rows"], analyst.get(f"tables/{table}")["rows"]) == (20, 10)
    for route in ("", "/rows", "/count"):
        stranger.get(f"tables/{table}{route}", 403)
        stranger.get(f"tables/absent{route}", 403)


def test_a_listing_tells_a_filtered_user_no_totals(analyst, stranger, table):
    (listed,) = analyst.list_all("tables")
    assert (listed["name"], listed["rows"], listed["size"]) == (f"lance.public.{table}", None, None)
    assert stranger.list_all("tables") == stranger.list_all("catalogs") == stranger.list_all("namespaces") == []


@pytest.mark.parametrize("text", ["1=1) OR (1=1", "true) --", "true;", "id < 3 garbage", "\"tenant\" = 'north'"])
def test_a_malformed_filter_is_refused(analyst, table, text):
    analyst.get(f"tables/{table}/count", 400, filter=text)


@pytest.mark.parametrize(
    "text",
    [
        "true OR tenant = 'south'",
        "CAST(code AS int) >= 0",
        "code = id",
        "1 / (CAST(code = 'secret-1' AS int) - 1) = -1",
        "regexp_match(code, '.')",
    ],
)
def test_a_filter_never_runs_on_hidden_rows(analyst, table, text):
    assert analyst.get(f"tables/{table}/count", filter=text)["count"] == 10
    assert [row["id"] for row in analyst.rows(table, filter=text, limit=4)] == NORTH


def test_a_failing_row_filter_quotes_no_value(server, table):
    reader = server.person(grant(table, row_filter="CAST(code AS int) >= 0"))
    for route in ("count", "rows"):
        assert "secret" not in reader.get(f"tables/{table}/{route}", 400)["error"]


@pytest.mark.parametrize("query", [{"filter": "EMAIL > ''"}, {"filter": "false AND `email` = ''"}, {"sort": "email"}])
def test_a_masked_column_cannot_be_probed(analyst, table, query):
    assert "email" in analyst.get(f"tables/{table}/rows", 403, **query)["error"]


def test_the_longest_filter_that_is_allowed_crashes_nothing(admin, table):
    assert admin.get(f"tables/{table}/count", filter=" OR ".join(f"id={n}" for n in range(500)))["count"] == 20


@pytest.mark.sample
def test_every_mask_hides_its_column(server):
    secrets = ["4111111111111111", "4111111111111111", "1234", None]
    columns = dict.fromkeys(("last4", "hash", "Redact"), secrets)
    nested = [{"x": "secret", "y": number} for number in range(4)]
    name = server.put(pa.table(columns | {"number": [1, 2, 3, 4], "m": nested, "list": [[each] for each in nested]}))
    masks = {
        "last4": "last4",
        "hash": "hash",
        "redact": "redact",
        "number": "redact",
        "m.x": "redact",
        "list.x": "null",
    }
    reader = server.person(grant(name, masks=masks))
    seen = pa.Table.from_pylist(reader.rows(name)).to_pydict()
    first, same, other, null = seen.pop("hash")
    assert (first == same != other, len(first), null) == (True, 64, None)
    assert seen == {
        "last4": ["***1111", "***1111", "***", None],
        "Redact": ["***"] * 4,
        "number": [None] * 4,
        "m": [{"x": "***", "y": number} for number in range(4)],
        "list": [None] * 4,
    }
    reader.get(f"tables/{name}/count", 403, filter="m.x = 'secret'")


def test_a_mask_reaches_the_old_name_of_its_column(server):
    name = server.put(customers(2))
    server.dataset(name).alter_columns({"path": "email", "name": "contact"})
    reader = server.person(grant(name, masks={"contact": "redact"}))
    assert [row["email"] for row in reader.rows(name, version=1)] == ["***", "***"]


def test_a_row_filter_that_no_longer_fits_admits_nothing(server):
    name = server.put(customers())
    reader = server.person(grant(name, row_filter="tenant != 'south'"), grant(name, row_filter="id = 1"))
    server.dataset(name).drop_columns(["tenant"])
    assert [row["id"] for row in reader.rows(name)] == [1]


def test_odd_column_names_can_be_filtered_sorted_and_masked(server, admin):
    name = server.put(
        pa.table({"unit price": [2, 1], "select": ["b", "a"], "größe": [4, 3], "m": [{"x": 6}, {"x": 5}]})
    )
    text = "`unit price` = 1 AND `select` = 'a' AND größe = 3 AND m.x = 5"
    assert len(admin.rows(name, filter=text)) == 1
    for column in ("unit price", "select", "größe", "m.x"):
        assert [row["größe"] for row in admin.rows(name, sort=column)] == [3, 4]
    reader = server.person(grant(name, masks={"unit price": "null", "select": "redact", "größe": "null"}))
    assert reader.rows(name)[0] == {"unit price": None, "select": "***", "größe": None, "m": {"x": 6}}


def test_values_come_back_exact(server, admin):
    values = {
        "big": [2**53 + 1],
        "nan": [float("nan")],
        "price": [decimal.Decimal("1.10")],
        "at": pa.array([1_000_000_001], pa.timestamp("ns", "Asia/Seoul")),
        "day": [dt.date(2024, 2, 29)],
        "vector": pa.array([[0.1, float("inf")]], pa.list_(pa.float32(), 2)),
    }
    assert admin.rows(server.put(pa.table(values))) == [
        {
            "big": 9007199254740993,
            "nan": "NaN",
            "price": "1.10",
            "at": "1970-01-01T09:00:01.000000001+09:00",
            "day": "2024-02-29",
            "vector": [0.1, "Infinity"],
        }
    ]


def test_an_external_uri_is_only_for_holders_of_direct_storage(server, admin, tmp_path):
    (tmp_path / "file").write_text("x")
    name = server.put(clips([(tmp_path / "file").as_uri()]), allow_external_blob_outside_bases=True)
    reader = server.person(grant(name))
    assert admin.rows(name)[0]["media"]["blob_uri"].endswith("/file")
    assert reader.rows(name, filter="media IS NOT NULL")[0]["media"]["blob_uri"] == ""
    reader.get(f"tables/{name}/count", 403, filter="media.uri LIKE 'file%'")
