import importlib.util
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from tests.support.data import customers
from tests.support.jobs import Redis
from tests.support.server import Server, clean_environment

SETTINGS = {
    "JOB_LEASE_SECONDS": 12,
    "JOB_MAX_ATTEMPTS": 2,
    "WEBHOOK_ALLOW_PRIVATE": True,
    "WEBHOOK_RETRY_SECONDS": "0.1,0.1",
}


class ScriptedServer(Server):
    """A server that also has the kinds of job in ``plugin``."""

    def with_plugin(self):
        paths = [str(Path(__file__).with_name("plugin")), os.environ.get("PYTHONPATH")]
        return mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(filter(None, paths)))

    def start(self):
        with self.with_plugin():
            return super().start()

    def environment(self):
        """For a further process of the same server."""
        with self.with_plugin():
            return clean_environment(**self.settings, HOME=self.home) | {
                "DJANGO_SETTINGS_MODULE": "lancegate.site.settings"
            }


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    if shutil.which("redis-server") is None or importlib.util.find_spec("redis") is None:
        pytest.skip("redis-server is not on PATH, or the extra 'redis' is not installed")
    running = Redis(tmp_path_factory.mktemp("redis"))
    running.start()
    yield running
    running.stop()


@pytest.fixture(scope="session")
def on_folder(tmp_path_factory):
    with ScriptedServer(tmp_path_factory.mktemp("jobs"), **SETTINGS) as running:
        yield running


@pytest.fixture(scope="session")
def on_redis(tmp_path_factory, redis):
    broker = {"REDIS_URL": redis.url, "REDIS_VISIBILITY_SECONDS": 5}
    with ScriptedServer(tmp_path_factory.mktemp("jobs-redis"), **SETTINGS, **broker) as running:
        yield running


@pytest.fixture(params=["on_folder", "on_redis"])
def engine(request):
    """A server on each broker in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def table(request):
    server = request.getfixturevalue("engine" if "engine" in request.fixturenames else "on_folder")
    return server.put(customers())


@pytest.fixture
def gate(tmp_path):
    """A scripted job waits until this file exists."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()
