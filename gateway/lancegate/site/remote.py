"""For commands that talk to a running server: its address and key, calls to its API, and following a job."""

import json
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

import click

from lancegate.core.errors import InvalidInput
from lancegate.core.json_text import parse_json

POLL_SECONDS = 0.25
PATIENCE_SECONDS = 60  # with a server that is restarting
BAR_STEPS = 1000
EXIT_CANCELED = 3

url_option = click.option(
    "--url", envvar="LANCEGATE_URL", default="http://127.0.0.1:8400", show_default=True, help="Or LANCEGATE_URL."
)
key_option = click.option("--key", envvar="LANCEGATE_KEY", required=True, help="An API key. Or LANCEGATE_KEY.")
wait_option = click.option("--wait/--no-wait", default=True, help="Follow the job to its end, or only print its id.")


def named_value(pair: str) -> tuple[str, Any]:
    """``NAME=VALUE``, where a value that is not JSON is text."""
    name, equals, text = pair.partition("=")
    if not equals:
        raise click.UsageError(f"{pair!r} is not NAME=VALUE.")
    try:
        return name, parse_json(text)
    except InvalidInput:
        return name, text


def echo_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))


class Unreachable(click.ClickException):
    """The server did not answer, or cannot work at the moment."""


class Remote:
    def __init__(self, url: str, key: str) -> None:
        import httpx

        from lancegate.client.retries import RetryingClient

        self.url, key = url.rstrip("/"), key.strip()
        if not (key.isascii() and key.isprintable()):
            raise click.UsageError("The API key holds characters that no key has.")
        try:
            self.http = RetryingClient(
                base_url=f"{self.url}/api/v1/", headers={"x-api-key": key}, timeout=httpx.Timeout(600, connect=10)
            )
        except httpx.InvalidURL as error:
            raise click.UsageError(f"{url!r} is not a URL: {error}") from error

    def call(self, method: str, route: str, **request: Any) -> Any:
        """The JSON reply of a route under ``/api/v1/``. The keywords are httpx's. A refusal ends the command."""
        import httpx

        try:
            reply = self.http.call(method, route, **request)
        except httpx.HTTPError as error:
            raise Unreachable(f"Cannot reach the server at {self.url}: {error}") from error
        failure = Unreachable if reply.status_code in (502, 503, 504) else click.ClickException
        try:
            body: Any = reply.json() if reply.content else None
            if reply.is_success:
                return body
            raise failure(body["error"])
        except (ValueError, KeyError, TypeError):
            raise failure(f"{self.url} answered {reply.status_code}, and not as Lancegate does.") from None

    def run_job(self, kind: str, table: str, options: Mapping[str, Any], *, wait: bool = True) -> None:
        """Queue a job and print its result as JSON, or without ``wait`` its id."""
        job = self.call("POST", "jobs", json={"kind": kind, "table": table, "options": options})
        self.report(job, wait=wait)

    def report(self, job: dict[str, Any], *, wait: bool = True) -> None:
        if wait:
            echo_json(self.follow(job)["result"])
        else:
            click.echo(job["id"])

    def follow(self, job: dict[str, Any]) -> dict[str, Any]:
        """Show a bar on stderr, and give the job if it succeeds. Otherwise exit: 1 if it failed, 3 if canceled."""
        try:
            with click.progressbar(
                length=BAR_STEPS, label=job["kind"], file=sys.stderr, show_eta=False, item_show_func=lambda stage: stage
            ) as bar:
                for now in self.states_of(job):
                    job, progress = now, now["progress"]
                    bar.update(round(progress["fraction"] * BAR_STEPS) - bar.pos, progress["stage"])
                    bar.render_progress()
        except KeyboardInterrupt:
            click.echo(f"The job goes on. To stop it: lancegate jobs cancel {job['id']}", err=True)
            sys.exit(130)
        if job["state"] == "canceled":
            click.echo(f"The job {job['id']} was canceled.", err=True)
            sys.exit(EXIT_CANCELED)
        if job["state"] == "failed":
            raise click.ClickException(job["error"] or f"The job {job['id']} failed.")
        return job

    def states_of(self, job: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The job again and again, until it has ended."""
        yield job
        while job["state"] in ("queued", "running"):
            yield (job := self._poll(job["id"]))

    def _poll(self, job_id: str) -> Any:
        give_up = time.monotonic() + PATIENCE_SECONDS
        while True:
            time.sleep(POLL_SECONDS)
            try:
                return self.call("GET", f"jobs/{job_id}")
            except Unreachable:
                if time.monotonic() > give_up:
                    raise
