"""Follows the README, the tutorial and each guide against one demo server, and compares what they print."""

import re
import shutil

import pytest

from tests.support.manual import DOCS, PROJECT, Reader, blocks
from tests.support.server import Server

pytestmark = [
    pytest.mark.local,
    pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="curl or jq is not on PATH"),
]

TUTORIAL = blocks(DOCS / "tutorial.md")
TERMINAL = TUTORIAL[:1]  # the set-up that every guide refers to
ON_S3 = DOCS / "guides/run-on-s3.md"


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


@pytest.mark.parametrize("guide", sorted(set(DOCS.glob("guides/*.md")) - {ON_S3}), ids=lambda guide: guide.stem)
def test_a_guide_works_as_written(server, guide):
    assert "text" in dict(blocks(guide))
    Reader(server).follow(TERMINAL + blocks(guide))


def test_the_s3_guide_works_as_written(server, s3):
    store = {
        "https://s3.example.org": s3.endpoint,
        "YOUR_ACCESS_KEY": s3.access_key,
        "YOUR_SECRET_KEY": s3.secret_key,
        "s3://your-bucket/lancegate": s3.new_root(),
    }
    assert all(shown in blocks(ON_S3)[0][1] for shown in store), "the guide would reach a store that is not the test's"
    Reader(server, store).follow(TERMINAL + blocks(ON_S3))
