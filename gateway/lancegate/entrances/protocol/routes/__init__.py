"""Each module here lists its ``routes``. A handler takes a ``Call`` and returns a JSON value or a response."""
