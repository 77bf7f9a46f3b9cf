import lancedb
import pytest
from lancedb.authz import Object, Subject

from tests.support.clients import post
from tests.support.data import NORTH_ONLY, customers
from tests.support.server import fresh_name, grant


@pytest.fixture(scope="module")
def authz(server, admin):
    flight = f"grpc://127.0.0.1:{server.port + 1}"
    return lancedb.connect_catalog(server.url, api_key=admin.key, sql_host_override=flight).authz


def may_read(person, name):
    return post(person, name, "count_rows").status_code == 200


def test_a_grant_holds_from_the_next_request_and_can_be_listed_and_revoked(server, authz):
    name, other, person = server.put(customers()), server.put(customers()), server.person()
    table, subject = Object.table(database="lance", name=name), Subject.principal_name(person.name)
    for privilege in ("SELECT", "SELECT", "INSERT", "USAGE"):
        authz.add_acl(subject=subject, object=table, privilege=privilege)
    assert (may_read(person, name), may_read(person, other)) == (True, False)
    entries = list(authz.list_acls(subject=Subject.principal_api_key(person.key)))
    assert [(each.object, each.subject_name, each.privilege) for each in entries] == [
        (str(table), person.name, privilege) for privilege in ("INSERT", "SELECT")
    ]
    authz.delete_acl(subject=entries[0].subject, object=table, privilege="SELECT")
    assert not may_read(person, name)
    assert [each.privilege for each in authz.list_acls(object=table)] == ["INSERT"]


def test_a_role_is_a_policy_and_reaches_the_members_of_a_group(server, admin, authz):
    name, person, team, role = server.put(customers()), server.person(), fresh_name("team"), fresh_name("role")
    admin.post("groups", name=team, users=[person.name])
    authz.add_role_binding(subject=Subject.group_name(team), role=role)
    assert not may_read(person, name)
    authz.add_acl(subject=Subject.role(role), object=Object.namespace(database="lance"), privilege="SELECT")
    assert may_read(person, name)
    assert admin.get(f"policies/{role}")["statements"] == [grant("lance.public.*", keeps_row_filters=True)]
    principal = authz.get_principal(Subject.principal_name(person.name))
    assert (principal.roles, [group.name for group in principal.groups]) == ([role], [team])
    group = authz.get_group(Subject.group_id(principal.groups[0].id))
    assert (group.roles, [member.id for member in group.principals]) == ([role], [principal.principal_id])
    assert [binding.subject_name for binding in authz.list_role_bindings(role=role)] == [team]
    authz.delete_role_binding(subject=Subject.group_name(team), role=role)
    assert not may_read(person, name)


def test_a_filtered_statement_is_neither_shown_as_a_grant_nor_revoked_as_one(server, authz):
    name = server.put(customers())
    person, table = server.person(grant(name, **NORTH_ONLY)), Object.table(database="lance", name=name)
    assert list(authz.list_acls(object=table)) == []
    authz.delete_acl(subject=Subject.role(person.name), object=table, privilege="SELECT")
    assert post(person, name, "count_rows").json() == 10


def test_a_grant_lifts_no_row_filter(server, authz):
    name = server.put(customers())
    person, table = server.person(grant(name, **NORTH_ONLY)), Object.table(database="lance", name=name)
    authz.add_acl(subject=Subject.principal_name(person.name), object=table, privilege="SELECT")
    assert post(person, name, "count_rows").json() == 10


def test_a_later_user_of_the_same_name_inherits_no_grant(server, admin, authz):
    subject = Subject.principal_name(name := server.person().name)
    authz.add_acl(subject=subject, object=Object.system(), privilege="OWNERSHIP")
    admin.delete(f"users/{name}")
    admin.post("users", name=name)
    authz.add_acl(subject=subject, object=Object.database("lance"), privilege="OPERATE")
    assert [(each.object, each.privilege) for each in authz.list_acls(subject=subject)] == [
        ("database:lance", "OPERATE")
    ]


@pytest.mark.parametrize(
    "fault", [{"privilege": "FLY"}, {"object": "view:lance:public$v"}, {"subject": "a:lg_private"}, {"subject": "p:x"}]
)
def test_a_bad_grant_is_refused_without_repeating_a_key(admin, fault):
    body = {"subject": "r:readers", "object": "system", "privilege": "SELECT"} | fault
    reply = admin.http.post("/admin/authz/acl/add", json=body)
    assert reply.status_code in (400, 404)
    assert "lg_private" not in reply.text
