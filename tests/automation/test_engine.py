"""The life of a job, on each broker."""

import subprocess
import sys
import time

import pytest

from tests.support.data import customers
from tests.support.jobs import at_stage, ended, job_when, log_of, run_job, submit_script
from tests.support.server import LANCEGATE, wait_until

COMMIT = ("lock", "commit", "leave")


def cancel(person, job, status=200):
    return person.post(f"jobs/{job['id']}/cancel", status)


def deliver_again(server, job):
    code = f"from lancegate.records.jobs import broker; broker.send([{job['id']!r}] * 3)"
    subprocess.run([sys.executable, "-c", code], env=server.environment(), check=True)


def test_a_job_reports_progress_that_never_goes_back_then_its_result_and_log(engine, table, gate):
    job = submit_script(engine.admin, "once", table, "poll", *COMMIT, gate=gate)
    assert at_stage(engine.admin, job, "poll")["progress"]["fraction"] == 0.1
    time.sleep(0.5)  # the job keeps reporting a fraction of 0
    assert engine.admin.get(f"jobs/{job['id']}")["progress"]["fraction"] == 0.1
    gate.touch()
    done = ended(engine.admin, job)
    assert (done["state"], done["progress"]["fraction"], done["error"]) == ("succeeded", 1, None)
    assert done["result"] == {"user": "admin", "table": f"lance.public.{table}", "ratio": None}
    assert log_of(engine.admin, job) == [f"attempt 1: {step}" for step in ("poll", *COMMIT)]
    assert "succeeded" in cancel(engine.admin, job, 409)["error"]


def test_maintenance_of_one_table_takes_turns_in_order_and_holds_up_no_other_table(engine, table, gate):
    first = submit_script(engine.admin, "chore", table, "hang", gate=gate)
    at_stage(engine.admin, first, "hang")
    waiting = [submit_script(engine.admin, "chore", table, *COMMIT) for _ in range(8)]
    run_job(engine.admin, "chore", engine.put(customers()))
    assert {engine.admin.get(f"jobs/{job['id']}")["state"] for job in waiting} == {"queued"}
    assert cancel(engine.admin, waiting.pop(0))["state"] == "canceled"
    gate.touch()
    done = [ended(engine.admin, job) for job in [first, *waiting]]
    times = [job[moment] for job in done for moment in ("started_at", "finished_at")]
    assert times == sorted(times)
    assert engine.dataset(table).version == 8


@pytest.mark.parametrize("steps", [["poll"], ["lock", "poll"], ["lock", "leave", "hang"]])
def test_a_canceled_job_commits_nothing_and_is_cleaned_up(engine, table, gate, steps):
    job = submit_script(engine.admin, "chore", table, *steps, "leave", *COMMIT, gate=gate)
    at_stage(engine.admin, job, steps[-1])
    cancel(engine.admin, job)
    assert ended(engine.admin, job)["state"] == "canceled"
    assert engine.dataset(table).version == 1
    wait_until(gate.with_suffix(".cleaned").exists)


@pytest.mark.parametrize(
    "steps",
    [
        ["lock", "hang", "commit"],
        ["lock", "commit", "poll"],
        ["lock", "swallow", "commit"],
    ],
)
def test_a_job_that_commits_is_never_reported_as_canceled(on_folder, table, gate, steps):
    admin = on_folder.admin
    job = submit_script(admin, "chore", table, *steps, gate=gate)
    at_stage(admin, job, next(step for step in steps if step in ("hang", "poll", "swallow")))
    cancel(admin, job)
    if "swallow" not in steps:
        gate.touch()
    assert ended(admin, job)["state"] == "succeeded"
    assert on_folder.dataset(table).version == 2


def test_it_is_too_late_to_cancel_after_a_commit(on_folder, table, gate):
    job = submit_script(on_folder.admin, "once", table, *COMMIT, "poll", gate=gate)
    at_stage(on_folder.admin, job, "poll")
    assert "committed" in cancel(on_folder.admin, job, 409)["error"]


def test_a_job_whose_process_dies_runs_again_and_commits_once(engine, table):
    job = ended(engine.admin, submit_script(engine.admin, "once", table, "lock", "crash once", "commit"))
    assert (job["state"], job["attempt"], engine.dataset(table).version) == ("succeeded", 2, 2)


def test_a_job_that_dies_after_its_commit_is_not_run_again_unless_that_is_safe(on_folder, table):
    job = ended(on_folder.admin, submit_script(on_folder.admin, "once", table, "lock", "commit", "crash once"))
    assert (job["state"], "commit twice" in job["error"], on_folder.dataset(table).version) == ("failed", True, 2)


def test_a_job_that_keeps_dying_is_given_up(on_folder, table):
    job = ended(on_folder.admin, submit_script(on_folder.admin, "once", table, "crash"))
    assert (job["state"], job["attempt"]) == ("failed", 2)
    assert "signal 9" in job["error"]


def test_an_unforeseen_error_does_not_show_its_text(on_folder, table):
    job = ended(on_folder.admin, submit_script(on_folder.admin, "once", table, "break"))
    assert (job["state"], "RuntimeError" in job["error"], "secret" in job["error"]) == ("failed", True, False)


def test_a_failed_job_can_be_retried_once(engine, table, gate):
    failed = ended(engine.admin, submit_script(engine.admin, "once", table, "refuse", *COMMIT, gate=gate))
    assert (failed["state"], failed["error"]) == ("failed", "The gate is shut.")
    gate.touch()
    again = ended(engine.admin, engine.admin.post(f"jobs/{failed['id']}/retry", 202))
    assert (again["state"], again["retry_of"]) == ("succeeded", failed["id"])
    assert again["id"] in engine.admin.post(f"jobs/{failed['id']}/retry", 409)["error"]
    engine.admin.post(f"jobs/{again['id']}/retry", 409)
    assert engine.dataset(table).version == 2


def test_a_job_that_is_delivered_again_to_two_workers_runs_once(engine, table, gate):
    job = submit_script(engine.admin, "once", table, "hang", *COMMIT, gate=gate)
    at_stage(engine.admin, job, "hang")
    with subprocess.Popen([LANCEGATE, "worker"], env=engine.environment()) as second:
        try:
            if "REDIS_URL" in engine.settings:
                outlast_visibility_timeout(engine.settings["REDIS_URL"], job)
            deliver_again(engine, job)
            gate.touch()
            ended(engine.admin, job)
            deliver_again(engine, job)
            run_job(engine.admin, "once", table)
        finally:
            second.terminate()
    assert log_of(engine.admin, job) == [f"attempt 1: {step}" for step in ("hang", *COMMIT)]
    assert engine.dataset(table).version == 2


def outlast_visibility_timeout(url, job):
    """Wait until Redis's unacknowledged message has been given out again, and that copy has been acknowledged."""
    from kombu import Connection

    with Connection(url, transport_options={"visibility_timeout": 5}) as connection:
        channel = connection.default_channel

        def is_unacknowledged():
            return any(job["id"].encode() in message for message in channel.client.hvals("unacked"))

        assert is_unacknowledged()
        # Workers sweep for overdue messages only every 100 s, so the test runs their sweep for them.
        wait_until(lambda: channel.qos.restore_visible(interval=1) or not is_unacknowledged())


@pytest.mark.parametrize(("broker", "how"), [("on_folder", "kill"), ("on_redis", "terminate")])
def test_a_job_outlives_its_worker(request, gate, broker, how):
    server = request.getfixturevalue(broker)
    table = server.put(customers())
    job = submit_script(server.admin, "once", table, "hang", *COMMIT, gate=gate)
    at_stage(server.admin, job, "hang")
    (worker,) = server.processes("worker")
    getattr(worker, how)()
    job_when(server.admin, job, lambda now: now["attempt"] == 2)
    gate.touch()
    assert ended(server.admin, job)["state"] == "succeeded"
    assert server.dataset(table).version == 2


def test_a_job_that_is_submitted_while_redis_is_down_runs_when_it_is_back(on_redis, redis):
    table = on_redis.put(customers())
    redis.stop()
    try:
        job = submit_script(on_redis.admin, "once", table, *COMMIT)
    finally:
        redis.start()
    assert ended(on_redis.admin, job)["state"] == "succeeded"


def test_lance_is_never_loaded_in_a_process_that_forks_or_starts_job_processes(engine, table):
    engine.admin.rows(table)
    for column in ("id", "tenant"):
        run_job(engine.admin, "index", table, column=column, type="btree")
    assert len(engine.admin.rows(table, filter="id < 3")) == 3
    (worker,) = engine.processes("worker")

    def has_lance(process):
        return any("/lance/lance" in region.path for region in process.memory_maps())

    assert not any(map(has_lance, [worker, engine.processes()[0], *engine.processes("web")]))
    assert any(map(has_lance, worker.children()))
