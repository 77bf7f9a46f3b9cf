"""Follows the README, the tutorial and each guide against one demo server, and compares what they print."""

import re
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.clients import engines_python
from tests.support.manual import DOCS, PROJECT, Reader, blocks
from tests.support.s3 import minio
from tests.support.server import Server

pytestmark = [
    pytest.mark.local,
    pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="curl or jq is not on PATH"),
]

TUTORIAL = blocks(DOCS / "tutorial.md")
TERMINAL = TUTORIAL[:1]  # the set-up that every guide refers to
ON_S3 = DOCS / "guides/run-on-s3.md"
SCALE_OUT = DOCS / "guides/scale-out-with-ray-and-daft.md"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """As ``make run`` leaves it. The pages use fixed names, so they cannot share the other tests' server."""
    server = Server(tmp_path_factory.mktemp("manual"), "--demo", S3_TIMEOUT_SECONDS=60)
    server.home = server.folder / ".lancegate"
    server.root = server.home / "tables/lance"
    with server:
        yield server


def test_the_readme_works_as_written(server):
    key = re.search(r"analyst\n.*\n +API key +(\S+)", server.log.read_text())[1]
    steps = blocks(PROJECT / "README.md")
    assert "text" in dict(steps)
    Reader(server, {"ANALYST_KEY": key}).follow(steps)


def test_the_tutorial_works_as_written(server):
    Reader(server).follow(TUTORIAL)


@pytest.mark.parametrize(
    "guide", sorted(set(DOCS.glob("guides/*.md")) - {ON_S3, SCALE_OUT}), ids=lambda guide: guide.stem
)
def test_a_guide_works_as_written(server, guide):
    assert "text" in dict(blocks(guide))
    Reader(server).follow(TERMINAL + blocks(guide))


def on_store(guide, store):
    """The placeholders that lead a guide to this store."""
    typed = {
        "https://s3.example.org": store.endpoint,
        "YOUR_ACCESS_KEY": store.access_key,
        "YOUR_SECRET_KEY": store.secret_key,
        "s3://your-bucket/lancegate": store.new_root(),
    }
    assert all(shown in blocks(guide)[0][1] for shown in typed), "the guide would reach a store that is not the test's"
    return typed


def test_the_s3_guide_works_as_written(server, s3):
    Reader(server, on_store(ON_S3, s3)).follow(TERMINAL + blocks(ON_S3))


def test_the_guide_to_ray_and_daft_works_as_written(server):
    python = engines_python()
    with minio() as store, tempfile.TemporaryDirectory() as home:  # short, as Ray puts sockets there
        # Without this file, Ray asks the clouds' metadata addresses where it runs, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        reader = Reader(server, on_store(SCALE_OUT, store) | {"python with_": f"HOME={home} {python} with_"})
        reader.environment |= {
            "RAY_TMPDIR": home,
            "RAY_ADDRESS": "local",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps it on loopback
            "RAY_USAGE_STATS_ENABLED": "0",
            "DAFT_ANALYTICS_ENABLED": "0",
            "DO_NOT_TRACK": "1",
        }
        reader.follow(TERMINAL + blocks(SCALE_OUT))
