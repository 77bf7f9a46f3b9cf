import threading
import time
from concurrent.futures import ThreadPoolExecutor

import lance
import pytest

from lancegate.core.caller import Caller
from lancegate.core.errors import Unavailable
from lancegate.door.catalogs import catalogs
from lancegate.records.catalog import polaris as client
from lancegate.records.iam.models import User
from tests.support import sql
from tests.support.data import NORTH_ONLY, customers
from tests.support.polaris import CATALOG, CLIENT_ID, CLIENT_SECRET, Polaris, failure, reply
from tests.support.server import free_ports, grant, wait_until


@pytest.fixture
def polaris():
    with Polaris() as running:
        yield running


@pytest.fixture
def warehouse(s3):
    return s3.new_root()


@pytest.fixture
def connect(s3, polaris, warehouse, attach):
    settings = {"impl": "polaris", "lance.warehouse": warehouse, **s3.settings, **polaris.settings}
    return lambda change={}, status=201: attach(settings | change, status)


def put(s3, uri):
    lance.write_dataset(customers(4), uri, storage_options=s3.storage_options)
    return uri


def listed(person, catalog):
    return [each["name"].removeprefix(f"{catalog}.") for each in person.list_all("tables", catalog=catalog)]


def call(person, route, status=200, **body):
    answer = person.http.post(f"/v1/{route}", json=body)
    assert answer.status_code == status, answer.text
    assert "own words" not in answer.text
    return answer.json()


def client_of(polaris):
    return client.Polaris(
        client.Account(polaris.url, CATALOG, CLIENT_ID, CLIENT_SECRET, "PRINCIPAL_ROLE:ALL", None, None)
    )


def test_tables_are_listed_page_by_page_and_governed(server, admin, stranger, s3, polaris, warehouse, connect):
    names = ["a.t", "b.t", "c.eu.t", "c.t1", "c.t2", "c.t3"]
    for name in names:
        polaris.point(name, put(s3, f"{warehouse}/{name}"))
    polaris.point("c.a_delta", put(s3, f"{warehouse}/delta"), "delta")
    put(s3, f"{warehouse}/no_entry.lance")
    shown = connect()
    catalog = shown["name"]
    assert listed(admin, catalog) == names
    assert any(request.query.get("pageToken") for request in polaris.requests)

    table = f"{catalog}.c.eu.t"
    analyst = server.person(grant(table, masks={"email": "redact"}, **NORTH_ONLY))
    assert len(admin.rows(table)) == 4
    assert [(row["id"], row["email"]) for row in analyst.rows(table)] == [(0, "***"), (2, "***")]
    assert listed(analyst, catalog) == ["c.eu.t"]
    asked = len(polaris.requests)
    stranger.get(f"tables/{table}/rows", 403)
    stranger.get(f"tables/{catalog}.c.unknown/rows", 403)
    assert not [request for request in polaris.requests[asked:] if "unknown" in request.path]
    texts = f"{shown}{admin.get('audit')}{server.log.read_text()}"
    assert not [secret for secret in (CLIENT_SECRET, *polaris.tokens) if secret in texts]

    polaris.point("a.new", put(s3, f"{warehouse}/new"))
    assert len(admin.rows(f"{catalog}.a.new")) == 4
    polaris.point("a.moved", polaris.tables.pop(("b", "t"))["base-location"])
    del polaris.tables["c", "t1"]
    admin.post(f"catalogs/{catalog}/refresh", 200)
    assert listed(admin, catalog) == ["a.moved", "a.new", "a.t", "c.eu.t", "c.t2", "c.t3"]
    assert s3.keys(f"{warehouse}/c.t1")


def test_creating_renaming_and_dropping_move_the_entry(admin, s3, polaris, warehouse, connect):
    catalog = connect({"default-namespace": "main"})["name"]
    database = admin.connect(catalog)
    database.create_table("t", customers(3))
    assert polaris.locations() == {"main.t": (uri := f"{warehouse}/main/t.lance")}
    assert polaris.tables["main", "t"]["format"] == "lance"
    assert lance.dataset(uri, storage_options=s3.storage_options).count_rows() == 3
    assert sql.values(admin, f"SELECT count(*) FROM {catalog}.main.t") == [3]

    call(admin, f"namespace/{catalog}$sales/create")
    call(admin, f"namespace/{catalog}$sales$eu/create")
    call(admin, f"table/{catalog}$t/rename", new_table_name="u", new_namespace_id=[catalog, "sales", "eu"])
    assert polaris.locations() == {"sales.eu.u": uri}
    polaris.point("sales.eu.delta", f"{warehouse}/delta", "delta")
    call(admin, f"table/{catalog}$sales$eu$delta/declare", 409)
    call(admin, f"table/{catalog}$sales$eu$u/drop")
    assert (list(polaris.locations()), s3.keys(uri)) == (["sales.eu.delta"], [])
    sql.status(admin, f"UNDROP TABLE {catalog}.sales.eu.u")
    assert lance.dataset(polaris.locations()["sales.eu.u"], storage_options=s3.storage_options).count_rows() == 3
    sql.status(admin, f"DROP TABLE {catalog}.sales.eu.u PURGE")
    assert s3.keys(warehouse) == []
    assert "not a Lance table" in call(admin, f"namespace/{catalog}$sales$eu/drop", 409)["error"]
    polaris.tables.clear()
    call(admin, f"namespace/{catalog}$sales/drop", behavior="cascade")
    assert polaris.namespaces == {("main",)}


@pytest.mark.parametrize("kind", ["delta", "tables", "views"])
def test_a_cascade_takes_nothing_if_polaris_would_refuse_the_namespace(admin, s3, polaris, warehouse, connect, kind):
    polaris.point("sales.t", put(s3, f"{warehouse}/t"))
    polaris.point("sales.eu.other", f"{warehouse}/other", kind)
    if kind != "delta":
        del polaris.tables["sales", "eu", "other"]
        polaris.iceberg["sales", "eu", "other"] = kind
    catalog, files = connect()["name"], s3.keys(warehouse)
    assert "not a Lance table" in admin.delete(f"namespaces/{catalog}.sales?cascade=true", 409)["error"]
    assert (listed(admin, catalog), s3.keys(warehouse)) == (["sales.t"], files)


def test_an_entry_cannot_lend_our_keys_to_another_place(server, admin, s3, polaris, warehouse, connect, attach):
    other, beside, outside = s3.new_root(), s3.new_root(), s3.new_root()
    theirs, own = put(s3, f"{other}/t.lance"), put(s3, f"{warehouse}/own")
    attach(s3.settings, root=other)
    polaris.point("n.own", own)
    polaris.point("n.beside", put(s3, f"{beside}/t"))
    catalog = connect({"polaris.allowed-locations": [beside, other]})["name"]
    places = [theirs, own, f"{own}/data", warehouse, put(s3, f"{outside}/t"), f"{beside}/../{theirs[10:]}", None]
    for number, place in enumerate([*places, str(server.folder), f"file://{server.folder}"]):
        polaris.point(f"n.bad{number}", place)
        admin.get(f"tables/{catalog}.n.bad{number}/rows", 404)
    admin.post(f"catalogs/{catalog}/refresh", 200)
    assert listed(admin, catalog) == ["n.beside", "n.own"]


def test_nothing_is_lost_or_half_made_when_polaris_fails(admin, s3, polaris, warehouse, connect):
    polaris.point("public.t", put(s3, f"{warehouse}/t"))
    catalog, files = connect()["name"], s3.keys(warehouse)
    for answer, status in ((failure(503, "SlowDownException"), 503), (failure(403, "ForbiddenException"), 422)):
        polaris.instead = lambda request, answer=answer: request.method != "GET" and answer
        call(admin, f"table/{catalog}$t/drop", status)
        call(admin, f"table/{catalog}$t/rename", status, new_table_name="u")
        call(admin, f"table/{catalog}$copy/clone", status, source_location=f"{catalog}.public.t", is_shallow=False)
    for answer, status in ((failure(500, "ServerError"), 503), ((404, {}, b"<html>A proxy</html>"), 422)):
        polaris.instead = lambda request, answer=answer: answer
        admin.post(f"catalogs/{catalog}/refresh", status)
        assert len(admin.rows(f"{catalog}.public.t")) == 4

    def lose_the_answer(request):
        if request.method == "POST":
            polaris.instead = lambda request: None
            polaris.answer(request)
            return failure(504, "GatewayTimeout")

    polaris.instead = lose_the_answer
    call(admin, f"table/{catalog}$lost/declare", 503)
    assert (listed(admin, catalog), list(polaris.locations()), s3.keys(warehouse)) == (
        ["public.t"],
        ["public.t"],
        files,
    )


@pytest.mark.parametrize("withheld", [("sales",), ("sales", "eu"), ("sales", "eu", "t")])
def test_what_polaris_withholds_is_not_taken_for_deleted(admin, s3, polaris, warehouse, connect, withheld):
    for name in ("sales.eu.t", "sales.u", "other.gone"):
        polaris.point(name, put(s3, f"{warehouse}/{name}"))
    polaris.namespaces.add(("sales", "eu", "empty"))
    catalog, files = connect()["name"], s3.keys(warehouse)
    polaris.withheld.add(withheld)
    del polaris.tables["other", "gone"]
    admin.post(f"catalogs/{catalog}/refresh", 200)
    assert "does not allow" in call(admin, f"table/{catalog}$sales$eu$t/drop", 422)["error"]
    if len(withheld) < 3:
        call(admin, f"namespace/{catalog}$sales/drop", 422, behavior="cascade")
    assert (listed(admin, catalog), s3.keys(warehouse)) == (["sales.eu.t", "sales.u"], files)
    assert admin.http.get(f"/v1/namespace/{catalog}$sales$eu/list").json()["namespaces"] == ["empty"]
    assert len(admin.rows(f"{catalog}.sales.eu.t")) == 4


def test_a_request_asks_polaris_only_about_the_tables_that_it_concerns(admin, s3, polaris, warehouse, connect):
    polaris.point("big.bystander", put(s3, f"{warehouse}/bystander"))
    polaris.point("small.t", put(s3, f"{warehouse}/t"))
    catalog = connect()["name"]
    # A request that touched the bystander would fail. The scheduler's own sweep may, and changes nothing.
    polaris.instead = lambda request: "bystander" in request.path and failure(500, "ServerError")
    polaris.namespaces.add(("new",))
    call(admin, f"table/{catalog}$new$t/declare")
    call(admin, f"table/{catalog}$typo$t/declare", 404)
    polaris.point("big.latest", latest := put(s3, f"{warehouse}/latest"))
    assert "overlaps" in call(admin, f"table/{catalog}$new$alias/register", 400, location=latest)["error"]
    polaris.point("small.u", put(s3, f"{warehouse}/u"))
    call(admin, f"namespace/{catalog}$small/drop", behavior="cascade")
    assert sorted(polaris.locations()) == ["big.bystander", "big.latest", "new.t"]


@pytest.mark.local
def test_attaching_does_not_wait_for_a_long_sweep(transactional_db, settings, s3, polaris, warehouse):
    settings.LISTING_WAIT_SECONDS, settings.S3_TIMEOUT_SECONDS, released = 0.01, 60, threading.Event()
    User.objects.create(name="admin", is_admin=True)
    polaris.point("a.t", put(s3, f"{warehouse}/t"))
    polaris.instead = lambda request: request.path.endswith("/t") and released.wait(60) and None
    options = s3.settings | polaris.settings
    catalog = catalogs.attach(Caller("admin", "test"), "far", impl="polaris", root=warehouse, options=options)
    (sweep,) = (thread for thread in threading.enumerate() if thread.name == "discovery far")
    released.set()
    sweep.join()
    assert [table.full_name for table in catalog.tables.all()] == ["far.a.t"]


def test_attaching_and_changing_say_what_is_wrong(admin, polaris, connect):
    for change, words in (
        ({"polaris.client-secret": "wrong"}, "client ID, secret and scope"),
        ({"polaris.scope": "catalog"}, "client ID, secret and scope"),
        ({"polaris.catalog": "other"}, "no such catalog"),
        ({"polaris.uri": f"{polaris.url}/elsewhere"}, "as Polaris does"),
        ({"polaris.uri": f"http://127.0.0.1:{free_ports(1)}"}, "does not answer"),
        ({"polaris.client-id": None}, "polaris.client-id"),
        ({"lance.warehouse": "/tmp"}, "lance.warehouse"),
    ):
        assert words in connect(change, 400)["error"]
    route = f"catalogs/{connect()['name']}"
    with Polaris() as other:
        assert "secret again" in admin.patch(route, 400, **{"polaris.uri": other.url})["error"]
        assert other.requests == []


def test_a_token_is_shared_and_is_renewed_before_it_ends_or_once_it_is_refused(polaris, monkeypatch):
    ours = client_of(polaris)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: ours.check(), range(8)))
    assert len(polaris.tokens) == 1

    polaris.tokens.clear()
    ours.check()
    (token,) = polaris.tokens
    polaris.instead = lambda request: token in request.headers.get("Authorization", "") and failure(419, "Timeout")
    ours.check()
    assert len(polaris.tokens) == 2

    now = time.monotonic
    with monkeypatch.context() as patched:
        patched.setattr(client, "time", type("Later", (), {"monotonic": lambda: now() + 3500}))
        polaris.requests.clear()
        ours.check()
    assert [request.method for request in polaris.requests] == ["POST", "GET"]

    polaris.instead = lambda request: request.method == "GET" and failure(401, "NotAuthorizedException")
    with pytest.raises(client.Refused, match="its own token"):
        ours.check()


@pytest.mark.parametrize(
    "page",
    [
        {"namespaces": [], "next-page-token": "again"},
        {"namespaces": "a"},
        {"namespaces": [[["a"]]]},
        {"namespaces": [[1]]},
        [],
    ],
)
def test_an_endless_or_malformed_list_is_an_error_and_not_an_empty_catalog(polaris, page):
    polaris.instead = lambda request: request.path.endswith("/namespaces") and reply(page)
    with pytest.raises(client.Refused):
        list(client_of(polaris).namespaces())


def test_a_silent_polaris_holds_only_a_few_threads(polaris):
    ours, released = client_of(polaris), threading.Event()
    ours.check()
    polaris.requests.clear()
    polaris.instead = lambda request: released.wait(60) and None
    with ThreadPoolExecutor(client.PLACES) as threads:
        try:
            for _ in range(client.PLACES):
                threads.submit(ours.check)
            wait_until(lambda: len(polaris.requests) == client.PLACES)
            with pytest.raises(Unavailable, match="too slow"):
                ours.check()
        finally:
            released.set()
    ours.check()
