"""Single sign-on in Chromium, at a Glewlwyd server."""

import pytest

from tests.support.data import clips
from tests.support.glewlwyd import CLIENT_ID, CLIENT_SECRET, glewlwyd
from tests.support.server import PASSWORD, Server, grant

pytestmark = pytest.mark.local


def test_a_person_signs_in_at_the_providers_own_pages_and_sees_their_rows(browser, tmp_path):
    from playwright.sync_api import expect

    with glewlwyd(tmp_path) as provider:
        settings = {"ISSUER": provider.issuer, "CLIENT_ID": CLIENT_ID, "CLIENT_SECRET": CLIENT_SECRET}
        settings |= {"GROUPS_CLAIM": "groups", "ATTRIBUTE_CLAIMS": "custom:tenant"}
        with (
            Server(tmp_path, **{f"OIDC_{name}": value for name, value in settings.items()}) as server,
            browser.new_context(base_url=server.url) as context,
        ):
            provider.add_client(f"{server.url}/sign-in/oidc/return")
            provider.add_user("o'brien@example.com", groups=["/staff", "/other"], tenant="south")
            table = server.put(clips([b"north", b"south"]))
            statement = grant(table, row_filter="tenant = ${user.custom:tenant}")
            server.admin.post("groups", name="staff")
            server.admin.post("policies", name="staff", groups=["staff"], statements=[statement])

            context.set_default_timeout(60_000)
            page = context.new_page()
            page.goto("/account")
            page.get_by_role("link", name="Continue with single sign-on").click()
            page.get_by_placeholder("Your username").fill("o'brien@example.com")
            page.locator("input[type=password]").fill(PASSWORD)
            page.get_by_role("button", name="OK").click()
            page.get_by_role("button", name="Continue").click()
            page.wait_for_url(f"{server.url}/account")
            expect(page.get_by_role("main")).to_contain_text("o'brien@example.com")
            rows = context.request.get(f"/api/v1/tables/{table}/rows").json()["results"]
            assert [row["tenant"] for row in rows] == ["south"]
