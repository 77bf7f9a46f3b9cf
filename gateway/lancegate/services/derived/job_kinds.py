"""The jobs that keep derived data true."""

from lancegate.services.derived import backfills, view_jobs

kinds = [*backfills.kinds, *view_jobs.kinds]
