import pytest

from tests.support.console import session, submit
from tests.support.data import NORTH_ONLY, clips, customers
from tests.support.server import PASSWORD, grant

ADMIN_PAGES = ["/people", "/people/new-user", "/people/users/admin", "/people/new-policy", "/audit", "/catalog/attach"]


@pytest.fixture(scope="module")
def table(server):
    return server.put(customers())


def test_each_person_sees_their_own_share_of_every_table_page(server, table):
    analyst = server.person(grant(table, **NORTH_ONLY, masks={"email": "redact"}), password=PASSWORD)
    people = ("admin", analyst.name, server.person(password=PASSWORD).name)
    admin, analyst, stranger = (session(server, name).http for name in people)
    assert "secret-1" in admin.get(f"/tables/{table}").text
    for page in (f"/tables/{table}{tail}" for tail in ("", "/schema", "/count", "/rows/0")):
        reply = analyst.get(page)
        assert (reply.status_code, "secret" in reply.text) == (200, False)
        assert stranger.get(page).status_code == 403
        assert server.nobody.http.get(page).headers["location"].startswith("/sign-in")
    assert analyst.get(f"/tables/{table}/rows/1").status_code == 404
    assert table not in stranger.get("/catalog").text
    for page in ADMIN_PAGES:
        assert (admin.get(page).status_code, analyst.get(page).status_code) == (200, 403)


def test_the_cookie_reads_blobs_until_sign_out_and_writes_only_with_its_token(server):
    name, person = server.put(clips([b"x"])), session(server)
    cookie = {"cookie": f"lancegate_session={person.http.cookies['lancegate_session']}"}
    assert server.nobody.blob(name, 0, cookie).content == b"x"
    assert "CSRF" in person.post("groups", 403, name="forged")["error"]
    submit(person.http, "/sign-out")
    assert server.nobody.blob(name, 0, cookie).status_code == 401


def test_sign_in_never_leads_to_another_site(server):
    client = session(server).http
    assert submit(client, "/sign-in?next=//example.org/", name="admin", password=PASSWORD).headers["location"] == "/"
