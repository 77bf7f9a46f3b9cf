"""Jobs that follow a script, so that a test can hold one at the very moment that it is about."""

import os
import signal
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

from lancegate.core.actions import Action
from lancegate.core.errors import InvalidInput
from lancegate.door.access import commits
from lancegate.services.automation.job_runs import Canceled
from lancegate.services.automation.kinds import JobKind


def run(job):
    gate = Path(job.options.get("gate", ""))
    with ExitStack() as held:
        for number, step in enumerate(job.options.get("steps", []), 1):
            job.log(f"attempt {job.attempt}: {step}")
            match step:
                case "hang" | "poll" | "swallow":
                    with suppress(*([Canceled] if step == "swallow" else [])):
                        job.progress(step, number / 10)
                        while not gate.exists():
                            time.sleep(0.05)
                            if step != "hang":
                                job.progress(step, 0)
                case "lock":
                    table = held.enter_context(commits.write_lock(job.table, commits.Change.UPKEEP))
                case "commit" if not job.notes.get("committed"):
                    commits.snapshot(table).own_dataset().update_config({"mark": str(uuid.uuid4())})
                    job.remember(committed=True)
                case "leave":
                    held.close()
                case "crash" | "crash once" if step == "crash" or job.attempt == 1:
                    os.kill(os.getpid(), signal.SIGKILL)
                case "refuse" if not gate.is_file():
                    raise InvalidInput("The gate is shut.")
                case "break":
                    raise RuntimeError("secret-1 in /srv/data")
    return {"user": job.caller.user, "table": str(job.ref), "ratio": float("nan")}


def clean_up(job):
    if "gate" in job.options:
        Path(f"{job.options['gate']}.cleaned").touch()


def kind(name, **traits):
    return JobKind(name, Action.MAINTAIN, lambda request: request.options, run, clean_up=clean_up, **traits)


kinds = [kind("once"), kind("chore", maintenance=True, repeatable=True)]
