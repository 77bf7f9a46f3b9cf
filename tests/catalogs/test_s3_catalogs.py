import sqlite3
import threading
from contextlib import closing

import lance
import pytest

from tests.support.data import customers
from tests.support.relay import Relay, s3_error
from tests.support.server import free_ports, fresh_name, grant, wait_until


def put(s3, uri, count=4):
    lance.write_dataset(customers(count), uri, storage_options=s3.storage_options)


def listed(person, catalog):
    return [each["name"].removeprefix(f"{catalog}.") for each in person.list_all("tables", catalog=catalog)]


def call(person, route, status=200, **body):
    reply = person.http.post(f"/v1/{route}", json=body)
    assert reply.status_code == status, reply.text
    return reply.json() if reply.content else None


def test_attaching_finds_the_tables_and_leaves_the_root_as_it_was(admin, s3, attach):
    root = s3.new_root()
    put(s3, f"{root}/top.lance")
    put(s3, f"{root}/sales/eu/orders.lance")
    before = s3.keys(root)
    catalog = attach(s3.settings, root=f"{root}/")
    assert (catalog["root"], catalog["read_only"]) == (root, False)
    name = catalog["name"]
    assert listed(admin, name) == ["public.top", "sales.eu.orders"]
    assert s3.keys(root) == before

    put(s3, f"{root}/named.lance")
    put(s3, f"{root}/later.lance")
    assert len(admin.rows(f"{name}.public.named")) == 4
    admin.post(f"catalogs/{name}/refresh", 200)
    assert "public.later" in listed(admin, name)


@pytest.mark.local
def test_keys_are_never_shown_logged_or_stored_in_the_clear(server, admin, s3, attach):
    name = attach(s3.settings, root=s3.new_root())["name"]
    shown = admin.get(f"catalogs/{name}")
    assert shown["s3.endpoint"] == s3.endpoint
    with closing(sqlite3.connect(server.home / "lancegate.sqlite3")) as database:
        stored = "\n".join(database.iterdump())
    for text in (str(shown), str(admin.get("catalogs")), stored, server.log.read_text()):
        assert s3.secret_key not in text
        assert s3.access_key not in text

    reader = server.person(grant(f"{name}.*"))
    assert not {"root", "s3.endpoint"} & reader.get("catalogs")["results"][0].keys()
    reader.get(f"catalogs/{name}", 403)
    reader.patch(f"catalogs/{name}", 403, **{"s3.region": "eu-west-1"})
    reader.post("catalogs", 403, name="theirs", root=s3.new_root(), **s3.settings)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"s3.secretKey": "wrong"}, "secret key"),
        ({"s3.accessKey": "WRONG"}, "access key"),
        ({"s3.accessKey": None, "s3.secretKey": None}, "s3.useMachineCredentials"),
        ({"s3.useMachineCredentials": True}, "not both"),
        ({"root": "s3://no-such-bucket/x"}, "no such bucket"),
        ({"root": "s3://lake/a/../b"}, ".."),
        ({"root": "s3://key:hunter2@lake/a"}, "s3://bucket/prefix"),
        ({"root": "gs://lake/a"}, "s3://"),
        ({"root": None}, "s3:// URI"),
        ({"s3.endpoint": "ftp://127.0.0.1"}, "s3.endpoint"),
        ({"polaris.catalog": "x"}, "impl"),
        ({"default-namespace": "a/b"}, "namespace"),
    ],
)
def test_a_catalog_that_cannot_work_is_refused_with_the_reason(s3, attach, change, words):
    error = attach(s3.settings | {"root": s3.new_root()} | change, 400)["error"]
    assert words in error
    assert "hunter2" not in error


def test_a_store_that_is_down_or_ignores_conditions_is_refused(s3, attach):
    root = s3.new_root()
    closed = {"s3.endpoint": f"http://127.0.0.1:{free_ports(1)}"}
    assert "does not answer" in attach(s3.settings | closed, 400, root=root)["error"]

    def careless(request):
        status, headers, body = relay.pass_on(request)
        return (200, {}, b"") if status == 412 else (status, headers, body)

    with Relay(s3.endpoint, careless) as relay:
        assert "conditional writes" in attach(s3.settings | {"s3.endpoint": relay.url}, 400, root=root)["error"]
    assert s3.keys(root) == []


def test_a_bucket_that_answers_from_another_region_as_aws_does_gets_that_region(admin, s3, attach):
    def redirect(request):
        status, _, body = s3_error(301, "PermanentRedirect")
        is_misdirected = "/eu-north-1/" not in request.headers["Authorization"]
        return is_misdirected and (
            status,
            {"x-amz-bucket-region": "eu-north-1"},
            b"" if request.method == "HEAD" else body,
        )

    put(s3, f"{(root := s3.new_root())}/t.lance")
    with Relay(s3.endpoint, redirect) as relay:
        settings = s3.settings | {"s3.endpoint": relay.url}
        assert "in the region eu-north-1" in attach(settings, 400, root=root)["error"]
        catalog = attach(settings | {"s3.region": None}, root=root)
        assert (catalog["s3.region"], len(admin.rows(f"{catalog['name']}.public.t"))) == ("eu-north-1", 4)


def test_a_root_that_cannot_be_written_attaches_as_read_only(admin, s3, attach):
    put(s3, f"{(root := s3.new_root())}/t.lance")
    with Relay(s3.endpoint, lambda request: request.method == "PUT" and s3_error(403, "AccessDenied")) as relay:
        catalog = attach(s3.settings | {"s3.endpoint": relay.url}, root=root)
        assert catalog["read_only"]
        assert len(admin.rows(f"{catalog['name']}.public.t")) == 4
        call(admin, f"table/{catalog['name']}$t/drop", 403)
        assert admin.patch(f"catalogs/{catalog['name']}", read_only=False)["read_only"]


def test_new_keys_are_tested_before_they_replace_the_old(admin, s3, attach):
    put(s3, f"{(root := s3.new_root())}/t.lance")
    route = f"catalogs/{(name := attach(s3.settings, root=root)['name'])}"
    assert "secret key" in admin.patch(route, 400, **{"s3.secretKey": "wrong"})["error"]
    assert len(admin.rows(f"{name}.public.t")) == 4
    with Relay(s3.endpoint) as relay:
        assert admin.patch(route, **{"s3.endpoint": relay.url})["s3.endpoint"] == relay.url
        relay.requests.clear()
        assert len(admin.rows(f"{name}.public.t")) == 4
        assert relay.requests


@pytest.mark.local
def test_one_location_has_one_name(admin, s3, attach):
    top = s3.new_root()
    put(s3, f"{top}/alone.lance")
    name = attach(s3.settings, root=f"{top}/a/b", external_bases=[f"{top}/media/"])["name"]
    assert admin.get(f"catalogs/{name}")["external_bases"] == [f"{top}/media"]
    for root in ("a", "a/b/", "a/b/c", "media/x"):
        assert "overlaps" in attach(s3.settings, 400, root=f"{top}/{root}")["error"]
    for root in ("alone.lance", "alone.lance/data"):
        assert "a table" in attach(s3.settings, 400, root=f"{top}/{root}")["error"]
    with Relay(s3.endpoint) as alias:
        for more in ({"root": f"{top}/a"}, {"root": f"{top}/a/b/c", "read_only": True}):
            assert "overlaps" in attach(s3.settings | {"s3.endpoint": alias.url}, 400, **more)["error"]
    other = attach(s3.settings, root=f"{top}/a/b2")["name"]
    for base in (f"{top}/a", f"{top}/a/b/t.lance", f"{top}/a/b2/x", f"{top}/media/../a/b", f"{top}/media/%2e%2e/a"):
        admin.patch(f"catalogs/{other}", 400, external_bases=[base])
    attach({}, 400, external_bases=[f"{top}/media"])
    assert {key.split("/")[0] for key in s3.keys(top)} == {"alone.lance"}


def test_tables_are_made_renamed_cloned_and_dropped(admin, s3, attach):
    name = attach(s3.settings, root=(root := s3.new_root()))["name"]
    database = admin.connect(name)
    database.create_table("first", customers(6))
    call(admin, f"table/{name}$first/rename", new_table_name="second")
    call(admin, f"table/{name}$copy/clone", source_location=f"{root}/public/first.lance")
    call(admin, f"table/{name}$deep/clone", source_location=f"{name}.public.second", is_shallow=False)
    database.create_table("first", customers(2))
    admin.post(f"catalogs/{name}/refresh", 200)
    counts = {table: len(admin.rows(f"{name}.{table}")) for table in listed(admin, name)}
    assert counts == {"public.copy": 6, "public.deep": 6, "public.first": 2, "public.second": 6}
    assert "clones" in call(admin, f"table/{name}$second/drop", 409)["error"]
    for table in ("copy", "second", "deep"):
        call(admin, f"table/{name}${table}/drop")
    for dropped in reversed(admin.list_all("trash", within=name)):
        admin.delete(f"trash/{dropped['id']}")
    assert {key.split("/")[1] for key in s3.keys(root)} == {"first-2.lance"}


@pytest.mark.local
def test_only_a_deep_clone_crosses_between_a_disk_and_a_store(server, admin, s3, attach):
    name, local, back = attach(s3.settings, root=s3.new_root())["name"], server.put(customers(3)), fresh_name()
    assert "deep" in call(admin, f"table/{name}$t/clone", 400, source_location=f"db://lance/{local}")["error"]
    call(admin, f"table/{name}$t/clone", source_location=f"db://lance/{local}", is_shallow=False)
    call(admin, f"table/lance${back}/clone", source_location=f"db://{name}/t", is_shallow=False)
    assert len(admin.rows(f"{name}.public.t")) == len(admin.rows(back)) == 3


def test_registering_takes_only_a_free_place_on_the_catalogs_store(server, admin, s3, attach):
    root, other, outside = s3.new_root(), s3.new_root(), f"{s3.new_root()}/t"
    for uri in (f"{root}/own.lance", f"{other}/theirs.lance", outside):
        put(s3, uri)
    name = attach(s3.settings, root=root)["name"]
    attach(s3.settings, root=other)
    refused = ["own.lance", f"../{other.split('/')[-1]}/theirs.lance", f"{other}/theirs.lance", f"{outside}/data", root]
    for location in [*refused, "nothing", str(server.folder), f"file://{server.folder}", ".lancegate-uploads/x"]:
        call(admin, f"table/{name}$new/register", 400, location=location)
    call(admin, f"table/{name}$new/declare", 400, location="__catalogs/x/t.lance")
    assert call(admin, f"table/{name}$new/register", location=f"{outside}/")["location"] == outside
    assert len(admin.rows(f"{name}.public.new")) == 4
    attach(s3.settings, 400, root=outside.removesuffix("/t"))

    call(admin, f"table/{name}$own/deregister")
    admin.post(f"catalogs/{name}/refresh", 200)
    assert listed(admin, name) == ["public.new"]
    call(admin, f"table/{name}$again/register", location="own.lance")


def test_a_store_that_hangs_or_fails_costs_no_names_and_holds_up_no_other_catalog(server, admin, s3, attach):
    stem, released = fresh_name(), threading.Event()
    put(s3, f"{(root := s3.new_root())}/{stem}.lance")

    def hang(request):
        released.wait(120)
        return s3_error(503, "SlowDown")

    with Relay(s3.endpoint) as relay:
        name = attach(s3.settings | {"s3.endpoint": relay.url}, root=root)["name"]
        relay.instead = hang
        try:
            server.put(customers(), stem)
            if server.cluster:
                admin.post("catalogs/lance/refresh", 200)
            page = wait_until(lambda: len(found := admin.get("tables", search=stem)["results"]) == 2 and found)
            assert {each["name"]: each["rows"] for each in page} == {
                f"{name}.public.{stem}": None,
                f"lance.public.{stem}": 20,
            }
        finally:
            released.set()
        admin.post(f"catalogs/{name}/refresh", 503)
        assert listed(admin, name) == [f"public.{stem}"]
