"""One module for each resource. Each view names its ``path``, relative to ``/api/v1/``."""
