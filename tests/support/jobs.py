"""Submitting jobs and waiting for them."""

from tests.support.server import wait_until


def submit_job(person, kind, table, /, **options):
    return person.post("jobs", 202, kind=kind, table=table, options=options)


def job_when(person, job, condition):
    """The job as it is when the condition first holds."""
    return wait_until(lambda: condition(now := person.get(f"jobs/{job['id']}")) and now, 200)


def ended(person, job):
    return job_when(person, job, lambda now: now["state"] not in ("queued", "running"))


def run_job(person, kind, table, /, **options):
    """The job, which must succeed."""
    job = ended(person, submit_job(person, kind, table, **options))
    assert job["state"] == "succeeded", job
    return job


def submit_script(person, kind, table, *steps, gate=None):
    """A job of a kind in ``tests/jobs/plugin``."""
    return submit_job(person, kind, table, steps=list(steps), **({"gate": str(gate)} if gate else {}))


def at_stage(person, job, stage):
    return job_when(person, job, lambda now: now["progress"]["stage"] == stage)


def log_of(person, job):
    return [line["text"] for line in person.list_all(f"jobs/{job['id']}/log")]
