import json

import pytest
from click.testing import CliRunner

from lancegate.site.cli import main
from tests.support.upkeep import append, articles, fragmented, fragments_of, versions_of


@pytest.fixture
def run(server):
    environment = {"LANCEGATE_URL": server.url, "LANCEGATE_KEY": server.admin.key}
    return lambda *arguments: CliRunner(env=environment).invoke(main, arguments)


def test_indexes_are_built_listed_refreshed_and_dropped(server, run):
    table = server.put(articles())
    built = run("index", "create", table, "body", "--type", "fts", "--name", "a b?", "--set", "stem=false")
    assert json.loads(built.stdout)["rows_indexed"] == 400
    append(server, table, articles(5, 400))
    assert run("index", "refresh", table).exit_code == 0
    (index,) = json.loads(run("index", "list", table).stdout)
    assert (index["rows_indexed"], index["details"]["stem"]) == (405, False)
    assert [run("index", "drop", table, "a b?").exit_code for _ in range(2)] == [0, 1]


def test_a_failed_job_exits_with_its_reason(server, run):
    failed = run("index", "create", server.put(articles(10)), "vector", "--type", "ivf_pq")
    assert (failed.exit_code, failed.stdout, "256 rows" in failed.stderr) == (1, "", True)


def test_optimize_and_vacuum_print_their_results(server, run):
    table = fragmented(server, 4)
    assert json.loads(run("optimize", table, "--dry-run").stdout)["fragments_to_rewrite"] == 4
    assert run("optimize", table).exit_code == 0
    assert json.loads(run("vacuum", table, "--older-than-days", "0").stdout)["versions_removed"] == 2
    assert (fragments_of(server.dataset(table)), versions_of(server.dataset(table))) == (1, [3])
