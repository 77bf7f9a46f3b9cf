"""What matters can be seen: changes, whole values, failures, and every column at common widths."""

from uuid import uuid4

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from lancegate.core.processes import changes
from lancegate.records.audit import log
from lancegate.records.iam.models import User
from lancegate.records.jobs.models import Delivery, Schedule, Webhook
from lancegate.records.sinks.models import Sink
from lancegate_console.screens.versions import changed_words
from tests.support.console import session
from tests.support.data import customers
from tests.support.server import PASSWORD, fresh_name, grant

LONG = "The quick brown fox jumps over the lazy dog. " * 40
FITS = "element => element.scrollWidth <= element.clientWidth"


@given(st.text("ab 字\n", max_size=30), st.text("ab 字\n", max_size=30))
def test_the_marks_leave_only_what_two_texts_share(before, after):
    sides = changed_words.compare(before, after)
    assert ["".join(text for text, _ in side) for side in sides] == [before, after]
    assert len({"".join(text for text, is_changed in side if not is_changed) for side in sides}) == 1


def test_a_change_at_the_end_of_a_long_text_is_seen_and_cut_cells_open(server, visit):
    wide = {f"c{number}": ["filler of some width"] for number in range(12)}
    name = server.put(pa.table({"id": [1], **wide, "body": [LONG + "It ended well."]}))
    server.dataset(name).update({"body": repr(LONG + "It ended <b>badly.")})
    page = visit(server, viewport={"width": 1280, "height": 720})
    page.goto(f"/tables/{name}/versions/diff?from_version=1&to_version=2&key=id")
    expect(page.locator("td mark")).to_have_text(["well", "<b>badly"])
    expect(page.locator("td mark").last).to_be_in_viewport(ratio=1)

    def opens(target):
        target.click()
        expect(page.get_by_role("dialog")).to_contain_text(LONG + "It ended <b>badly.")

    opens(page.get_by_role("button", name="Open this value of body"))
    page.goto(f"/sql?sql=SELECT body FROM {name}")
    page.get_by_role("button", name="Run").click()
    opens(page.get_by_role("button", name="Open this value of body"))
    page.goto(f"/tables/{name}?column=body")
    opens(page.get_by_role("cell", name="The quick"))

    page.goto(f"/audit?table={name}")
    assert page.get_by_role("region", name="Records").evaluate(FITS)
    page.set_viewport_size({"width": 390, "height": 760})
    assert (page.locator("main").bounding_box()["width"], page.locator("html").evaluate(FITS)) == (390, True)
    expect(page.get_by_role("link", name="Jobs")).to_be_hidden()
    page.get_by_role("button", name="Menu").click()
    expect(page.get_by_role("link", name="Jobs")).to_be_in_viewport()
    assert page.problems == []


def test_no_masked_value_can_be_opened_in_a_diff(server):
    name = server.put(customers(2))
    server.dataset(name).update({"email": "'secret, and long enough to be opened'"})
    reader = server.person(grant(name, masks={"email": "redact"}), password=PASSWORD)
    page = session(server, reader.name).http.get(f"/tables/{name}/versions/diff?from_version=1&to_version=2&key=id")
    assert (page.status_code, "secret" in page.text) == (200, False)


def test_many_tags_make_no_large_page_and_each_can_be_found(server):
    name, console = server.put(customers(1)), session(server).http
    for number in range(300):
        server.dataset(name).tags.create(f"night-{number}", 1)
    assert len(console.get(f"/tables/{name}/versions").text) < 80_000
    assert "?tag=night-299" in console.get(f"/tables/{name}/versions?find=299").text


def test_a_users_page_tells_keys_apart_and_has_the_policies_of_their_groups(server, admin):
    user, group = server.person(), fresh_name("group")
    admin.post("groups", name=group, users=[user.name])
    admin.post("policies", name=group, groups=[group], statements=[grant(server.put(customers(1)))])
    console = session(server).http
    page = console.get(f"/people/users/{user.name}").text
    assert [text in page for text in (f"/policies/{group}", f"…{user.key[-4:]}")] == [True, True]
    assert f"ends in {user.key[-4:]}" in console.get(f"/people/users/{user.name}/keys/{user.key_id}/revoke").text


@pytest.mark.django_db(transaction=True)
def test_the_overview_starts_with_first_steps_and_then_names_what_fails(client):
    client.force_login(User.objects.create(name="admin", is_admin=True))
    page = client.get("/overview").text
    assert ("First steps" in page, 'class="chart' in page) == (True, False)

    tables = {name: uuid4() for name in ("table_id", "dead_letter_table_id")}
    Sink.objects.create(name="orders", error="No broker answers.", **tables)
    Schedule.objects.create(name="nightly", kind="vacuum", table_name="gone", last_error="The table has been dropped.")
    hook = Webhook.objects.create(name="pager", events=[], tables=[])
    refused = [{"error": "The receiver answered 500."}]
    delivery = Delivery.objects.create(webhook=hook, payload={}, state="failed", attempts=refused, next_attempt_at=None)
    page = client.get("/overview").text
    assert [text for text in ("No broker answers", "has been dropped", "answered 500") if text not in page] == []

    Delivery.objects.create(webhook=hook, payload={}, state="delivered", attempts=[{"error": None}])
    assert "answered 500" not in client.get("/overview").text
    assert str(delivery.id) in client.get("/jobs/webhooks/pager/deliveries").text
    Webhook.objects.update(enabled=False)
    assert str(delivery.id) not in client.get("/jobs/webhooks/pager/deliveries").text
    log.flush()
    changes.announce()
