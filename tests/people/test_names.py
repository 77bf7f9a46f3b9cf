"""Users' and groups' names, which can hold nearly any character."""

from urllib.parse import quote

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from lancedb import connect_catalog
from lancedb.authz import Object, Subject

from lancegate.services.naming import check_name, usable_name
from lancegate.site.bridge import _account_name
from tests.support import sql
from tests.support.console import OpenForm, session
from tests.support.server import PASSWORD, Person, fresh_name, grant

PIECES = ["%", "2F", "20", "25", "2E", "7E", "/", " ", ".", "n" * 149]
ODD = ["Ann  O'Neil, Jr.", 'a|b#c@d:e%2F?f=*&"<b>', "x\\' OR 'a' = 'a' --\\"]


@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join))
@example("a/b")
@example("n" * 200)
def test_a_providers_name_is_usable_and_no_other_can_imitate_it(text):
    check_name(name := usable_name(text), "user")
    assert name == text or usable_name(name) != name


def test_names_that_mean_something_else_are_refused(admin):
    assert "every user" in admin.post("groups", 400, name="*")["error"]
    admin.post("users", 400, name=fresh_name(), groups=["*"])
    admin.post("iam/plan", 400, file="groups: [{name: '*'}]")
    for name in ("System", ".", "..", "a/b"):
        admin.post("users", 400, name=name)


def test_no_user_shares_the_threads_of_another_account():
    users = ("", "ann", "ann canceling", "address ::1", "health checks")
    requests = [("/readyz", ""), *((path, user) for path in ("/", "/jobs/1/cancel") for user in users)]
    assert len({_account_name({"path": path, "client": ("::1", 1)}, user) for path, user in requests}) == len(requests)


@pytest.mark.parametrize("odd", ODD)
def test_an_odd_name_works_in_filters_forms_grants_and_the_exported_file(server, admin, odd):
    name = f"{fresh_name()} {odd}"
    admin.post("users", name=name, password=PASSWORD, groups=[name])
    person = Person(server, name, admin.post(f"users/{quote(name)}/keys")["secret"])
    table, other = (server.put(pa.table({"owner": [name, "another"]})) for _ in range(2))
    admin.post("policies", name=table, groups=[name], statements=[grant(table, row_filter="owner = ${user.name}")])
    assert [row["owner"] for row in person.rows(table)] == [name]
    assert sql.values(person, f"SELECT owner FROM {table} WHERE owner = current_user") == [name]

    form = OpenForm(session(server, name).http, f"/people/users/{quote(name)}/new-key")
    assert form.send(name="made in the console").status_code in (200, 302)
    assert len(admin.list_all(f"users/{quote(name)}/keys")) == 2

    flight = f"grpc://127.0.0.1:{server.port + 1}"
    authz = connect_catalog(server.url, api_key=admin.key, sql_host_override=flight).authz
    for subject in (Subject.principal_name(name), Subject.group_name(name)):
        authz.add_acl(subject=subject, object=Object.table(database="lance", name=other), privilege="SELECT")
        assert [each.subject_name for each in authz.list_acls(subject=subject)] == [name]
    assert len(person.rows(other)) == 2
    assert admin.post("iam/plan", 200, file=admin.http.get("/api/v1/iam/export").text)["changes"] == []
    for kind in ("users", "groups"):
        admin.delete(f"{kind}/{quote(name)}")
