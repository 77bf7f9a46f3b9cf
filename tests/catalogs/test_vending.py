import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import boto3
import lance
import lancedb
import pytest
from botocore.exceptions import ClientError
from hypothesis import given
from hypothesis import strategies as st

from lancegate.core.errors import Unsupported
from lancegate.engine.storage import sts
from lancegate.engine.storage.s3_access import S3Access
from tests.support.clients import rest_client
from tests.support.data import NORTH_ONLY, customers
from tests.support.server import Person, free_ports, fresh_name, grant
from tests.support.sts import ROLE, allows, guarded_moto, is_for_sts
from tests.support.writes import keyed

READ, WRITE = "data:SelectTable storage:Direct", "data:* storage:Direct"


def sts_error(status, code):
    return status, {}, f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>".encode()


@pytest.fixture(scope="module")
def lake(admin):
    with guarded_moto() as guard:
        store, name = guard.store, fresh_name("cat")
        settings, root = store.settings | {"s3.roleArn": ROLE}, store.new_root()

        def put(table=None, rows=None):
            table = table or fresh_name()
            lance.write_dataset(rows or customers(), f"{root}/{table}.lance", storage_options=store.storage_options)
            return table

        def send(person, table, action="describe", status=200, **body):
            reply = person.http.post(f"/v1/table/{name}|public|{table}/{action}?delimiter=|", json=body)
            assert reply.status_code == status, reply.text
            assert store.access_key not in reply.text
            assert store.secret_key not in reply.text
            return reply.json()

        def reach(person, table):
            """What the store lets vended credentials do to a table."""
            policy = guard.sessions[send(person, table)["storage_options"]["aws_session_token"]]["Policy"]
            file = f"{root.removeprefix('s3://')}/{table}.lance/data/x"
            return "".join(verb[0] for verb in ("Get", "Put", "Delete") if allows(policy, f"s3:{verb}Object", file))

        put("t"), put("t.lance2")
        admin.post("catalogs", name=name, root=root, **settings)
        yield SimpleNamespace(
            guard=guard, name=name, root=root, settings=settings, put=put, send=send, reach=reach, all=f"{name}.*"
        )
        admin.delete(f"catalogs/{name}")


def directly(person):
    return lancedb.connect_namespace("rest", {"uri": person.server.url, "headers.x-api-key": person.key})


def test_an_admin_creates_writes_and_reads_on_storage_with_no_keys_of_their_own(admin, lake):
    place, name = [lake.name, "public"], fresh_name()
    directly(admin).create_table(name, customers(5), namespace_path=place)
    table = directly(admin).open_table(name, namespace_path=place)
    table.add(customers(2, 5))
    assert table.count_rows() == len(admin.rows(f"{lake.name}.public.{name}")) == 7
    assert lance.dataset(namespace_client=rest_client(admin), table_id=[*place, name]).count_rows() == 7


def test_a_reader_reaches_one_table_and_cannot_change_it(server, admin, lake):
    reader = server.person(grant(f"{lake.name}.public.t", READ))
    table = directly(reader).open_table("t", namespace_path=[lake.name, "public"])
    assert table.to_arrow() == customers()
    with pytest.raises(Exception, match=r"403|AccessDenied"):
        table.add(customers(1, 50))

    options = lake.send(reader, "t", vend_credentials=True)["storage_options"]
    assert 0 < int(options["expires_at_millis"]) / 1000 - time.time() <= 900
    assert lake.guard.sessions[options["aws_session_token"]]["RoleSessionName"] == f"lancegate-{reader.name}"
    keys = [options[f"aws_{name}"] for name in ("access_key_id", "secret_access_key", "session_token", "region")]
    client = boto3.Session(*keys).client("s3", endpoint_url=options["aws_endpoint"])
    top = lake.root.split("/")[-1]
    assert client.list_objects_v2(Bucket="lake", Prefix=f"{top}/t.lance/")["Contents"]
    for prefix in ("", f"{top}/", f"{top}/t.lance", f"{top}/t.lance2.lance/"):
        with pytest.raises(ClientError, match="AccessDenied"):
            client.list_objects_v2(Bucket="lake", Prefix=prefix)
    neighbour = lake.guard.store.keys(f"{lake.root}/t.lance2.lance")[0]
    with pytest.raises(ClientError, match="AccessDenied"):
        client.get_object(Bucket="lake", Key=f"{top}/t.lance2.lance/{neighbour}")

    log = admin.list_all("audit", user=reader.name)
    assert ("storage:Direct", "credentials to read") in {(each["action"], each["detail"]) for each in log}
    assert not [key for key in keys[:3] if key in f"{log}{server.log.read_text()}"]
    assert "storage_options" not in lake.send(reader, "t", vend_credentials=False)
    admin.delete(f"policies/{reader.name}")
    lake.send(reader, "t", status=403, vend_credentials=True)


def test_nobody_whom_a_rule_binds_gets_credentials(server, stranger, lake):
    before = len(lake.guard.sessions)
    both = {"masks": {"email": "redact"}, **NORTH_ONLY}
    for actions, rules in (("*", both), ("*", NORTH_ONLY), ("*", {"masks": both["masks"]}), ("data:* table:*", {})):
        person = server.person(grant(lake.all, actions, **rules))
        assert not {"storage_options", "location"} & lake.send(person, "t", vend_credentials=True).keys()
        lake.send(person, "new", "declare", 403, vend_credentials=True)
        with pytest.raises(Exception, match=r"(?i)location"):
            directly(person).open_table("t", namespace_path=[lake.name, "public"])
    lake.send(stranger, "t", status=403, vend_credentials=True)
    with pytest.raises(Exception, match="not allowed"):
        directly(stranger).open_table("t", namespace_path=[lake.name, "public"])
    assert len(lake.guard.sessions) == before


def test_credentials_allow_no_more_than_the_callers_actions(server, admin, lake):
    no_drop = grant(lake.all, "table:Drop") | {"effect": "deny"}
    for expected, *statements in (
        ("G", grant(lake.all, f"{READ} data:InsertTable")),
        ("G", grant(lake.all, READ), grant(lake.all, "data:*", **NORTH_ONLY)),
        ("G", grant(lake.all, "*"), no_drop),
        ("GP", grant(lake.all, WRITE)),
        ("GPD", grant(lake.all, f"{WRITE} table:Maintain")),
    ):
        assert lake.reach(server.person(*statements), "t") == expected

    protected, fresh = lake.put(), lake.put(rows=keyed())
    assert lake.reach(admin, protected) == lake.reach(admin, fresh) == "GPD"
    admin.patch(f"tables/{lake.name}.public.{protected}/protection", protected=True)
    admin.post(f"tables/{lake.name}.public.{fresh}/lsm", sharding="unsharded")
    assert lake.reach(admin, protected) == lake.reach(admin, fresh) == "G"
    admin.patch(f"catalogs/{lake.name}", read_only=True)
    try:
        assert lake.reach(admin, "t") == "G"
    finally:
        admin.patch(f"catalogs/{lake.name}", read_only=False)


def test_a_clones_source_is_reached_only_by_those_who_may_read_it(server, admin, lake):
    lake.send(admin, clone := fresh_name(), "clone", source_location=f"{lake.name}.public.t")
    place = [lake.name, "public"]
    assert directly(admin).open_table(clone, namespace_path=place).to_arrow() == customers()
    person = server.person(grant(f"{lake.name}.public.{clone}", READ))
    with pytest.raises(Exception, match=r"403|AccessDenied"):
        directly(person).open_table(clone, namespace_path=place).to_arrow()


def test_a_direct_writer_cannot_make_the_server_read_another_table(server, admin, lake):
    name, options = fresh_name(), lake.guard.store.storage_options
    writer, table = server.person(grant(f"{lake.name}.public.{name}", "*")), f"{lake.name}.public.{name}"
    location = lake.send(writer, name, "declare")["location"]
    # The manifest lies under the writer's own prefix, so the store has no reason to refuse it.
    lance.dataset(f"{lake.root}/t.lance", storage_options=options).shallow_clone(location, 1, storage_options=options)
    assert "outside its own location" in writer.get(f"tables/{table}/rows", 422)["error"]
    lake.send(writer, name, "deregister")
    lake.send(writer, name, "register", 403, location=location)
    lake.send(admin, name, "register", location=location)
    assert len(admin.rows(table)) == 20
    admin.post(f"tables/{table}/branches", name="b")
    assert len(admin.rows(table, branch="b")) == 20


def test_a_folder_that_a_namespace_could_get_is_only_for_those_who_may_reach_that_namespace(server, lake):
    name, folder = fresh_name(), fresh_name()
    narrow, wide = (server.person(grant(each, "*")) for each in (f"{lake.name}.public.{name}", lake.all))
    assert "end it in .lance" in lake.send(narrow, name, "declare", 403, location=folder)["error"]
    assert "storage_options" in lake.send(narrow, name, "declare", location=f"{lake.root}-{folder}")
    assert "storage_options" in lake.send(wide, fresh_name(), "declare", location=folder)


def test_credentials_end_with_the_key_that_asked(server, lake):
    name, ends = server.person(grant(lake.all, READ)).name, datetime.now(UTC) + timedelta(minutes=5)
    brief = Person(server, name, server.admin.post(f"users/{name}/keys", expires_at=ends.isoformat())["secret"])
    options = lake.send(brief, "t")["storage_options"]
    assert int(options["expires_at_millis"]) == int(ends.timestamp() * 1000)
    policy, file = lake.guard.sessions[options["aws_session_token"]]["Policy"], f"{lake.root[5:]}/t.lance/x"
    assert allows(policy, "s3:GetObject", file)
    assert not allows(policy, "s3:GetObject", file, now=ends)


def test_a_name_with_a_wildcard_or_a_variable_gets_no_credentials(admin, lake):
    for name in ("*", "t${aws:userid}"):
        lake.put(name)
        before = len(lake.guard.sessions)
        assert "other tables" in lake.send(admin, name, status=406, vend_credentials=True)["error"]
        assert "location" in lake.send(admin, name, vend_credentials=False)
        assert len(lake.guard.sessions) == before
    lake.send(admin, "wide", "declare", 406, location=f"{lake.root}-*/x.lance")
    lake.send(admin, "wide", status=404)


_NAMES = st.text('ab*?${}"\\:é .', min_size=1, max_size=5)


@given(_NAMES, _NAMES)
def test_no_name_widens_a_policy(name, other):
    role = sts.Role(ROLE, S3Access("http://127.0.0.1:1", "us-east-1", "key", "secret"))
    if set(name) & set("*?$"):
        with pytest.raises(Unsupported):
            sts.session_policy(role, "s3://lake/fine", sts.Reach.READ, [f"s3://lake/{name}"])
        return
    policy = sts.session_policy(role, f"s3://lake/{name}", sts.Reach.DELETE)
    for each in (name, other, name + other):
        assert allows(policy, "s3:GetObject", f"lake/{each}/file") == (each == name)
        assert allows(policy, "s3:ListBucket", "lake", f"{each}/") == (each == name)


def test_a_failing_sts_gives_no_keys_and_leaves_no_declared_table(server, lake):
    person = server.person(grant(lake.all, "*"))
    try:
        for answer, status in ((sts_error(403, "AccessDenied"), 422), (sts_error(400, "Throttling"), 503)):
            lake.guard.instead = lambda request, answer=answer: is_for_sts(request) and answer
            assert "STS" in lake.send(person, "t", status=status)["error"]
            lake.send(person, "late", "declare", status)
    finally:
        lake.guard.instead = lambda request: None
    assert "storage_options" in lake.send(person, "late", "declare")
    assert "storage_options" in lake.send(person, "late")


def test_attaching_tests_the_role_and_with_no_role_nothing_is_vended(admin, lake, attach):
    guard, root = lake.guard, lake.guard.store.new_root()
    closed = {"s3.stsEndpoint": f"http://127.0.0.1:{free_ports(1)}"}
    assert "STS does not answer" in attach(lake.settings | closed, 400, root=root)["error"]
    try:
        for answer, words in ((sts_error(403, "AccessDenied"), "its role"), ((200, {}, b"<html/>"), "as STS does")):
            guard.instead = lambda request, answer=answer: is_for_sts(request) and answer
            assert words in attach(lake.settings, 400, root=root)["error"]
        guard.instead, guard.is_careless = lambda request: None, True
        assert "ignores session policies" in attach(lake.settings, 400, root=root)["error"]
    finally:
        guard.instead, guard.is_careless = lambda request: None, False

    name = attach(guard.store.settings, root=root)["name"]
    reply = admin.http.post(f"/v1/table/{name}$t/declare", json={"vend_credentials": True})
    assert reply.json().keys() == {"location", "properties"}
