"""The jobs that keep derived data up to date."""

from lancegate.services.derived import backfills, sync_jobs, view_job_kinds

kinds = [*backfills.kinds, *sync_jobs.kinds, *view_job_kinds.kinds]
