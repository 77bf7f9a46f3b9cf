import time
from urllib.parse import parse_qs, quote, urlsplit

import httpx
import jwt
import oidc_provider_mock
import pyarrow as pa
import pytest

from tests.support import sql
from tests.support.agents import Agent
from tests.support.console import session
from tests.support.data import clips
from tests.support.server import Person, Server, fresh_name, grant

CLIENT = "lancegate"


@pytest.fixture(scope="module")
def provider():
    with (
        oidc_provider_mock.run_server_in_thread() as running,
        httpx.Client(base_url=f"http://127.0.0.1:{running.server_port}", trust_env=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def federated(tmp_path_factory, provider):
    settings = {"ISSUER": str(provider.base_url).rstrip("/"), "CLIENT_ID": CLIENT, "CLIENT_SECRET": "secret"}
    settings |= {
        "GROUPS_CLAIM": "groups",
        "ATTRIBUTE_CLAIMS": "tenant,custom:tenant,https://example.com/tenant,org.unit",
    }
    with Server(
        tmp_path_factory.mktemp("oidc"), **{f"OIDC_{name}": value for name, value in settings.items()}
    ) as running:
        running.put(clips([b"north", b"south"]), "clips")
        running.admin.post("groups", name="readers")
        statement = grant("clips", row_filter="tenant = ${user.tenant}")
        running.admin.post("policies", name="readers", groups=["readers"], statements=[statement])
        yield running


def identity(provider, **claims):
    subject = fresh_name("subject")
    provider.put(f"/users/{subject}", json=claims).raise_for_status()
    return subject


def token_of(provider, subject, client=CLIENT, **options):
    request = {"client_id": client, "redirect_uri": "http://127.0.0.1/unused"}
    asked = request | {"response_type": "code", "scope": "openid profile"}
    granted = provider.post("/oauth2/authorize", params=asked, data={"sub": subject}, **options)
    (code,) = parse_qs(urlsplit(granted.headers["location"]).query)["code"]
    exchange = request | {"grant_type": "authorization_code", "code": code, "client_secret": "secret"}
    return provider.post("/oauth2/token", data=exchange, **options).json()["id_token"]


def bearer(server, token):
    person = Person(server, "", None)
    person.http.headers["authorization"] = f"Bearer {token}"
    return person


def browser_sign_in(server, provider, subject):
    person = Person(server, subject, None)
    at_provider = person.http.get("/sign-in/oidc?next=/account").headers["location"]
    back = provider.post(at_provider, data={"sub": subject}).headers["location"]
    return person, person.http.get(back, follow_redirects=True)


def test_the_console_signs_in_through_the_provider_with_listed_claims_only(federated, provider):
    subject = identity(provider, groups=["readers", "unknown"], tenant="north", level=9, is_admin=True)
    person, page = browser_sign_in(federated, provider, subject)
    assert page.url.path == "/account"
    assert (
        person.get("me").items()
        >= {"groups": ["readers"], "attributes": {"tenant": "north"}, "is_admin": False}.items()
    )
    assert [person.blob("clips", key).status_code for key in (0, 1)] == [200, 404]
    assert (
        "did not sign you in"
        in federated.nobody.http.get("/sign-in/oidc/return?code=x&state=y", follow_redirects=True).text
    )


def test_a_token_from_another_sign_in_is_refused(federated, provider):
    person = Person(federated, "", None)
    at_provider = person.http.get("/sign-in/oidc").headers["location"].replace("&nonce=", "&nonce=another")
    back = provider.post(at_provider, data={"sub": identity(provider)}).headers["location"]
    assert "another sign-in" in person.http.get(back, follow_redirects=True).text
    person.get("me", 401)


def test_an_agent_with_no_key_is_told_where_to_sign_in_and_its_token_works(federated, provider):
    challenge = federated.nobody.http.post("/mcp", json={}).headers["www-authenticate"]
    described = federated.nobody.http.get(challenge.split('"')[1]).json()
    assert described["resource"] == f"{federated.url}/mcp"
    assert described["authorization_servers"] == [str(provider.base_url).rstrip("/")]
    token = token_of(provider, identity(provider, groups=["readers"], tenant="south"))
    assert Agent(Person(federated, "", token)).rows("sql", sql="SELECT id FROM clips") == [{"id": 1}]


def test_a_bearer_token_works_and_an_older_one_brings_no_group_back(federated, provider):
    subject = identity(provider, groups=["readers"], tenant="south")
    older = bearer(federated, token_of(provider, subject))
    assert [older.blob("clips", key).status_code for key in (0, 1)] == [404, 200]
    time.sleep(1.1)  # tokens are dated to the second
    provider.put(f"/users/{subject}", json={"groups": []})
    assert bearer(federated, token_of(provider, subject)).get("me")["groups"] == []
    assert older.blob("clips", 1).status_code == 403
    federated.admin.patch(f"users/{subject}", is_active=False)
    older.get("me", 401)


@pytest.mark.parametrize("name", ["admin", "system"])
def test_an_outside_identity_never_takes_an_account_by_its_name(federated, provider, name):
    subject = identity(provider, preferred_username=name)
    bearer(federated, token_of(provider, subject)).get("me", 401)
    person, page = browser_sign_in(federated, provider, subject)
    assert "cannot have an account" in page.text
    person.get("me", 401)


def test_signature_issuer_audience_and_expiry_are_checked(federated, provider):
    subject = identity(provider)
    good = token_of(provider, subject)
    claims = jwt.decode(good, options={"verify_signature": False})
    other_body = token_of(provider, identity(provider)).split(".")[1]
    refused = {
        "Signature": ".".join([good.split(".")[0], other_body, good.split(".")[2]]),
        "alg": jwt.encode(claims, None, "none"),
        "Audience": token_of(provider, subject, client="another"),
        "issuer": token_of(provider, subject, headers={"host": "localhost:1"}),
        "expired": token_of(provider, identity(provider, exp=1)),
    }
    for cause, token in refused.items():
        assert cause in bearer(federated, token).get("me", 401)["error"]
    assert bearer(federated, good).get("me")["name"] == subject


def test_a_provider_whose_clock_is_a_little_ahead_is_believed(federated, provider):
    def status(seconds):
        then = int(time.time()) + seconds
        return bearer(federated, token_of(provider, identity(provider, nbf=then, iat=then))).http.get("/api/v1/me")

    assert [status(seconds).status_code for seconds in (30, 600)] == [200, 401]


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("auth0|5f7c8ec7", None),
        ("ann_example.com#EXT#@corp.onmicrosoft.com", None),
        ("o'brien@example.com", None),
        ("-AbC_dEf", None),
        ('CORP\\Zoë "Z" <b>?', None),
        ("x' OR 'a' = 'a", None),
        ("repo:acme/data:ref", "repo:acme%2Fdata:ref"),
        ("admin ", "admin%20"),
        ("..", "%2E%2E"),
    ],
)
def test_a_name_as_providers_give_it_works_in_filters_routes_and_pages(federated, provider, given, name):
    admin, name = federated.admin, name or given
    person = bearer(federated, token_of(provider, identity(provider, preferred_username=given)))
    assert person.get("me")["name"] == name
    table = federated.put(pa.table({"owner": [name, "another"]}))
    admin.post("policies", name=table, users=[name], statements=[grant(table, row_filter="owner = ${user.name}")])
    assert sql.values(person, f"SELECT owner FROM {table}") == [name]
    assert admin.get(f"users/{quote(name)}")["name"] == name
    pages = session(federated).http
    assert [pages.get(each).status_code for each in ("/people", f"/people/users/{quote(name)}")] == [200, 200]


def test_long_names_that_begin_alike_stay_apart(federated, provider):
    tokens = (token_of(provider, identity(provider, preferred_username="n" * 200 + end)) for end in "ab")
    assert len({bearer(federated, token).get("me")["name"] for token in tokens}) == 2


def test_a_groups_path_names_that_group_and_no_other(federated, provider):
    for name in ("partners", "partners%2Freaders", "partners:readers", "Sales Team"):
        federated.admin.post("groups", name=name)
    for given, groups in (
        (["/readers", "Sales Team", 7], ["Sales Team", "readers"]),
        (["/partners/readers"], ["partners%2Freaders"]),
        (["/partners:readers", "partners%2Freaders"], ["partners:readers"]),
    ):
        assert (
            sorted(bearer(federated, token_of(provider, identity(provider, groups=given))).get("me")["groups"])
            == groups
        )


@pytest.mark.parametrize("attribute", ["custom:tenant", "https://example.com/tenant", "org.unit"])
def test_a_claim_with_a_prefix_or_a_path_reaches_a_row_filter(federated, provider, attribute):
    subject = identity(provider, **({"org": {"unit": "south"}} if attribute == "org.unit" else {attribute: "south"}))
    person = bearer(federated, token_of(provider, subject))
    assert person.get("me")["attributes"] == {attribute: "south"}
    statement = grant("clips", row_filter=f"tenant = ${{user.{attribute}}}")
    federated.admin.post("policies", name=subject, users=[subject], statements=[statement])
    assert sql.values(person, "SELECT id FROM clips") == [1]


def grow_old(server, name, *fields):
    server.execute(f"UPDATE iam_user SET {', '.join(f'{field} = 1' for field in fields)} WHERE name = '{name}'")
    server.admin.post("groups", name=fresh_name())  # any change ends what the server has cached


def test_a_token_with_no_groups_claim_keeps_the_groups_for_as_long_as_they_are_believable(federated, provider):
    subject = identity(provider, groups=["readers"])
    bearer(federated, token_of(provider, subject)).get("me")
    provider.put(f"/users/{subject}", json={})
    grow_old(federated, subject, "claims_issued_at")
    silent = bearer(federated, token_of(provider, subject))
    assert silent.get("me")["groups"] == ["readers"]
    grow_old(federated, subject, "groups_issued_at")
    assert "groups" in silent.get("me", 401)["error"]
    overflowing = identity(provider, _claim_names={"groups": "src1"})
    assert "not known" in bearer(federated, token_of(provider, overflowing)).get("me", 401)["error"]


def test_keys_and_sessions_lapse_without_a_sign_in_and_return_with_one(federated, provider):
    subject = identity(provider, groups=["readers"], tenant="north")
    browser, _ = browser_sign_in(federated, provider, subject)
    program = Person(federated, subject, federated.admin.post(f"users/{subject}/keys")["secret"])
    assert program.blob("clips", 0).status_code == 200
    grow_old(federated, subject, "claims_issued_at", "groups_issued_at")
    assert [each.blob("clips", 0).status_code for each in (program, browser)] == [401, 401]
    assert "LANCEGATE_OIDC_RENEW_DAYS" in program.get("me", 401)["error"]
    assert "/sign-in" in browser.http.get("/account").headers["location"]
    browser_sign_in(federated, provider, subject)
    assert program.blob("clips", 0).status_code == 200
