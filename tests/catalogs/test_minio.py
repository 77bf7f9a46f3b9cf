"""MinIO, which checks regions, checksums, session tokens and session policies as AWS does."""

import os
from datetime import UTC, datetime, timedelta

import boto3
import lance
import lancedb
import pytest
from botocore.exceptions import ClientError

from lancegate.engine.storage import sts
from lancegate.engine.storage.locations import Location, S3Access
from tests.support import sql
from tests.support.data import NORTH_ONLY, clips, customers
from tests.support.jobs import run_job
from tests.support.relay import Relay
from tests.support.s3 import minio
from tests.support.server import Person, Server, grant
from tests.support.sts import ROLE

REGION = "eu-central-7"


@pytest.fixture(scope="module")
def store():
    with minio(REGION) as running:
        yield running


def put(store, uri, rows=None):
    lance.write_dataset(rows or customers(4), uri, storage_options=store.storage_options)


def test_a_missing_region_is_found_and_a_wrong_one_is_refused_with_the_right_one(admin, store, attach):
    put(store, f"{(root := store.new_root())}/t.lance", clips([b"clip"]))
    assert REGION in attach(store.settings | {"s3.region": "eu-west-1"}, 400, root=root)["error"]
    catalog = attach(store.settings | {"s3.region": None}, root=root)
    table, route = f"{catalog['name']}.public.t", f"catalogs/{catalog['name']}"
    assert (catalog["s3.region"], len(admin.rows(table)), admin.blob(table, 0).content) == (REGION, 1, b"clip")
    assert REGION in admin.patch(route, 400, **{"s3.region": "us-west-2"})["error"]
    assert admin.patch(route, **{"s3.region": None})["s3.region"] == REGION


def test_a_drop_deletes_in_bulk_with_the_checksum_that_older_releases_demand(admin, store, attach):
    put(store, f"{(root := store.new_root())}/t.lance")
    with Relay(store.endpoint) as relay:
        name = attach(store.settings | {"s3.endpoint": relay.url}, root=root)["name"]
        sql.status(admin, f"DROP TABLE {name}.public.t PURGE")
    assert store.keys(root) == []
    assert {"Content-MD5" in request.headers for request in relay.requests if "delete" in request.query} == {True}


@pytest.mark.parametrize(
    ("bucket", "host", "asked"),
    [
        ("plain", "localhost", "plain.localhost"),
        ("with.dots", "localhost", "localhost"),
        ("by-ip", "127.0.0.1", "127.0.0.1"),
    ],
)
def test_both_clients_put_a_bucket_in_the_hosts_name_only_where_it_fits(store, monkeypatch, bucket, host, asked):
    """They reach the store through a proxy on loopback, so no name is looked up."""
    store.client.create_bucket(Bucket=bucket)
    with Relay(store.endpoint) as proxy:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("http_proxy", proxy.url)
        endpoint = store.endpoint.replace("127.0.0.1", host)
        access = S3Access(endpoint, REGION, store.access_key, store.secret_key, path_style=False, timeout_seconds=60)
        place = Location(f"s3://{bucket}/t.lance", access)
        assert place.probe(write=True)
        assert (
            lance.write_dataset(customers(2), place.lance_uri, storage_options=place.storage_options).count_rows() == 2
        )
    assert {request.headers["Host"].partition(":")[0] for request in proxy.requests} == {asked}


@pytest.mark.local
def test_a_catalogs_own_keys_and_the_machines_session_do_not_mix(store, tmp_path, monkeypatch):
    own, machines = store.new_root(), store.new_root()
    role = sts.Role(ROLE, store.location(own).s3)
    lease = sts.assume(role, "machine", sts.session_policy(role, machines, sts.Reach.DELETE), 900)
    for root in (own, f"{machines}/lake"):
        put(store, f"{root}/t.lance", clips([b"clip"]))
    variables = {"AWS_ACCESS_KEY_ID": lease.store.access_key, "AWS_SECRET_ACCESS_KEY": lease.store.secret_key}
    variables |= {
        "AWS_SESSION_TOKEN": lease.token,
        "TOKEN": "of something else",
        "AWS_ENDPOINT_URL_S3": "http://127.0.0.1:1",
    }
    with monkeypatch.context() as patched:
        for name, value in variables.items():
            patched.setenv(name, value)
        server = Server(tmp_path, S3_TIMEOUT_SECONDS=60).start()
    try:
        admin, keyless = server.admin, {"s3.accessKey": None, "s3.secretKey": None, "s3.useMachineCredentials": True}
        admin.post("catalogs", name="own", root=own, **store.settings)
        admin.post("catalogs", name="machines", root=f"{machines}/lake", **store.settings | keyless)
        for table in ("own.public.t", "machines.public.t"):
            assert (admin.blob(table, 0).content, sql.values(admin, f"SELECT id FROM {table}")) == (b"clip", [0])
            assert run_job(admin, "index", table, column="id", type="btree")
    finally:
        server.stop()


def test_the_store_holds_vended_credentials_to_their_table_and_their_actions(server, admin, store, attach):
    root = store.new_root()
    for name in ("t", "t.lance2"):
        put(store, f"{root}/{name}.lance")
    catalog, top = attach(store.settings | {"s3.roleArn": ROLE}, root=root)["name"], root.split("/")[-1]
    table, place = f"{catalog}.public.t", [catalog, "public"]

    def vended(person, status=200):
        reply = person.http.post(f"/v1/table/{catalog}$public$t/describe", json={"vend_credentials": True})
        assert reply.status_code == status, reply.text
        return reply.json().get("storage_options")

    def reach(person):
        options = vended(person)
        keys = [options[f"aws_{name}"] for name in ("access_key_id", "secret_access_key", "session_token", "region")]
        client, theirs = (
            boto3.Session(*keys).client("s3", endpoint_url=options["aws_endpoint"]),
            f"{top}/t.lance2.lance",
        )
        calls = {
            "list": lambda at: client.list_objects_v2(Bucket=store.bucket, Prefix=f"{at}/"),
            "get": lambda at: client.get_object(Bucket=store.bucket, Key=f"{at}/{store.keys(f's3://lake/{at}')[0]}"),
            "put": lambda at: client.put_object(Bucket=store.bucket, Key=f"{at}/x", Body=b""),
            "delete": lambda at: client.delete_object(Bucket=store.bucket, Key=f"{at}/x"),
        }

        def works(call, at):
            try:
                call(at)
            except ClientError as error:
                return error.response["Error"]["Code"] != "AccessDenied" and pytest.fail(str(error))
            return True

        assert [verb for verb, call in calls.items() if works(call, theirs)] == []
        assert not works(calls["list"], top)
        return " ".join(verb for verb, call in calls.items() if works(call, f"{top}/t.lance"))

    reader, writer = (server.person(grant(table, f"data:{each} storage:Direct")) for each in ("SelectTable", "*"))
    assert [reach(each) for each in (reader, writer, admin)] == ["list get", "list get put", "list get put delete"]
    assert vended(server.person(grant(table, "*", masks={"email": "redact"}, **NORTH_ONLY))) is None
    assert vended(server.person(), 403) is None

    ends = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
    assert (
        reach(Person(server, reader.name, admin.post(f"users/{reader.name}/keys", expires_at=ends)["secret"]))
        == "list get"
    )

    direct = lancedb.connect_namespace("rest", {"uri": server.url, "headers.x-api-key": admin.key})
    direct.create_table("made", customers(5), namespace_path=place)
    direct.open_table("made", namespace_path=place).add(customers(2, 5))
    assert len(admin.rows(f"{catalog}.public.made")) == 7


def test_the_store_refuses_a_session_whose_key_has_ended(store):
    put(store, uri := f"{store.new_root()}/t.lance")
    role = sts.Role(ROLE, store.location(uri).s3)
    policy = sts.session_policy(role, uri, sts.Reach.READ, ends=datetime.now(UTC) - timedelta(seconds=5))
    with pytest.raises(Exception, match=r"403|AccessDenied"):
        lance.dataset(uri, storage_options=sts.assume(role, "late", policy, 900).storage_options(uri))
