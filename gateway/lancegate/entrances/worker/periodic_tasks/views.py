"""Keeps materialized views fresh, and forgets the views that are gone for good."""

from lancegate.door.derived import views
from lancegate.entrances.worker.periodic_tasks import PeriodicTask
from lancegate.services.derived import view_jobs

tasks = [
    PeriodicTask("stale views", 2, view_jobs.refresh_stale),
    PeriodicTask("dropped views", 3600, views.remove_leftovers),
]
