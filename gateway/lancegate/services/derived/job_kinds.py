"""The jobs that keep derived data true."""

from lancegate.services.derived import view_jobs

kinds = [*view_jobs.kinds]
