"""Counts the database queries of some GET requests for ``growth``, as a process of its own in the server's home."""

import json
import sys

import django

django.setup()

from django.db import connection  # noqa: E402
from django.test import Client  # noqa: E402
from django.test.utils import CaptureQueriesContext  # noqa: E402

client, counts = Client(SERVER_NAME="127.0.0.1"), {}
for label, (path, key, cookies) in json.load(sys.stdin).items():
    client.cookies.clear()
    client.cookies.load(cookies)
    for _ in range(2):  # the first fills the caches
        with CaptureQueriesContext(connection) as queries:
            reply = client.get(path, headers={"x-api-key": key} if key else {})
    assert reply.status_code == 200, (label, reply.status_code)
    counts[label] = len(queries)
print(json.dumps(counts))
