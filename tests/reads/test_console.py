import html
import re
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect

from tests.support.browser import follow
from tests.support.console import session
from tests.support.data import NORTH_ONLY, customers
from tests.support.jobs import run_job
from tests.support.server import grant

VECTORS = np.random.default_rng(0).random((400, 8), "float32")


@pytest.fixture(scope="module")
def table(server):
    bodies = ["<b>it's</b> a lantern" if number < 4 else "a stone" for number in range(400)]
    vectors = pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 8)
    name = server.put(customers(400).append_column("body", [bodies]).append_column("vector", vectors))
    server.dataset(name).create_scalar_index("body", "INVERTED")
    server.dataset(name).create_index("vector", "IVF_FLAT", num_partitions=8)
    return name


def test_each_caller_searches_their_own_share_and_learns_which_index_served(server, admin, stranger, table):
    def ids(person, **asked):
        found = person.post(f"tables/{table}/search", 200, **asked)
        return found["indexes"], sorted(row["id"] for row in found["results"])

    analyst = server.person(grant(table, **NORTH_ONLY, masks={"email": "redact"}))
    assert ids(admin, text="lantern") == (["body_idx"], [0, 1, 2, 3])
    assert ids(analyst, text="lantern") == (["body_idx"], [0, 2])
    assert ids(admin, like_row=7, limit=1) == (["vector_idx"], [7])
    assert ids(admin, like_row=7, limit=1, exact=True) == ([], [7])
    assert ids(admin, like_row=1, text="lantern", limit=1) == (["body_idx", "vector_idx"], [1])
    analyst.post(f"tables/{table}/search", 404, like_row=7)
    server.person(grant(table, masks={"vector": "null"})).post(f"tables/{table}/search", 400, like_row=7)
    stranger.post(f"tables/{table}/search", 403, text="lantern")


def test_recall_is_whole_once_every_partition_is_probed(server, admin, stranger, table):
    for person in (admin, server.person(grant(table, **NORTH_ONLY))):
        few, every = run_job(person, "recall", table, column="vector", nprobes=[1, 8], queries=10)["result"]["points"]
        assert few["recall"] < every["recall"] == 1
    admin.post("jobs", 400, kind="recall", table=table, options={"column": "body"})
    stranger.post("jobs", 403, kind="recall", table=table, options={"column": "vector"})


@pytest.mark.parametrize("asked", [{"text": "it's lantern"}, {"like_row": 1}, {"text": "lantern", "like_row": 1}])
def test_the_snippets_of_a_search_run(server, admin, table, asked, monkeypatch):
    page = session(server).http.get(f"/tables/{table}/search", params=asked | {"filter": "id = 1", "nprobes": 8}).text
    code = {name: html.unescape(text) for name, text in re.findall(r'id="snippet-(\w+)"[^>]*>([^<]*)', page)}
    monkeypatch.setenv("LANCEGATE_KEY", admin.key)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    names = {}
    flight = f"sql_host_override='grpc://127.0.0.1:{server.port + 1}', host_override="
    exec(code["Python"].replace("host_override=", flight), names)
    assert names["rows"]["id"].to_pylist() == [1]
    assert "secret1@" in admin.http.post("/api/v1/sql", json={"sql": code["SQL"]}).text
    if shutil.which("curl"):
        assert "secret1@" in subprocess.run(["sh", "-c", code["curl"]], capture_output=True, text=True).stdout


def test_the_search_page_finds_rows_like_one_takes_a_long_vector_and_plots_recall(server, visit, table):
    page = visit(server)
    page.goto(f"/tables/{table}?filter=id = 9")
    page.get_by_role("link", name="Open row 1").click()
    follow(page.get_by_role("link", name="More like this"))
    expect(page.locator("tbody tr").first).to_contain_text("secret9@")

    page.get_by_role("textbox", name="Vector").fill((" " * 1000).join(map(str, VECTORS[5])))
    page.get_by_role("button", name="Search", exact=True).click()
    expect(page.locator("tbody tr").first).to_contain_text("secret5@")
    assert "vector" not in page.url

    page.get_by_role("link", name="Measure recall").click()
    page.get_by_role("button", name="Measure").click()
    expect(page.locator(".chart circle")).to_have_count(6)
    assert page.problems == []
