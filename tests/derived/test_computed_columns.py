"""Every way of writing keeps a computed column true, in the same commit."""

import io
import random
import threading
import time
from contextlib import suppress

import lance
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import imports
from tests.support.data import NORTH_ONLY, customers
from tests.support.jobs import ended, run_job, submit_job
from tests.support.models import TOPICS, Endpoint, docx, pdf, vector_of
from tests.support.server import fresh_name, grant, wait_until
from tests.support.sql import refusal, rows, send, status, values

WRITING = "data:SelectTable data:InsertTable data:UpdateTable data:DeleteTable"
MARKDOWN = '<img src="logo.png">\n\n# Ämber\n\nIt takes a `List<T>`.'


@pytest.fixture(scope="module")
def shared_model(admin):
    with Endpoint() as endpoint:
        yield endpoint.add_to(admin)


@pytest.fixture
def model(shared_model):
    shared_model.status, shared_model.on_request = 200, lambda texts: None
    shared_model.taken()
    return shared_model


@pytest.fixture
def notes(admin, model):
    name = fresh_name()
    status(
        admin,
        f"CREATE TABLE {name} (id BIGINT PRIMARY KEY, tenant TEXT, body TEXT, loud GENERATED ALWAYS AS (upper(body)), "
        f"meaning VECTOR(4) GENERATED ALWAYS AS (embed('{model.name}', lower(loud))) STORED)",
    )
    status(admin, f"INSERT INTO {name} VALUES (1, 'north', 'river'), (2, 'south', 'stone'), (3, 'north', NULL)")
    model.taken()
    return name


def bodies(found):
    """Each row's body, once its computed values are known to be true."""
    found = found if isinstance(found, list) else found.to_table().to_pylist()
    for row in found:
        body = row["body"]
        assert (row["loud"], row["meaning"]) == ((None, None) if body is None else (body.upper(), vector_of(body)))
    return {row["id"]: row["body"] for row in found}


def counts(person, table, **query):
    states = ("fresh", "stale", "missing", "failed")
    listed = person.list_all(f"tables/{table}/computed", **query)
    return {each["name"]: {state: each[state] for state in states if each[state]} for each in listed}


def test_each_kind_of_write_computes_in_its_own_commit_and_only_what_changed(server, admin, notes, model):
    table = admin.connect().open_table(notes)

    def merge(data):
        table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(data)

    source = "(VALUES (1, 'amber'), (6, 'cloud cloud')) AS s(id, body)"
    both = "WHEN MATCHED THEN UPDATE SET body = s.body WHEN NOT MATCHED THEN INSERT VALUES (s.id, 'north', s.body)"
    writes = [
        (lambda: table.add([{"id": 4, "body": "cloud"}]), ["cloud"]),
        (lambda: table.update(where="id = 4", values={"body": "cloud river"}), ["cloud river"]),
        (lambda: status(admin, f"UPDATE {notes} SET tenant = 'east', body = body"), []),
        (lambda: merge([{"id": 2, "body": "stone"}, {"id": 5, "body": "stone stone"}]), ["stone stone"]),
        (
            lambda: status(admin, f"MERGE INTO {notes} AS t USING {source} ON t.id = s.id {both}"),
            ["amber", "cloud cloud"],
        ),
        (lambda: status(admin, f"UPDATE {notes} SET body = NULL WHERE id = 2"), []),
        (lambda: imports.import_files(admin, notes, {"more.csv": "id,body\n7,amber river\n"}), ["amber river"]),
    ]
    for write, embedded in writes:
        before = server.dataset(notes).version
        write()
        assert (server.dataset(notes).version, sorted(model.taken())) == (before + 1, embedded)
        bodies(server.dataset(notes))
    run_job(admin, "optimize", notes)
    assert counts(admin, notes) == {"loud": {"fresh": 7}, "meaning": {"fresh": 7}}
    table.add([{"id": 9, "tenant": "north", "body": "river"}], mode="overwrite")
    assert bodies(server.dataset(notes)) == {9: "river"}


def test_upserts_to_the_log_and_writes_to_a_branch_are_computed_too(server, admin, notes, model):
    session = fresh_name()
    status(admin, f"ALTER TABLE {notes} CREATE BRANCH draft")
    status(admin, "SET lance.wap.branch = 'draft'", session=session)
    status(admin, f"UPDATE {notes} SET body = 'amber' WHERE id = 1", session=session)
    admin.post(f"tables/{notes}/branches/draft/publish", 200)
    assert (bodies(server.dataset(notes))[1], model.taken()) == ("amber", ["amber"])

    assert admin.http.post(f"/api/v1/tables/{notes}/lsm", json={"sharding": "unsharded"}).is_success
    table, version = admin.connect().open_table(notes), server.dataset(notes).version
    for new in (["cloud"], []):
        data = [{"id": 2, "tenant": "west", "body": "stone"}, {"id": 8, "tenant": "west", "body": "cloud"}]
        table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(data)
        assert (server.dataset(notes).version, model.taken()) == (version, new)
    assert bodies(rows(admin, f"SELECT * FROM {notes}")) == {1: "amber", 2: "stone", 3: None, 8: "cloud"}


def test_a_column_is_declared_on_a_branch_and_published_with_its_values(server, admin, notes, model):
    session = fresh_name()
    status(admin, f"ALTER TABLE {notes} CREATE BRANCH draft")
    status(admin, "SET lance.wap.branch = 'draft'", session=session)
    column = f"place GENERATED ALWAYS AS (embed('{model.name}', tenant))"
    status(admin, f"ALTER TABLE {notes} ADD COLUMN {column}", session=session)
    assert "place" not in counts(admin, notes)
    admin.post(f"tables/{notes}/branches/draft/publish", 200)
    assert (counts(admin, notes)["place"], sorted(model.taken())) == ({"fresh": 3}, ["north", "south"])
    status(admin, f"UPDATE {notes} SET tenant = 'cloud' WHERE id = 1")
    assert values(admin, f"SELECT place FROM {notes} WHERE id = 1") == [vector_of("cloud")]


def test_the_model_is_called_while_other_writers_have_the_table(server, admin, notes, model):
    def delete_a_row(texts):
        deleted.append(status(admin, f"DELETE FROM {notes} WHERE id = {3 - len(deleted)}")["rows_affected"])

    deleted, model.on_request = [], delete_a_row
    status(admin, f"UPDATE {notes} SET body = 'cloud' WHERE id = 1")
    admin.connect().open_table(notes).add([{"id": 4, "body": "amber"}])
    assert (deleted, bodies(server.dataset(notes))) == ([1, 1], {1: "cloud", 4: "amber"})


def test_a_write_that_cannot_be_computed_or_sets_the_column_fails_whole(server, admin, notes, model):
    version = server.dataset(notes).version
    for statement in (
        f"UPDATE {notes} SET loud = NULL WHERE false",
        f"INSERT INTO {notes} (id, loud) VALUES (4, 'X')",
        f"MERGE INTO {notes} AS t USING (SELECT 1 AS id, 'X' AS loud) AS s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET *",
    ):
        assert "'loud' is computed from body" in refusal(admin, statement)
    with pytest.raises(Exception, match="'loud' is computed"):
        admin.connect().open_table(notes).update(values={"loud": "X"})
    assert "'meaning' cannot be computed" in refusal(admin, f"UPDATE {notes} SET body = 'refused'")
    model.status = 401
    assert model.name in refusal(admin, f"INSERT INTO {notes} VALUES (4, 'north', 'cloud')", 503)
    assert server.dataset(notes).version == version


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("DROP COLUMN body", "'loud' is computed from 'body'"),
        ("RENAME COLUMN loud TO other", "'meaning' is computed from 'loud'"),
        ("ALTER COLUMN meaning TYPE TEXT", "only its name and expression"),
        ("ADD COLUMN c GENERATED ALWAYS AS (id + random())", "changes by itself"),
        ("ADD COLUMN c GENERATED ALWAYS AS (_rowid)", "cannot use _rowid"),
        ("ADD COLUMN c GENERATED ALWAYS AS (absent + 1)", "absent"),
        ("ADD COLUMN c GENERATED ALWAYS AS (embed('absent', body))", "no model 'absent'"),
        ("ADD COLUMN c GENERATED ALWAYS AS (embed('MODEL', id))", "takes text"),
        ("ADD COLUMN c VECTOR(9) GENERATED ALWAYS AS (embed('MODEL', body))", "vector<float32, 4>"),
        ("ADD COLUMN c GENERATED ALWAYS AS (extract_text(body))", "of blobs or bytes"),
        ("ALTER COLUMN body SET EXPRESSION AS (tenant)", "not a computed column"),
        ("ALTER COLUMN meaning SET EXPRESSION AS (meaning)", "from itself"),
    ],
)
def test_a_schema_change_that_would_make_a_column_untrue_is_refused(server, admin, model, notes, change, words):
    version = server.dataset(notes).version
    assert words in refusal(admin, f"ALTER TABLE {notes} {change.replace('MODEL', model.name)}")
    assert server.dataset(notes).version == version


def test_a_declaration_cannot_be_forged_and_needs_the_right_to_use_models(server, admin, notes, model):
    copy = fresh_name()
    owner = server.person(grant(notes, "data:* table:Alter"), grant(copy, "table:Create data:SelectTable"))
    refusal(owner, f"ALTER TABLE {notes} ADD COLUMN c GENERATED ALWAYS AS (embed('{model.name}', tenant))", 403)
    assert status(owner, f"ALTER TABLE {notes} ADD COLUMN c GENERATED ALWAYS AS (id * 2)")["rows_assigned"] == 3
    owner.connect().create_table(copy, server.dataset(notes).to_table())
    assert counts(owner, copy) == {}
    update = {"updates": [{"path": "tenant", "metadata": {"lancegate:computed": "{}"}}]}
    assert owner.http.post(f"/v1/table/lance$public${notes}/update_field_metadata", json=update).status_code == 400


def test_a_copy_through_a_query_or_a_file_gets_plain_columns(server, admin, notes):
    queried, viewed, imported = (fresh_name() for _ in range(3))
    pq.write_table(server.dataset(notes).to_table(["id", "loud"]), file := io.BytesIO())
    status(admin, f"CREATE TABLE {queried} AS SELECT id, loud FROM {notes}")
    status(admin, f"CREATE MATERIALIZED VIEW {viewed} AS SELECT id, loud FROM {notes}")
    assert imports.import_files(admin, imported, {"rows.parquet": file.getvalue()})["error"] is None
    for name in (queried, viewed, imported):
        assert counts(admin, name) == {}
        assert values(admin, f"SELECT loud FROM {name} ORDER BY id") == ["RIVER", "STONE", None]


def test_masks_cover_computed_columns_and_filters_see_them(server, admin, stranger, notes):
    analyst = server.person(grant(notes, WRITING, masks={"body": "redact"}, **NORTH_ONLY))
    status(analyst, f"INSERT INTO {notes} VALUES (4, 'north', 'cloud')")
    assert bodies(server.dataset(notes))[4] == "cloud"
    assert rows(analyst, f"SELECT DISTINCT loud, meaning FROM {notes}") == [{"loud": None, "meaning": None}]
    refusal(analyst, f"SELECT id FROM vector_search('{notes}', text => 'river')", 403)
    assert counts(analyst, notes) == {}
    analyst.get(f"tables/{notes}/computed/loud/failures", 403)
    stranger.get(f"tables/{notes}/computed", 403)

    loud_rivers = server.person(grant(notes, WRITING, row_filter="loud LIKE 'RIVER%'"))
    status(loud_rivers, f"INSERT INTO {notes} VALUES (5, 'south', 'river stone')")
    refusal(loud_rivers, f"UPDATE {notes} SET body = 'stone'", 403)
    assert counts(loud_rivers, notes)["meaning"] == {"fresh": 2}

    server.dataset(notes).alter_columns({"path": "body", "name": "moved"})
    assert values(analyst, f"SELECT DISTINCT loud FROM {notes}") == [None]
    assert "'loud' can no longer be computed" in refusal(admin, f"INSERT INTO {notes} (id) VALUES (6)", 422)


def test_what_another_program_writes_is_found_and_filled_by_itself(server, admin, notes, model):
    server.dataset(notes).update({"body": "'amber'"}, "id = 1")
    server.dataset(notes).update({"tenant": "'east'"}, "id = 2")
    schema = pa.schema([server.dataset(notes).schema.field(name) for name in ("id", "body")])
    lance.write_dataset(pa.table([[4], ["cloud"]], schema=schema), server.location(notes), mode="append")
    assert counts(admin, notes)["loud"] == {"fresh": 2, "stale": 1, "missing": 1}
    assert "stale_rows" in [finding["kind"] for finding in admin.get(f"tables/{notes}/health")["findings"]]
    run_job(admin, "optimize", notes)  # which also has the table measured, sooner than the next sweep would
    wait_until(lambda: counts(admin, notes) == {"loud": {"fresh": 4}, "meaning": {"fresh": 4}})
    assert bodies(server.dataset(notes)) == {1: "amber", 2: "stone", 3: None, 4: "cloud"}
    assert sorted(model.taken()) == ["amber", "cloud"]


@pytest.mark.parametrize("stable", [False, True])
def test_a_backfill_runs_beside_writers_and_rewrites_no_other_column(server, admin, model, stable):
    chance = random.Random(7)
    texts = [f"{chance.choice(TOPICS)} {number}" for number in range(900)]
    data = pa.table({"id": range(900), "body": texts, "other": [0] * 900})
    name = server.put(data, max_rows_per_file=300, enable_stable_row_ids=stable)
    files = {file.path for part in server.dataset(name).get_fragments() for file in part.metadata.files}
    statements = [
        f"UPDATE {name} SET body = 'amber amber' WHERE id % 100 = 0",
        f"UPDATE {name} SET other = 1 WHERE id % 7 = 0",
        f"DELETE FROM {name} WHERE id % 11 = 0",
    ]
    alone = threading.Lock()

    def write(texts):
        if statements and alone.acquire(blocking=False):
            status(admin, statements.pop())
            alone.release()

    model.on_request = write
    status(admin, f"ALTER TABLE {name} ADD COLUMN meaning GENERATED ALWAYS AS (embed('{model.name}', body))")
    after = server.dataset(name)
    assert (statements, after.count_rows()) == ([], 818)
    assert all(row["meaning"] == vector_of(row["body"]) for row in after.to_table().to_pylist())
    assert files <= {file.path for part in after.get_fragments() for file in part.metadata.files}


def test_a_backfill_keeps_what_it_has_when_the_model_goes_down_and_goes_on_from_there(server, admin, model):
    name = server.put(pa.table({"body": [f"river {number}" for number in range(300)]}))
    model.statuses, model.status = [200] * 8, 401
    column = {"name": "meaning", "expression": f"embed('{model.name}', body)"}
    job = ended(admin, {"id": admin.post(f"tables/{name}/computed", 202, **column)["job_id"]})
    assert (job["state"], counts(admin, name)["meaning"]) == ("failed", {"fresh": 256, "missing": 44})
    model.status = 200
    run_job(admin, "backfill", name)
    assert (counts(admin, name)["meaning"], len(model.taken())) == ({"fresh": 300}, 300)


def test_a_backfill_that_is_killed_goes_on_by_itself_from_its_last_commit(server, admin):
    def is_calling(process):
        with suppress(psutil.Error):
            return any(each.raddr and each.raddr.port == model.server_port for each in process.net_connections())

    def interfere(texts):
        if len(model.texts) == 32:
            time.sleep(5)  # LANCEGATE_BACKFILL_COMMIT_SECONDS, so that it commits its first 256 rows
        elif len(model.texts) == 256 + 32:
            next(filter(is_calling, server.processes())).kill()

    name = server.put(pa.table({"body": [f"river {number}" for number in range(300)]}))
    with Endpoint() as model:
        model.add_to(admin).on_request = interfere
        status(admin, f"ALTER TABLE {name} ADD COLUMN meaning GENERATED ALWAYS AS (embed('{model.name}', body))")
        assert (counts(admin, name)["meaning"], len(model.taken())) == ({"fresh": 300}, 300 + 32)


def test_the_namespace_spec_backfills_a_column_for_those_who_may(server, admin, stranger, notes):
    server.dataset(notes).update({"body": "'amber'"}, "id = 1")
    route, body = f"/v1/table/lance$public${notes}/backfill_column", {"column": "meaning"}
    for person in (stranger, server.person(grant(notes, WRITING, **NORTH_ONLY))):
        assert person.http.post(route, json=body).status_code == 403
    assert ended(admin, {"id": admin.http.post(route, json=body).json()["job_id"]})["error"] is None
    assert bodies(server.dataset(notes))[1] == "amber"


def test_the_stock_client_is_told_of_freshness_and_of_the_rows_that_failed(server, admin):
    name = server.put(customers(6))
    table = admin.connect().open_table(name)
    table.add_columns(computed={"number": "CAST(code AS INT)"})
    state = table.wait_fresh("number")
    assert (state.rows, state.fresh, state.failed, state.never_computed) == (6, 3, 3, 0)
    result = table.refresh_column_async("number", where="id < 2").wait()
    assert (result.rows_assigned, result.rows_failed) == (0, 1)
    errors = table.function_errors(column="number").records
    assert [(each.row_offset, f"secret-{each.row_offset}" in each.error_message) for each in errors] == [
        (offset, True) for offset in (1, 3, 5)
    ]
    north = server.person(grant(name, **NORTH_ONLY)).connect().open_table(name)
    assert (north.function_errors().records, north.column_status("number").rows) == ([], 3)
    assert status(admin, f"REFRESH COLUMN number ON {name} WHERE id > 1")["rows_failed"] == 2
    status(admin, f"UPDATE {name} SET code = '11' WHERE id = 1")
    assert len(admin.list_all(f"tables/{name}/computed/number/failures", limit=1)) == 2
    assert values(admin, f"SELECT number FROM {name} ORDER BY id") == [0, 11, 2, None, 4, None]


def test_a_python_function_is_refused_with_what_to_use_instead(admin):
    import lancedb

    @lancedb.function
    def doubled(x: int) -> int:
        return x * 2

    with pytest.raises(Exception, match="Declare a computed column with SQL"):
        admin.connect().create_function(doubled)


def test_documents_are_read_as_they_are_uploaded_and_a_broken_one_stops_no_backfill(server, admin, model):
    files = [pdf("a river"), docx("a stone"), b"<h1>A</h1><script>no</script><p>cloud</p>", MARKDOWN.encode()]
    files += [b"%PDF-1.7 broken", None]
    schema = pa.schema([("id", pa.int64()), lance.blob_field("media")])
    name = server.put(pa.table([list(range(6)), lance.blob_array(files)], schema=schema))
    done = status(admin, f"ALTER TABLE {name} ADD COLUMN body GENERATED ALWAYS AS (extract_text(media))")
    status(admin, f"ALTER TABLE {name} ADD COLUMN meaning GENERATED ALWAYS AS (embed('{model.name}', body))")
    texts = ["a river", "a stone", "A\n\ncloud", MARKDOWN, None, None]
    assert (done["rows_failed"], values(admin, f"SELECT body FROM {name} ORDER BY id")) == (1, texts)
    assert values(admin, f"SELECT try_extract_text(media) FROM {name} ORDER BY id") == texts
    (failure,) = admin.list_all(f"tables/{name}/computed/body/failures")
    assert (failure["row_id"], "cannot be read" in failure["reason"]) == (4, True)

    assert imports.put_blob(admin, name, pdf("amber"), 4).is_success
    assert imports.put_blob(admin, name, b"\x00\x01\x02\xff", 0).status_code == 400
    assert imports.put_blob(admin, name, b"stone stone", values='{"id": 6}').is_success
    found = rows(admin, f"SELECT body, meaning FROM {name} WHERE id IN (0, 4, 6) ORDER BY id")
    assert found == [{"body": text, "meaning": vector_of(text)} for text in ("a river", "amber", "stone stone")]
    assert counts(admin, name) == {"body": {"fresh": 7}, "meaning": {"fresh": 7}}


def test_a_column_moves_to_a_new_model_while_search_works_and_writes_go_on(server, admin, notes, model):
    def nearest(words):
        return values(admin, f"SELECT id FROM vector_search('{notes}', text => '{words}', k => 1)")

    def meanwhile(texts):
        new.on_request = lambda texts: None
        status(admin, f"INSERT INTO {notes} VALUES (4, 'north', 'cloud')")
        seen.append((nearest("cloud"), send(admin, f"SELECT 1 FROM {notes}").status_code))

    run_job(admin, "index", notes, column="meaning", type="ivf_flat", metric="cosine", num_partitions=1)
    with Endpoint(topics=TOPICS[2::-1]) as new:
        seen, new.add_to(admin).on_request = [], meanwhile
        expression = f"embed('{new.name}', body)"
        job = ended(admin, submit_job(admin, "recompute", notes, column="meaning", expression=expression))
        assert (job["error"], seen, nearest("stone")) == (None, [([4], 200)], [2])
        after = server.dataset(notes)
        assert after.schema.names == ["id", "tenant", "body", "loud", "meaning"]
        assert after.to_table(filter="id = 1")["meaning"].to_pylist() == [[0.125, 0.125, 1.125]]
        assert [index.field_names for index in after.describe_indices()] == [["meaning"]]
        assert counts(admin, notes)["meaning"] == {"fresh": 4}
        assert f"meaning of lance.public.{notes}" in admin.delete(f"models/{new.name}", 409)["error"]
        status(admin, f"ALTER TABLE {notes} ALTER COLUMN meaning SET EXPRESSION AS (embed('{model.name}', body))")
        bodies(server.dataset(notes))
        admin.delete(f"models/{new.name}")
