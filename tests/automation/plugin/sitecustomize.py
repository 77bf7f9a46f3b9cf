"""On a test server's PYTHONPATH, this adds the feature ``scripted``, with its kinds of job, to the server's own."""

from pathlib import Path

from lancegate import services

services.__path__.append(str(Path(__file__).parent))
