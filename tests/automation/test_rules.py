"""Schedules and triggers."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from standardwebhooks import Webhook

from lancegate.core.errors import InvalidInput
from lancegate.services.automation.schedules import next_time
from tests.support.data import NORTH_ONLY
from tests.support.jobs import at_stage, ended, submit_script
from tests.support.server import fresh_name, grant, wait_until

MAINTAIN = "data:SelectTable table:Maintain"
EVERY_SECOND = "* * * * * *"


def make(person, route, table, status=201, **more):
    return person.post(route, status, name=fresh_name("rule"), job={"kind": "chore", "table": table}, **more)


def deliver(server, trigger, message="m", body=b"{}", age=0, secret=None):
    when = datetime.now(UTC) - timedelta(seconds=age)
    signature = Webhook(secret or trigger["secret"]).sign(message, when, body)
    headers = {"webhook-id": message, "webhook-timestamp": str(int(when.timestamp())), "webhook-signature": signature}
    return server.nobody.http.post(trigger["url"], content=body, headers=headers)


@pytest.mark.parametrize(
    ("cron", "zone", "after", "expected"),
    [
        ("30 3 * * *", "Asia/Seoul", "2026-01-01T00:00Z", "2026-01-01T18:30Z"),
        ("30 2 * * *", "America/New_York", "2026-03-08T05:00Z", "2026-03-08T07:00Z"),  # 02:30 is skipped that day
        ("30 1 * * *", "America/New_York", "2026-11-01T05:30Z", "2026-11-02T06:30Z"),  # 01:30 comes twice that day
        ("30 1 * * *", "America/New_York", "2026-11-01T06:10Z", "2026-11-02T06:30Z"),
    ],
)
def test_a_daily_schedule_fires_once_a_day_in_its_own_zone(cron, zone, after, expected):
    assert next_time(cron, zone, datetime.fromisoformat(after)) == datetime.fromisoformat(expected)


FIELDS = st.one_of(st.sampled_from(["*", "1", "*/7", "2-5"]), st.text("0123456789*/-,LW#", min_size=1, max_size=4))


@given(st.lists(FIELDS, min_size=4, max_size=6), st.sampled_from(["UTC", "Australia/Lord_Howe", "../x", "Europe", ""]))
def test_any_schedule_gives_a_later_time_or_a_plain_refusal(fields, zone):
    now = datetime(2026, 4, 4, 14, 45, tzinfo=UTC)
    try:
        outcome = next_time(" ".join(fields), zone, now) > now
    except InvalidInput as error:
        outcome = error.field in ("cron", "time_zone")
    assert outcome


def test_a_schedule_queues_jobs_as_its_owner_and_says_why_when_it_cannot(on_folder, table):
    owner = on_folder.person(grant(table, MAINTAIN))
    route = f"schedules/{make(owner, 'schedules', table, cron=EVERY_SECOND, time_zone='Asia/Seoul')['name']}"
    job = ended(owner, {"id": wait_until(lambda: owner.get(route)["last_job"])})
    assert (job["result"]["user"], job["origin"]) == (owner.name, route.replace("s/", " "))
    on_folder.admin.delete(f"policies/{owner.name}")
    assert "not allowed" in wait_until(lambda: owner.get(route)["last_error"])
    assert owner.patch(route, enabled=False)["next_run_at"] is None
    owner.patch(route, 403, enabled=True)
    assert on_folder.admin.patch(route, enabled=True, cron="0 0 1 1 *")["user"] == "admin"
    on_folder.admin.delete(route)
    on_folder.admin.get(route, 404)


def test_a_rule_that_cannot_work_is_refused_when_saved(on_folder, table):
    admin = on_folder.admin
    assert "cron" in make(admin, "schedules", table, 400, cron="61 * * * *")["error"]
    assert "time_zone" in make(admin, "schedules", table, 400, cron="0 * * * *", time_zone="Mars")["error"]
    bad_job = {"kind": "optimize", "table": table, "options": {"speed": 11}}
    assert "speed" in admin.post("triggers", 400, name="bad", job=bad_job)["error"]
    assert "kind" in admin.post("triggers", 400, name="bad", job={"kind": "import", "table": table})["error"]
    admin.post("triggers", 409, name=make(admin, "triggers", table)["name"], job={"kind": "once", "table": table})


@pytest.mark.parametrize(("kind", "more"), [("triggers", {}), ("schedules", {"cron": "0 0 1 1 *"})])
def test_maintainers_see_a_rule_and_only_its_owner_or_an_admin_edits_it(on_folder, table, kind, more):
    owner, maintainer = (on_folder.person(grant(table, MAINTAIN)) for _ in range(2))
    analyst = on_folder.person(grant(table, MAINTAIN, **NORTH_ONLY, masks={"email": "redact"}))
    stranger = on_folder.person()
    route = f"{kind}/{make(owner, kind, table, **more)['name']}"
    assert maintainer.list_all(kind, table=table) == [maintainer.get(route)]
    assert "secret" not in owner.get(route)
    make(stranger, kind, table, 403, **more)
    for person in (analyst, stranger):
        assert person.list_all(kind) == []
        person.get(route, 403)
    for person in (maintainer, analyst, stranger):
        person.patch(route, 403, enabled=False)
        person.delete(route, 403)
    owner.delete(route)


def test_a_trigger_takes_a_signature_or_its_secret_and_nothing_else(on_folder, table):
    trigger, other = (make(on_folder.admin, "triggers", table) for _ in range(2))

    def with_bearer(token):
        return on_folder.nobody.http.post(trigger["url"], headers={"authorization": f"Bearer {token}"})

    refused = [
        deliver(on_folder, trigger, age=400),
        deliver(on_folder, trigger, age=-400),
        deliver(on_folder, trigger, secret=other["secret"]),
        with_bearer(other["secret"]),
        with_bearer(on_folder.admin.key),
        on_folder.nobody.http.post(trigger["url"]),
    ]
    assert {reply.status_code for reply in refused} == {401}
    assert on_folder.admin.list_all("jobs", table=table) == []
    assert with_bearer(trigger["secret"]).status_code == deliver(on_folder, trigger, body=b"\xff").status_code == 202
    renewed = on_folder.admin.post(f"triggers/{trigger['name']}/secret")
    assert (with_bearer(trigger["secret"]).status_code, with_bearer(renewed["secret"]).status_code) == (401, 202)
    on_folder.admin.patch(f"triggers/{trigger['name']}", enabled=False)
    assert with_bearer(renewed["secret"]).status_code == 409


def test_a_burst_queues_one_job_that_no_body_can_widen(engine, table, gate):
    owner = engine.person(grant(table, MAINTAIN))
    trigger = make(owner, "triggers", table)
    at_stage(engine.admin, submit_script(engine.admin, "chore", table, "hang", gate=gate), "hang")
    body = b'{"kind": "vacuum", "table": "other", "options": {"steps": ["refuse"]}}'
    with ThreadPoolExecutor(8) as pool:
        (job_id,) = set(pool.map(lambda n: deliver(engine, trigger, f"m{n % 20}", body).json()["id"], range(40)))
    gate.touch()
    job = ended(owner, {"id": job_id})
    assert (job["kind"], job["options"], job["result"]["user"]) == ("chore", {}, owner.name)
    repeat = deliver(engine, trigger, "m3").json()
    assert (repeat["id"], repeat["state"], repeat["result"]) == (job_id, "succeeded", None)
    assert deliver(engine, trigger, "later").json()["id"] != job_id
    engine.admin.delete(f"users/{owner.name}")
    assert deliver(engine, trigger, "last").status_code == 403
    assert "removed" in engine.admin.get(f"triggers/{trigger['name']}")["last_error"]
