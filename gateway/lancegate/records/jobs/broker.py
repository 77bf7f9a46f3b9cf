"""The Celery application. A message holds a job's id and nothing else, so losing or repeating one does no harm."""

import functools
import logging
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit
from uuid import UUID

from django.conf import settings

logger = logging.getLogger(__name__)

TASK = "lancegate.run_job"
HELP_TASK = "lancegate.help_job"  # asks a worker to take partitions of a job that runs elsewhere
QUEUE = "lancegate-jobs"
POLL_SECONDS = 0.1
CONNECT_SECONDS = 2


@functools.cache
def application() -> Any:
    from celery import Celery

    # Celery's Django fix-up would import every view, and Lance with them, into the worker.
    app = Celery("lancegate", fixups=[], set_as_current=False)
    app.conf.update(
        task_default_queue=QUEUE,
        task_acks_late=True,
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        **(_redis() if settings.REDIS_URL else _folder()),
    )
    return app


def _redis() -> dict[str, Any]:
    return {
        "broker_url": _verifying(settings.REDIS_URL),
        "broker_transport_options": {
            "visibility_timeout": settings.REDIS_VISIBILITY_SECONDS,
            "socket_connect_timeout": CONNECT_SECONDS,
        },
        "worker_prefetch_multiplier": 1,  # a busy worker leaves messages for the others
    }


def _verifying(url: str) -> str:
    """The URL with certificate checks on, since by default kombu accepts any certificate over ``rediss://``."""
    parts = urlsplit(url)
    if parts.scheme != "rediss":
        return url
    return parts._replace(query=urlencode({"ssl_cert_reqs": "required", **dict(parse_qsl(parts.query))})).geturl()


def _folder() -> dict[str, Any]:
    return {
        "broker_url": "filesystem://localhost",
        "broker_transport": "lancegate.records.jobs.folder_transport:Transport",
        "broker_transport_options": {
            "data_folder_in": str(settings.HOME / "broker/messages"),
            "data_folder_out": str(settings.HOME / "broker/messages"),
            "polling_interval": POLL_SECONDS,
        },
        # No limit: on a polled broker Celery acknowledges only every two seconds, and a limit would stall that long.
        "worker_prefetch_multiplier": 0,
    }


def send(job_ids: Iterable[UUID], task: str = TASK) -> None:
    """Send a message for each job. A broker outage is only logged: the jobs stay queued, and the scheduler resends."""
    app = application()
    impatient = {"max_retries": 0, "socket_timeout": CONNECT_SECONDS}
    try:
        with app.connection_for_write(transport_options=impatient) as connection:
            for job_id in job_ids:
                app.send_task(task, [str(job_id)], connection=connection, ignore_result=True)
    except Exception as error:
        logger.warning("The broker takes no messages, so jobs wait: %s", error)
