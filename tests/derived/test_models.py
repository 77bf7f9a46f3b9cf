"""Models, and search by words."""

import json
import shutil

import httpx
import pyarrow as pa
import pytest

from lancegate.core.errors import InvalidInput, Unavailable
from lancegate.core.model_specs import Spec
from lancegate.engine.derived import endpoints, model_files
from tests.support.data import NORTH_ONLY, tenants
from tests.support.models import Endpoint, vector_of
from tests.support.server import fresh_name, grant
from tests.support.sql import refusal, rows, status, values

MINI_LM = "Xenova/all-MiniLM-L6-v2"
USES_MODELS = {"effect": "allow", "actions": ["model:Use"], "resources": ["*"]}
BODIES = ["a river", "river river and a cloud", "a stone by the long road", "stone", "amber"]


@pytest.fixture(scope="module")
def model(admin):
    with Endpoint() as endpoint:
        yield endpoint.add_to(admin, api_key="sk-very-secret", query_prefix="find: ")


@pytest.fixture(scope="module")
def notes(server, admin, model):
    name = server.put(pa.table({"id": range(5), "tenant": tenants(range(5)), "body": BODIES}))
    status(admin, f"ALTER TABLE {name} ADD COLUMN meaning GENERATED ALWAYS AS (embed('{model.name}', body))")
    return name


def test_an_endpoint_is_called_in_batches_and_again_after_a_429_but_not_for_ever():
    texts = [f"river {'stone ' * number}" for number in range(70)]
    with Endpoint() as endpoint:
        spec = Spec("m", "openai", url=endpoint.url, model="m", dimensions=4)
        endpoint.statuses = [429, 200, 503]
        assert endpoints.embed(spec, texts, 30).tolist() == list(map(vector_of, texts))
        assert len(endpoint.keys) == 5
        with pytest.raises(InvalidInput, match="It will not do"):
            endpoints.embed(spec, ["refused"], 30)
        endpoint.topics = ["river"]
        with pytest.raises(Unavailable, match="another length"):
            endpoints.embed(spec, ["river"], 30)
        endpoint.status = 429
        with pytest.raises(Unavailable, match="429"):
            endpoints.embed(spec, ["river"], 0.3)


def test_a_key_is_sent_to_its_endpoint_and_to_nobody_else(server, admin, stranger, model):
    user = server.person(USES_MODELS)
    shown = [admin.get("models"), admin.get(f"models/{model.name}"), admin.get("audit"), user.get("models")]
    assert set(model.keys) == {"Bearer sk-very-secret"}
    assert "very-secret" not in str([shown, server.execute("SELECT * FROM derived_model"), server.log.read_text()])
    assert (shown[1]["dimensions"], shown[1]["has_api_key"], model.url in str(shown[3])) == (4, True, False)
    stranger.get("models", 403)
    user.post("models", 403, name=fresh_name(), kind="openai", url=model.url, model="m")
    user.delete(f"models/{model.name}", 403)
    with Endpoint(topics=["fox", "river", "x", "y"]) as other:
        admin.patch(f"models/{model.name}", 400, url=other.url)
        assert "other vectors" in admin.patch(f"models/{model.name}", 409, url=other.url, api_key="")["error"]
        assert other.keys == [None]


def test_a_model_that_cannot_answer_is_not_added(admin, model, tmp_path):
    name = fresh_name()
    for options in (
        {"kind": "openai", "url": "ftp://127.0.0.1/v1", "model": "m"},
        {"kind": "openai", "url": model.url},
        {"kind": "openai", "url": model.url, "model": "m", "document_prefix": "refused"},
        {"kind": "onnx", "source": "../elsewhere"},
        {"kind": "onnx", "source": str(tmp_path), "url": model.url},
    ):
        admin.post("models", 400, name=name, **options)
    admin.get(f"models/{name}", 404)
    admin.post("models", 409, name=model.name, kind="openai", url=model.url, model="m")


def test_embed_works_in_any_expression_for_those_who_may_use_models(server, admin, notes, model):
    call, copy = f"embed('{model.name}', ", fresh_name()
    assert values(admin, f"SELECT {call}body || ' amber') FROM {notes} ORDER BY id")[0] == vector_of("a river amber")
    closest = f"SELECT id FROM {notes} ORDER BY array_distance(meaning, {call}$1)) LIMIT 1"
    assert values(server.person(grant(notes), USES_MODELS), closest, parameters=["amber"]) == [4]
    assert "model:Use" in refusal(server.person(grant(notes)), closest, 403, parameters=["amber"])
    status(admin, f"CREATE TABLE {copy} (id INT, vector VECTOR(4))")
    status(admin, f"INSERT INTO {copy} VALUES (1, {call}'stone')), (2, {call}NULL))")
    status(admin, f"UPDATE {copy} SET vector = {call}'cloud') WHERE id = 2")
    assert values(admin, f"SELECT id FROM vector_search('{copy}', 'vector', {call}'cloud'))") == [2, 1]
    assert "not made by embed" in refusal(admin, f"SELECT * FROM vector_search('{copy}', 'vector', text => 'x')")
    model.statuses = [401]
    refusal(admin, f"SELECT {call}body) FROM {notes}", 503)


def test_a_view_may_call_a_model_whose_last_digits_vary_and_still_refreshes_only_what_changed(server, admin):
    table, plain, stored = server.put(pa.table({"id": [1, 2, 2], "body": BODIES[:3]})), fresh_name("v"), fresh_name("m")
    with Endpoint() as model:
        rows(admin, f"CREATE VIEW {plain} AS SELECT id, embed('{model.add_to(admin).name}', body) AS v FROM {table}")
        status(admin, f"CREATE MATERIALIZED VIEW {stored} WITH (auto_refresh_enabled = false) AS SELECT * FROM {plain}")
        refusal(server.person(grant(table), grant(plain)), f"SELECT * FROM {plain}", 403)
        model.taken()
        model.drift = 2**-20
        status(admin, f"UPDATE {table} SET body = 'amber' WHERE id = 1")
        status(admin, f"REFRESH MATERIALIZED VIEW {stored}")
        assert sorted(model.taken()) == ["a river", "amber"]
        status(admin, f"DELETE FROM {table} WHERE body LIKE 'river%'")  # only its vector tells it from another row
        status(admin, f"REFRESH MATERIALIZED VIEW {stored}")
        expected = [pytest.approx(vector_of(text), abs=1e-4) for text in ("amber", BODIES[2])]
        assert values(admin, f"SELECT v FROM {stored} ORDER BY id") == expected
        assert plain in admin.delete(f"models/{model.name}", 409)["error"]


def test_words_search_in_sql_in_a_retriever_and_in_the_api_under_the_row_filter(server, admin, stranger, notes, model):
    north, retriever = server.person(grant(notes, **NORTH_ONLY)), fresh_name()
    model.taken()
    for search in ("vector_search('{}', text => 'stone', k => 1)", "hybrid_search('{}', query => 'stone', k => 1)"):
        assert values(admin, f"SELECT id FROM {search.format(notes)}") in ([2], [3])
        assert values(north, f"SELECT id FROM {search.format(notes)}") == [2]
        refusal(stranger, f"SELECT id FROM {search.format(notes)}", 403)
    assert model.taken() == ["find: stone"] * 4
    found = north.post(f"tables/{notes}/search", 200, words="river", text="river", limit=1)["results"]
    assert [row["id"] for row in found] == [0]
    admin.post(
        "retrievers",
        name=retriever,
        kind="hybrid",
        parameters=[{"name": "words", "type": "string"}],
        sql=f"SELECT id FROM hybrid_search('{notes}', query => $words, k => 1)",
    )
    assert north.post(f"retrievers/{retriever}/run", 200, parameters={"words": "amber"})["results"] == [{"id": 4}]
    assert "some words" in refusal(admin, f"SELECT id FROM vector_search('{notes}', text => ' ')")


def test_a_reranking_model_orders_the_hits_and_sees_no_hidden_row(server, admin, notes):
    with Endpoint() as judge:
        judge.add_to(admin, task="rerank")
        search = f"hybrid_search('{notes}', query => 'river', k => 2, rerank => '{judge.name}')"
        query = f"SELECT id, _relevance_score FROM {search}"
        found = rows(server.person(grant(notes, **NORTH_ONLY), USES_MODELS), query)
        assert found == [{"id": 4, "_relevance_score": -5}, {"id": 0, "_relevance_score": -7}]
        assert sorted(judge.taken()) == sorted(BODIES[::2])
        refusal(server.person(grant(notes)), query, 403)
        found = admin.post(f"tables/{notes}/search", 200, words="river", rerank=judge.name, columns=["id"], limit=3)
        assert found["results"][2]["id"] == 0
        assert "cannot embed" in refusal(admin, f"SELECT embed('{judge.name}', 'river')")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, {"pooling": "mean", "normalize": True, "max_tokens": 512, "query_prefix": ""}),
        ({"config.json": {"_name_or_path": "intfloat/e5-small-v2"}}, {"document_prefix": "passage: "}),
        ({"config.json": {"architectures": ["BertForSequenceClassification"]}}, {"task": "rerank"}),
        (
            {
                "modules.json": [{"type": "sentence_transformers.models.Pooling", "path": "1"}],
                "1/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
                "sentence_bert_config.json": {"max_seq_length": 128},
                "config_sentence_transformers.json": {"prompts": {"query": "ask: "}},
            },
            {"pooling": "cls", "normalize": False, "max_tokens": 128, "query_prefix": "ask: "},
        ),
    ],
)
def test_a_local_model_is_used_as_its_files_say_and_is_pinned_to_them(tmp_path, files, expected):
    source, store = tmp_path / "source", tmp_path / "store"
    for name, content in {"model.onnx": "weights", **files}.items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(json.dumps(content))
    spec = model_files.install(Spec("m", "onnx", source=str(source)), {}, store)
    assert {name: getattr(spec, name) for name in expected} == expected
    (source / "model.onnx").write_text("other weights")
    assert (model_files.folder_of(spec, store) / "model.onnx").read_text() == '"weights"'
    shutil.rmtree(store)
    with pytest.raises(Unavailable, match="other files"):
        model_files.folder_of(spec, store)


def test_a_model_from_hugging_face_gives_its_reference_vectors_from_one_process(server, admin):
    try:
        httpx.head(f"https://huggingface.co/api/models/{MINI_LM}")
    except httpx.TransportError:
        pytest.skip("Hugging Face cannot be reached")
    name = fresh_name()
    added = admin.post("models", name=name, kind="onnx", source=MINI_LM)
    assert [added[key] for key in ("dimensions", "pooling", "normalize", "max_tokens")] == [384, "mean", True, 256]
    assert len(added["commit"]) == 40

    def hosts():
        return [each for each in server.processes() if "model_host" in " ".join(each.cmdline())]

    texts = "('This is an example sentence'), ('Each sentence is converted'), (repeat('a ', 254)), (repeat('a ', 9999))"
    query = f"SELECT embed('{name}', text) FROM (VALUES {texts}) AS t(text)"
    first, second, longest, longer = values(admin, query)
    # As sentence-transformers gives them, in full precision.
    assert first[:3] == pytest.approx([0.0676569, 0.0634959, 0.0487131], abs=1e-4)
    assert second[:3] == pytest.approx([0.0864386, 0.1027626, 0.0053945], abs=1e-4)
    assert longest == pytest.approx(longer, abs=1e-5)
    (host,) = hosts()
    host.kill()
    assert values(admin, query)[0] == pytest.approx(first, abs=1e-5)
    admin.delete(f"models/{name}")
