"""PostgreSQL, Redis and an S3 store for a whole test run. Each starts when it is first asked for.

The store is SeaweedFS, unless ``TEST_STORE`` is ``minio``.
"""

import itertools
import os
import secrets
import shutil
from contextlib import ExitStack
from functools import cached_property
from unittest import mock

import pytest
from django.test import override_settings

from tests.support.jobs import Redis
from tests.support.postgres import Postgres
from tests.support.remote_paths import RemotePath
from tests.support.s3 import minio, seaweed
from tests.support.server import FOR_SERVERS

# Tests write with pylance and ask the server at once, as they can in a folder. tests/cluster keeps the defaults.
PROMPT = {"S3_RECHECK_SECONDS": 0, "S3_DISCOVERY_SECONDS": 4}


class Services(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._redis_databases = folder, itertools.count()

    @cached_property
    def postgres(self):
        pytest.importorskip("psycopg")
        return self.enter_context(Postgres())

    @cached_property
    def redis(self):
        pytest.importorskip("redis")
        if shutil.which("redis-server") is None:
            pytest.skip("redis-server is not on PATH")
        running = Redis(self._folder)
        running.start()
        self.callback(running.stop)
        return running

    @cached_property
    def s3(self):
        return self.enter_context({"seaweedfs": seaweed, "minio": minio}[os.environ.get("TEST_STORE", "seaweedfs")]())

    def new_root(self):
        return RemotePath(self.s3.new_root(), self.s3)

    def new_broker(self):
        return f"redis://127.0.0.1:{self.redis.port}/{next(self._redis_databases)}"

    def new_settings(self):
        """For a server with a database and a queue of its own, whose root is in the store."""
        return {
            "DATABASE_URL": self.postgres.new_database(),
            "REDIS_URL": self.new_broker(),
            "SECRET_KEY": secrets.token_urlsafe(40),
            "S3_ENDPOINT": self.s3.endpoint,
            "S3_ACCESS_KEY": self.s3.access_key,
            "S3_SECRET_KEY": self.s3.secret_key,
            "S3_REGION": self.s3.region,
            "S3_TIMEOUT_SECONDS": 60,  # on a busy machine the store can stall for longer than the default
            **PROMPT,
        }

    def let_pylance_in(self):
        """Lance and LanceDB in this process then take a ``RemotePath`` as they do a path.

        Servers inherit wrong keys, so any call of theirs that forgets its catalog's settings fails, on loopback.
        """
        keys = {"AWS_ACCESS_KEY_ID": self.s3.access_key, "AWS_SECRET_ACCESS_KEY": self.s3.secret_key}
        self.enter_context(mock.patch.dict(os.environ, self.s3.environment | keys))
        self.enter_context(override_settings(**PROMPT))
        self.enter_context(mock.patch.dict(FOR_SERVERS, self.s3.environment))
