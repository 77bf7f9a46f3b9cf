"""The Connect page's snippets are run as they are shown."""

import html
import os
import re
import shutil
import subprocess
import sys

import lance
import pytest

from tests.support.clients import node_modules
from tests.support.console import session
from tests.support.data import NORTH_ONLY, customers
from tests.support.server import PASSWORD, fresh_name, grant


@pytest.fixture(scope="module")
def reader(server, admin):
    """May read 617 rows of one table, whose name has a dot and which lies in a nested namespace."""
    space = fresh_name("n")
    lance.write_dataset(customers(1234), server.root / space / "eu" / "v1.2.lance")
    admin.get(f'tables/lance.{space}.eu."v1.2"')
    return server.person(grant(f"lance.{space}.*", **NORTH_ONLY), password=PASSWORD)


@pytest.fixture(scope="module")
def console(server, reader):
    return session(server, reader.name).http


@pytest.mark.parametrize("client", ["python", "sql", "node", "curl"])
def test_a_snippet_runs_as_it_is_shown(server, reader, console, tmp_path, client):
    page = console.get("/connect", params={"client": client}).text
    snippet = html.unescape(re.search(r'<pre id="snippet"[^>]*>(.*?)</pre>', page, re.DOTALL)[1])
    assert set(re.findall(r"(?:https?|grpc)://([^:/]+)", snippet)) == {"127.0.0.1"}
    if client == "node":
        (tmp_path / "node_modules").symlink_to(node_modules())
    if client == "curl" and not shutil.which("curl"):
        pytest.skip("curl is not on PATH")
    command = {"node": ["node", "--input-type=module"], "curl": ["sh"]}.get(client, [sys.executable])
    environment = os.environ | {"LANCEGATE_KEY": reader.key, "no_proxy": "127.0.0.1"}
    run = subprocess.run(command, input=snippet, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (run.returncode, "617" in run.stdout, "error" in run.stdout) == (0, True, False), run.stderr


def test_the_page_offers_no_table_that_the_user_cannot_read_and_no_name_becomes_code(server, console):
    other = server.put(customers())
    assert other not in console.get("/connect?client=java").text
    assert console.get("/connect", params={"table": '"a\'; rm x"'}).status_code == 404
    assert server.nobody.http.get("/connect").status_code == 302
