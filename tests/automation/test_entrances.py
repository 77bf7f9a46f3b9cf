"""The ``jobs`` command and the Jobs pages."""

import json

from playwright.sync_api import expect

from tests.support.console import session, submit
from tests.support.data import NORTH_ONLY
from tests.support.jobs import at_stage, ended, submit_script
from tests.support.server import PASSWORD, fresh_name, grant, run_command


def test_the_command_steers_jobs_and_its_exit_status_tells_how_they_ended(on_folder, table, gate):
    def jobs(*arguments):
        return run_command("jobs", *arguments, URL=on_folder.url, KEY=on_folder.admin.key)

    job = submit_script(on_folder.admin, "once", table, "poll", gate=gate)
    at_stage(on_folder.admin, job, "poll")
    assert job["id"] in jobs().stdout
    assert (jobs("cancel", job["id"]).returncode, jobs("wait", job["id"]).returncode) == (0, 3)
    assert "attempt 1: poll" in jobs("log", job["id"]).stdout
    gate.touch()
    assert json.loads(jobs("retry", job["id"]).stdout)["user"] == "admin"
    failed = jobs("wait", submit_script(on_folder.admin, "once", table, "refuse")["id"])
    assert (failed.returncode, "The gate is shut." in failed.stderr) == (1, True)
    listed = jobs("list", "--table", table, "--json").stdout.splitlines()
    assert [json.loads(line)["state"] for line in listed] == ["failed", "succeeded", "canceled"]


def test_each_person_sees_their_own_share_of_the_pages(on_folder, table):
    job = ended(on_folder.admin, submit_script(on_folder.admin, "once", table, "<b>bold</b>", "refuse"))
    rule = on_folder.admin.post("triggers", name=fresh_name("rule"), job={"kind": "once", "table": table})["name"]
    analyst = on_folder.person(grant(table, **NORTH_ONLY, masks={"email": "redact"}), password=PASSWORD)
    people = ("admin", analyst.name, on_folder.person(password=PASSWORD).name)
    admin, analyst, stranger = (session(on_folder, name).http for name in people)
    assert "&lt;b&gt;bold" in admin.get(f"/jobs/{job['id']}").text
    for page in ("/jobs", *(f"/jobs/{job['id']}{tail}" for tail in ("", "/progress", "/row"))):
        assert "gate is shut" in admin.get(page).text
        seen = analyst.get(page).text
        assert ("failed" in seen, "gate is shut" in seen, "bold" in seen) == (True, False, False)
        assert table not in stranger.get(page).text
    for page in ("/jobs/triggers", f"/jobs/rules?table={table}"):
        assert [rule in person.get(page).text for person in (admin, analyst, stranger)] == [True, False, False]
    for page in ("/jobs/webhooks", "/jobs/new-webhook", f"/jobs/triggers/{rule}", f"/jobs/triggers/{rule}/secret"):
        assert [person.get(page).status_code for person in (admin, analyst, stranger)] == [200, 403, 403]
    assert submit(analyst, f"/jobs/{job['id']}/retry").status_code == 403


def test_a_job_is_followed_canceled_and_retried_in_the_browser(on_folder, table, gate, visit):
    page = visit(on_folder)
    page.goto(f"/jobs?table={table}")
    submit_script(on_folder.admin, "once", table, "poll", gate=gate)
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "0.100")
    page.route("**/jobs?*", lambda route: route.abort())
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    expect(page.locator("tbody .badge")).to_have_text("unknown")
    page.unroute("**/jobs?*")
    expect(page.locator("tbody .badge")).to_have_text("running")
    expect(page.get_by_text("The server does not answer")).to_be_hidden()
    page.problems.clear()
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_text("attempt 1: poll")).to_be_visible()
    gate.touch()
    expect(page.get_by_role("heading", name="Result")).to_be_visible()
    assert page.problems == []


def test_schedules_triggers_and_webhooks_are_made_in_the_console(on_folder, table):
    admin, name = session(on_folder).http, fresh_name("rule")
    admin.get("/jobs")
    rule = {"name": name, "table": table, "kind": "vacuum", "option-retain_last": "3", "enabled": "on"}
    assert "Bad minute" in submit(admin, "/jobs/new-schedule", **rule, cron="61 0 1 1 *", time_zone="UTC").text
    submit(admin, "/jobs/new-schedule", **rule, cron="0 0 1 1 *", time_zone="Asia/Seoul")
    assert on_folder.admin.get(f"schedules/{name}")["job"]["options"] == {"retain_last": 3}
    assert "whsec_" in submit(admin, "/jobs/new-trigger", **rule).text
    submit(admin, f"/jobs/triggers/{name}", **rule | {"kind": "optimize"})
    assert on_folder.admin.get(f"triggers/{name}")["job"]["kind"] == "optimize"
    hook = {"name": name, "url": f"{on_folder.url}/healthz", "events": "job.failed", "tables": f"lance.public.{table}"}
    assert "whsec_" in submit(admin, "/jobs/new-webhook", **hook).text
    assert "No deliveries" in admin.get(f"/jobs/webhooks/{name}/deliveries").text
    for kind in ("schedules", "triggers", "webhooks"):
        assert name in admin.get(f"/jobs/{kind}").text
        assert name in admin.get(f"/jobs/{kind}/{name}").text
        submit(admin, f"/jobs/{kind}/{name}/delete")
        on_folder.admin.get(f"{kind}/{name}", 404)
