"""Outbound webhooks, sent to a receiver of the test's own on loopback."""

from ipaddress import ip_address

from standardwebhooks import Webhook

from lancegate.records.jobs.posting import is_public
from tests.support.data import NORTH_ONLY, customers
from tests.support.jobs import ended, run_job, submit_script
from tests.support.server import fresh_name, grant, wait_until

EVENTS = ["job.finished", "job.failed", "table.committed", "tag.moved"]


def subscribe(person, url, table, events=EVENTS, status=201):
    tables = [f"lance.public.{table}"]
    return person.post("webhooks", status, name=fresh_name("hook"), url=url, events=events, tables=tables)


def ended_deliveries(person, webhook, count=1):
    def deliveries():
        found = person.list_all(f"webhooks/{webhook['name']}/deliveries")
        return len(found) >= count and all(each["state"] != "pending" for each in found) and found

    return wait_until(deliveries)


def test_each_event_of_the_chosen_tables_arrives_signed(on_folder, table, receiver):
    admin = on_folder.admin
    webhook = subscribe(admin, receiver.url, table)
    run_job(admin, "once", on_folder.put(customers()))
    done = run_job(admin, "once", table, steps=["lock", "commit"])
    ended(admin, submit_script(admin, "once", table, "refuse"))
    admin.connect().open_table(table).tags.create("good", 1)
    ended_deliveries(admin, webhook, 4)
    events = [Webhook(webhook["secret"]).verify(body, headers) for _, headers, body in receiver.requests]
    assert [event["type"] for event in events] == ["table.committed", "job.finished", "job.failed", "tag.moved"]
    committed, finished, failed, tagged = (event["data"] for event in events)
    assert (committed["table"], committed["version"], committed["user"]) == (f"lance.public.{table}", 2, "admin")
    assert (finished["job"], failed["error"], tagged["tag"]) == (done["id"], "The gate is shut.", "good")


def test_a_delivery_is_retried_under_one_id_and_follows_no_redirect(on_folder, table, receiver):
    receiver.statuses += [500, 307, 404]
    webhook = subscribe(on_folder.admin, receiver.url, table, ["job.finished"])
    run_job(on_folder.admin, "once", table, steps=["lock", "commit"])
    (delivery,) = ended_deliveries(on_folder.admin, webhook)
    assert (delivery["state"], [each["status"] for each in delivery["attempts"]]) == ("failed", [500, 307, 404])
    on_folder.admin.post(f"webhooks/{webhook['name']}/deliveries/{delivery['id']}/retry", 202)
    assert ended_deliveries(on_folder.admin, webhook)[0]["state"] == "delivered"
    assert [(path, headers["webhook-id"]) for path, headers, _ in receiver.requests] == [("/in", delivery["id"])] * 4


def test_the_outbox_outlasts_the_process_that_sends_it(on_folder, table, receiver):
    webhook = subscribe(on_folder.admin, receiver.url, table)
    (scheduler,) = on_folder.processes("scheduler")
    scheduler.kill()
    run_job(on_folder.admin, "once", table)
    assert ended_deliveries(on_folder.admin, webhook)[0]["state"] == "delivered"


def test_a_webhook_stops_sending_when_its_owner_loses_the_right(on_folder, table, receiver):
    owner = on_folder.person({"effect": "allow", "actions": ["catalog:Manage"], "resources": ["*"]})
    webhook = subscribe(owner, receiver.url, table)
    on_folder.admin.delete(f"policies/{owner.name}")
    run_job(on_folder.admin, "once", table)
    assert "not allowed" in ended_deliveries(on_folder.admin, webhook)[0]["attempts"][0]["error"]
    assert receiver.requests == []


def test_webhooks_are_for_those_who_manage_catalogs(on_folder, table, receiver):
    route = f"webhooks/{subscribe(on_folder.admin, receiver.url, table)['name']}"
    assert "secret" not in on_folder.admin.get(route)
    for person in (on_folder.person(grant(table, **NORTH_ONLY, masks={"email": "redact"})), on_folder.person()):
        subscribe(person, receiver.url, table, status=403)
        for each in ("webhooks", route, f"{route}/deliveries"):
            person.get(each, 403)
        person.post(f"{route}/secret", 403)
        person.delete(route, 403)
    for url in ("", "nonsense", receiver.url.replace("http", "ftp"), receiver.url.replace("//", "//me:pass@")):
        assert "url" in subscribe(on_folder.admin, url, table, status=400)["error"]
    assert "events" in subscribe(on_folder.admin, receiver.url, table, ["job.started"], 400)["error"]


def test_by_default_a_private_address_is_refused_even_behind_a_name(server, admin, receiver):
    table = server.put(customers())
    assert "ALLOW_PRIVATE" in subscribe(admin, receiver.url, table, status=400)["error"]
    route = f"webhooks/{subscribe(admin, receiver.url.replace('127.0.0.1', 'localhost'), table)['name']}"
    run_job(admin, "optimize", table)
    attempts = wait_until(lambda: admin.list_all(f"{route}/deliveries")[0]["attempts"])
    admin.delete(route)
    assert "ALLOW_PRIVATE" in attempts[0]["error"]
    assert receiver.requests == []


PRIVATE = (
    "0.0.0.0 127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255 "
    ":: ::1 fe80::1 fc00::1 fec0::1 ff0e::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::"
)
PUBLIC = "11.1.2.3 2a00::1 ::ffff:11.1.2.3 64:ff9b::11.1.2.3"


def test_only_addresses_on_the_internet_count_as_public():
    assert [text for text in f"{PRIVATE} {PUBLIC}".split() if is_public(ip_address(text))] == PUBLIC.split()
