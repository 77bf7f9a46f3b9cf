"""On a test server's PYTHONPATH, this adds the kinds of job in ``kinds`` to the server's own."""

from pathlib import Path

from lancegate.services import job_kinds

job_kinds.__path__.append(str(Path(__file__).with_name("kinds")))
