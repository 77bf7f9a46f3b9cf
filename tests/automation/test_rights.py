"""Who may see and steer a job, and as whom and on what it acts."""

import pytest

from tests.support.data import NORTH_ONLY, customers
from tests.support.jobs import at_stage, ended, run_job, submit_script
from tests.support.server import Person, grant

MAINTAIN = "data:SelectTable table:Maintain"


@pytest.fixture
def held_up(on_folder, table, gate):
    """Maintenance of the table stays queued until the gate opens."""
    at_stage(on_folder.admin, submit_script(on_folder.admin, "chore", table, "hang", gate=gate), "hang")


def test_details_go_to_the_requester_and_unrestricted_maintainers(on_folder, table, gate):
    requester, maintainer = (on_folder.person(grant(table, MAINTAIN)) for _ in range(2))
    analyst = on_folder.person(grant(table, MAINTAIN, **NORTH_ONLY, masks={"email": "redact"}))
    reader, stranger = on_folder.person(grant(table)), on_folder.person()
    route = f"jobs/{ended(requester, submit_script(requester, 'once', table, 'refuse', gate=gate))['id']}"
    for person in (requester, maintainer, on_folder.admin):
        assert person.get(route)["error"] == "The gate is shut."
        assert person.get(f"{route}/log")["results"]
    for person in (analyst, reader):
        for seen in (person.get(route), *person.list_all("jobs")):
            assert (seen["state"], seen["options"], seen["error"]) == ("failed", None, None)
        person.get(f"{route}/log", 403)
        person.post(f"{route}/retry", 403)
    assert table not in stranger.get(route, 403)["error"]
    assert stranger.list_all("jobs") == stranger.list_all("jobs", table=table) == []
    for person in (reader, stranger):
        person.post("jobs", 403, kind="once", table=table)
    stranger.post("jobs", 403, kind="once", table="no_such_table")
    assert run_job(analyst, "once", table)["result"] is None
    gate.touch()
    assert ended(maintainer, maintainer.post(f"{route}/retry", 202))["result"]["user"] == maintainer.name


def test_only_the_requester_or_an_admin_cancels(on_folder, table, held_up):
    requester, maintainer = (on_folder.person(grant(table, MAINTAIN)) for _ in range(2))
    for canceler in (requester, on_folder.admin):
        route = f"jobs/{submit_script(requester, 'chore', table)['id']}/cancel"
        maintainer.post(route, 403)
        assert canceler.post(route, 200)["state"] == "canceled"


def test_rights_are_checked_again_at_the_start(on_folder, table, gate, held_up):
    person = on_folder.person(grant(table, MAINTAIN))
    job = submit_script(person, "chore", table, "lock", "commit")
    on_folder.admin.delete(f"policies/{person.name}")
    gate.touch()
    assert "not allowed" in ended(person, job)["error"]
    assert on_folder.dataset(table).version == 1


def test_a_job_does_not_pass_to_a_new_user_of_the_same_name(on_folder, table, gate, held_up):
    admin, person = on_folder.admin, on_folder.person(grant(table, MAINTAIN))
    job = submit_script(person, "chore", table, "lock", "commit")
    admin.delete(f"users/{person.name}")
    admin.post("users", name=person.name)
    namesake = Person(on_folder, person.name, admin.post(f"users/{person.name}/keys")["secret"])
    namesake.get(f"jobs/{job['id']}", 403)
    admin.patch(f"policies/{person.name}", users=[person.name])
    gate.touch()
    assert "removed" in ended(admin, job)["error"]
    assert on_folder.dataset(table).version == 1


def test_a_job_follows_its_table_through_a_rename(on_folder, table, gate, held_up):
    job = submit_script(on_folder.admin, "chore", table)
    on_folder.admin.connect().rename_table(table, f"{table}_new")
    on_folder.admin.connect().create_table(table, customers())
    gate.touch()
    done = ended(on_folder.admin, job)
    assert done["table"] == done["result"]["table"] == f"lance.public.{table}_new"


def test_a_job_leaves_alone_a_table_that_took_the_name_of_its_own(on_folder, table, gate, held_up):
    admin = on_folder.admin
    job = submit_script(admin, "chore", table, "lock", "commit")
    admin.connect().drop_table(table)
    admin.connect().create_table(table, customers())
    gate.touch()
    assert "dropped" in ended(admin, job)["error"]
    admin.post(f"jobs/{job['id']}/retry", 404)
    assert admin.get(f"tables/{table}")["version"] == 1
    on_folder.person(grant(table, MAINTAIN)).get(f"jobs/{job['id']}", 403)


def test_bad_requests_queue_nothing(on_folder, table):
    admin = on_folder.admin
    assert "nap" in admin.post("jobs", 400, kind="nap", table=table)["error"]
    assert "options" in admin.post("jobs", 400, kind="once", table=table, options=[1])["error"]
    assert "NUL" in admin.post("jobs", 400, kind="once", table=table, options={"a": "\0"})["error"]
    admin.post("jobs", 413, kind="once", table=table, options={"a": "x" * 2**20})
    admin.post("jobs", 404, kind="once", table="no_such_table")
    admin.get("jobs/nonsense", 404)
    admin.get("jobs", 400, after="x")
    assert admin.list_all("jobs", table=table) == []


def test_jobs_are_listed_newest_first_across_pages(on_folder, table):
    ids = [run_job(on_folder.admin, "once", table)["id"] for _ in range(3)]
    assert [job["id"] for job in on_folder.admin.list_all("jobs", table=table, limit=2)] == ids[::-1]
    assert on_folder.admin.list_all("jobs", table=table, state="failed") == []
