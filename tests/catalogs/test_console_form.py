import re

import lance
from playwright.sync_api import expect

from tests.support.browser import follow
from tests.support.data import customers
from tests.support.polaris import CATALOG, CLIENT_ID, CLIENT_SECRET, Polaris
from tests.support.server import fresh_name
from tests.support.tour import serious_findings


def test_an_admin_attaches_and_changes_catalogs_and_never_sees_a_secret(server, admin, s3, visit):
    root, name, second = s3.new_root(), fresh_name("cat"), fresh_name("cat")
    lance.write_dataset(customers(), f"{root}/orders.lance", storage_options=s3.storage_options)
    page = visit(server)

    def send(button, typed):
        for label, text in typed.items():
            page.get_by_label(label, exact=True).fill(text)
        follow(page.get_by_role("button", name=button, exact=True))
        assert not [key for key in (s3.access_key, s3.secret_key, "polaris-secret") if key in page.content()]

    page.goto("/catalog/attach")
    follow(page.get_by_role("link", name="S3"))
    keys = {"Access key": s3.access_key, "Secret key": s3.secret_key}
    store = {"Endpoint": s3.endpoint, "Region": s3.region, **keys}
    send("Attach", {"Name": name, "Root": root, **store, "Secret key": "wrong", "Default namespace": "main"})
    expect(page.get_by_label("Secret key")).to_have_accessible_description(re.compile("does not accept this secret"))
    assert serious_findings(page) == []
    send("Attach", keys)
    expect(page.get_by_role("link", name="orders")).to_be_visible()

    page.goto(f"/catalog/{name}/settings")
    expect(page.get_by_label("Endpoint", exact=True)).to_have_value(s3.endpoint)
    page.get_by_label("Path-style addresses").select_option("Yes")
    send("Save", {})
    assert admin.get(f"catalogs/{name}")["s3.pathStyle"] is True
    assert len(admin.rows(f"{name}.main.orders")) == 20

    with Polaris() as polaris:
        page.goto("/catalog/attach?kind=polaris")
        account = {"Polaris URL": polaris.url, "Catalog in Polaris": CATALOG, "Client ID": CLIENT_ID}
        send("Attach", {"Name": second, "Warehouse": s3.new_root(), **store, **account, "Client secret": CLIENT_SECRET})
        page.goto(f"/catalog/{second}/settings")
        send("Save", {"Scope": "PRINCIPAL_ROLE:reader"})
        assert admin.get(f"catalogs/{second}")["polaris.scope"] == "PRINCIPAL_ROLE:reader"
        for each in (name, second):
            admin.delete(f"catalogs/{each}")
    assert page.problems == []
