"""Sinks in a real server, reading from librdkafka's mock cluster."""

import json
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal

import psutil
import pyarrow as pa
import pytest

from tests.support import kafka as mock
from tests.support.console import OpenForm, session, submit
from tests.support.models import Endpoint, vector_of
from tests.support.schema_registry import Registry
from tests.support.server import PASSWORD, Server, fresh_name, grant, wait_until
from tests.support.tour import serious_findings

SCHEMA = pa.schema([pa.field("id", pa.int64(), False), ("tenant", pa.string()), ("email", pa.string())])
MANAGE = {"effect": "allow", "actions": ["catalog:Manage"], "resources": ["*"]}
SASL = {"security.protocol": "SASL_PLAINTEXT", "sasl.username": "ada", "sasl.password": "s3cret-of-kafka"}


class Sink:
    def __init__(self, server, kafka, topic=None, table=None, person=None, **options):
        self.server, self.person, self.name = server, person or server.admin, fresh_name("sink")
        self.topic, self.table = topic or kafka.topic(), table or server.put(SCHEMA.empty_table())
        self.route = f"sinks/{self.name}"
        options = {"brokers": [kafka.address], "commit_seconds": 0.1} | options
        self.made = self.person.post("sinks", name=self.name, topic=self.topic, table=self.table, **options)

    def status(self):
        return self.server.admin.get(self.route)

    def until(self, **facts):
        with suppress(AssertionError):
            wait_until(lambda: facts.items() <= self.status().items())
        status = self.status()
        assert {name: status[name] for name in facts} == facts, status
        return status

    def error(self, words):
        return wait_until(lambda: words in (self.status()["error"] or ""))

    def do(self, verb, status=200, **body):
        return self.person.post(f"{self.route}/{verb}", status, **body)

    def stop(self):
        self.do("stop")
        return self.until(state="stopped")

    def ids(self):
        return sorted(row["id"] for row in self.server.admin.rows(self.table))

    def dead(self):
        return self.server.admin.rows(f"{self.table}_dead_letters")


def rows(*span):
    return [{"id": number} for number in range(*span)]


def sink_processes(server):
    found = []
    for process in server.processes():
        with suppress(psutil.Error):
            if "lancegate.entrances.worker.sink_process" in process.cmdline():
                found.append(process)
    return found


@pytest.fixture(scope="module")
def kafka():
    with mock.kafka() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def _spare_sink(server, kafka):
    """Keeps the sinks' process alive between tests."""
    sink = Sink(server, kafka)
    yield
    server.admin.delete(sink.route)


@pytest.fixture
def new_sink(server, kafka, _spare_sink):
    made = []
    yield lambda *arguments, **options: made.append(Sink(server, kafka, *arguments, **options)) or made[-1]
    for sink in made:
        server.admin.http.delete(f"/api/v1/{sink.route}")


def test_records_become_rows_and_bad_ones_dead_letters_with_a_reason(new_sink, kafka, admin):
    sink = new_sink(kafka.topic(partitions=2))
    bad = [b"{", b"\xff", [1], None, {"id": "x"}, {"id": 1.5}, {"id": 7, "colour": "red"}, {"tenant": "a"}]
    kafka.send(sink.topic, [*rows(3), *bad], key=b"k")
    kafka.send(sink.topic, rows(3, 5), partition=1)
    status = sink.until(state="running", rows=5, dead_letters=8, lag=0, error=None)
    assert [(each["partition"], each["offset"]) for each in status["partitions"]] == [(0, 11), (1, 2)]
    assert sink.ids() == [0, 1, 2, 3, 4]
    dead = sorted(sink.dead(), key=lambda row: row["kafka_offset"])
    words = ["valid JSON", "valid JSON", "not a JSON object", "tombstone", "'id'", "'id'", "'colour'", "cannot be null"]
    assert [word for word, row in zip(words, dead, strict=True) if word not in row["reason"]] == []
    assert (dead[0]["text"], dead[0]["topic"], dead[0]["kafka_offset"]) == ("{", sink.topic, 3)
    newest = admin.get(f"tables/{sink.table}/versions")["results"][0]
    assert (newest["operation"], newest["author"]) == ("append", "admin")
    assert "sink" in {entry["way_in"] for entry in admin.list_all("audit", table=f"lance.public.{sink.table}")}


@pytest.mark.parametrize("mode", ["insert", "upsert"])
def test_records_get_their_computed_values_and_wait_while_the_model_is_down(new_sink, kafka, admin, mode):
    with Endpoint() as model:
        column = f"meaning GENERATED ALWAYS AS (embed('{model.add_to(admin).name}', body))"
        admin.post(
            "sql", 200, sql=f"CREATE TABLE {(table := fresh_name())} (id BIGINT PRIMARY KEY, body TEXT, {column})"
        )
        sink = new_sink(table=table, mode=mode)
        kafka.send(
            sink.topic, [{"id": 1, "body": "river"}, {"id": 2, "body": "refused"}, {"id": 3, "meaning": [1] * 4}]
        )
        sink.until(rows=1, dead_letters=2)
        model.status = 401
        kafka.send(sink.topic, [{"id": 4, "body": "stone"}])
        sink.error(model.name)
        model.status = 200
        sink.until(rows=2, dead_letters=2)
    assert {row["id"]: row["meaning"] for row in admin.rows(table)} == {1: vector_of("river"), 4: vector_of("stone")}


def test_dead_letters_are_only_for_those_who_see_all_of_their_table(new_sink, kafka, server):
    sink = new_sink(kafka.topic())
    letters = f"{sink.table}_dead_letters"
    everything = server.person(grant(letters), grant(sink.table))
    others = [server.person(grant(letters)), server.person(grant(letters), grant(sink.table, row_filter="id > 0"))]
    server.admin.delete(sink.route)
    assert everything.rows(letters) == []
    for person in others:
        assert "dead letters" in person.get(f"tables/{letters}/rows", 403)["error"]


def test_it_commits_by_count_and_on_stop_and_goes_on_where_it_ended(new_sink, kafka):
    kafka.send(topic := kafka.topic(), rows(12))
    sink = new_sink(topic, commit_rows=5, commit_seconds=3600)
    sink.until(rows=10, lag=2)
    assert sink.stop()["rows"] == 12
    kafka.send(topic, rows(12, 17))
    sink.do("start")
    sink.until(rows=17)
    assert sink.ids() == list(range(17))


def test_it_can_begin_at_the_end_skip_tombstones_ignore_fields_and_be_moved(new_sink, kafka):
    kafka.send(topic := kafka.topic(), rows(2))
    sink = new_sink(topic, start_from="latest", skip_tombstones=True, ignore_unknown_fields=True)
    sink.until(lag=0)
    kafka.send(topic, [None, {"id": 5, "colour": "red"}])
    sink.until(rows=1, lag=0, dead_letters=0)
    assert "Stop the sink" in sink.do("offsets", 409, to="earliest")["error"]
    sink.stop()
    for wrong in ({}, {"offsets": {"7": 0}}, {"offsets": {"0": -1}}, {"to": "middle"}):
        sink.do("offsets", 400, **wrong)
    sink.do("offsets", offsets={"0": 99})
    sink.do("start")
    sink.error("which ends at 4")
    sink.stop()
    sink.do("offsets", to="earliest")
    sink.do("start")
    sink.until(rows=4)
    assert sink.ids() == [0, 1, 5, 5]


def test_offsets_lost_to_retention_are_never_passed_over_in_silence(new_sink, kafka, admin):
    kafka.send(topic := kafka.topic(), rows(2))
    sink = new_sink(topic)
    sink.until(rows=2)
    sink.stop()
    kafka.send(topic, rows(2, 5))
    kafka.send(topic, rows(5, 7))
    kafka.expire(topic, 0, before=5)
    sink.do("start")
    sink.error("deleted offsets 2 to 4")
    admin.patch(sink.route, skip_lost_offsets=True)
    sink.until(state="running", rows=4, dead_letters=1)
    assert sink.ids() == [0, 1, 5, 6]
    assert "offsets 2 to 4" in sink.dead()[0]["reason"]


def test_offsets_are_not_used_in_another_cluster_until_all_are_moved(new_sink, kafka, admin):
    sink = new_sink(kafka.topic(2))
    kafka.send(sink.topic, rows(2))
    sink.until(rows=2)
    with mock.kafka() as other:
        other.send(other.topic(2, sink.topic), rows(10, 14))
        admin.patch(sink.route, brokers=[other.address])
        for offsets in ({"1": 0}, {"0": 1, "1": 0}):
            sink.error("another cluster")
            sink.stop()
            sink.do("offsets", offsets=offsets)
            sink.do("start")
        sink.until(rows=5, error=None)
        sink.stop()
    assert sink.ids() == [0, 1, 11, 12, 13]


@pytest.mark.parametrize("is_running", [True, False])
def test_no_record_is_skipped_in_a_topic_that_was_made_anew(new_sink, kafka, is_running):
    sink = new_sink()
    kafka.send(sink.topic, rows(2))
    sink.until(rows=2)
    if not is_running:
        sink.stop()
    kafka.make_anew(sink.topic)
    for record in rows(10, 14):
        kafka.send(sink.topic, [record])
    if not is_running:
        sink.do("start")
    sink.error("made anew")
    assert sink.ids() == [0, 1]
    sink.stop()
    sink.do("offsets", to="earliest")
    sink.do("start")
    sink.until(rows=6)
    assert sink.ids() == [0, 1, 10, 11, 12, 13]


def avro_record(**fields):
    return {"type": "record", "name": "Row", "fields": [{"name": name, "type": kind} for name, kind in fields.items()]}


def test_avro_and_json_schema_records_are_read_through_the_registry(new_sink, kafka, server):
    from confluent_kafka.schema_registry import header_schema_id_serializer

    instant, moment = {"type": "long", "logicalType": "timestamp-millis"}, datetime(2024, 5, 1, 0, 0, 10, 120_000, UTC)
    columns = {
        "id": ("long", pa.int64(), 0),
        "note": (["null", "string"], pa.string(), "é"),
        "raw": ("bytes", pa.binary(), b"\x00\xff"),
        "at": (instant, pa.timestamp("ms", "UTC"), moment),
        "plain_at": (instant, pa.timestamp("s"), moment.replace(microsecond=0)),
        "day": ({"type": "int", "logicalType": "date"}, pa.date32(), date(2024, 2, 29)),
        "hour": ({"type": "int", "logicalType": "time-millis"}, pa.time32("ms"), time(10, 0)),
        "price": (
            {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
            pa.decimal128(9, 2),
            Decimal("12.30"),
        ),
        "vector": ({"type": "array", "items": "float"}, pa.list_(pa.float32(), 2), [0.5, 2.0]),
        "counts": ({"type": "map", "values": "int"}, pa.map_(pa.string(), pa.int32()), {"a": 1}),
    }
    full = {name: value for name, (_, _, value) in columns.items()}
    table = server.put(pa.schema({name: kind for name, (_, kind, _) in columns.items()}).empty_table())
    with Registry() as registry:
        avro = registry.serializer("avro", avro_record(**{name: each[0] for name, each in columns.items()}))
        as_json = registry.serializer("json", {"title": "Row", "type": "object"})
        in_header = {"schema.id.serializer": header_schema_id_serializer}
        unframed, headers = registry.serializer("avro", avro_record(id="long"), **in_header), []
        registry.schemas.append({"id": 77, "guid": "", "schemaType": "PROTOBUF", "schema": ""})
        bad = [avro(full)[:9], b"\0\0\0\0\x63junk", b"\0\0\0\0\x4djunk", as_json({})[:-1]]
        kafka.send(topic := kafka.topic(), [avro(full), as_json({"id": 1}), {"id": 2}, *bad])
        kafka.send(topic, [unframed({"id": 3}, headers)], headers=headers)

        registry.outage = 500
        sink = new_sink(topic, table, client=registry.settings)
        sink.error("Schema Registry does not give a schema (HTTP 500)")
        assert (sink.status()["dead_letters"], "own words" in sink.status()["error"]) == (0, False)
        registry.outage = None
        sink.until(rows=4, dead_letters=4)
    stored = server.dataset(table).to_table().sort_by("id").to_pylist(maps_as_pydicts="strict")
    assert [row["id"] for row in stored] == [0, 1, 2, 3]
    assert stored[0] == full | {"plain_at": full["plain_at"].replace(tzinfo=None)}
    reasons = [row["reason"] for row in sorted(sink.dead(), key=lambda row: row["kafka_offset"])]
    words = ["not valid Avro", "does not have", "neither Avro nor JSON", "not valid JSON"]
    assert [reason for word, reason in zip(words, reasons, strict=True) if word not in reason] == []
    assert "s3cret" not in json.dumps(sink.status())
    elsewhere = sink.status()["client"] | {"schema.registry.url": "http://127.0.0.1:1"}
    assert "again" in server.admin.patch(sink.route, 400, client=elsewhere)["error"]


def test_with_no_registry_json_schema_is_read_and_avro_says_what_to_set(new_sink, kafka):
    with Registry() as registry:
        avro = registry.serializer("avro", avro_record(id="long"))({"id": 1})
        as_json = registry.serializer("json", {"title": "Row", "type": "object"})({"id": 2})
    sink = new_sink()
    kafka.send(sink.topic, [avro, as_json])
    sink.until(rows=1, dead_letters=1)
    assert (sink.ids(), "schema.registry.url" in sink.dead()[0]["reason"]) == ([2], True)


def test_a_broker_that_is_down_is_reported_and_waited_for(new_sink, kafka):
    sink = new_sink()
    kafka.send(sink.topic, rows(2))
    sink.until(rows=2)
    with kafka.down():
        assert sink.until(state="failing")["error"].startswith(f"Cannot read the topic {sink.topic}")
    kafka.send(sink.topic, rows(2, 4))
    sink.until(state="running", rows=4, error=None, error_since=None)
    assert sink.ids() == [0, 1, 2, 3]


def test_it_acts_as_its_owner_at_each_commit(new_sink, kafka, server, admin):
    table = server.put(SCHEMA.empty_table())
    own = grant(table, "data:SelectTable data:InsertTable", row_filter="tenant = 'a'", masks={"email": "redact"})
    rights = [MANAGE, own, grant(f"{table}_dead_letters", "table:Create data:InsertTable")]
    ada = server.person(*rights)
    sink = new_sink(table=table, person=ada)
    kafka.send(sink.topic, [{"id": 0, "tenant": "a", "email": "a@b"}, {"id": 1, "tenant": "b"}])
    sink.until(rows=1, dead_letters=1, user=ada.name)
    assert "row filter" in sink.dead()[0]["reason"]
    admin.patch(f"policies/{ada.name}", statements=[MANAGE])
    kafka.send(sink.topic, [{"id": 2, "tenant": "a"}])
    sink.error("not allowed data:InsertTable")
    admin.patch(f"policies/{ada.name}", statements=rights[1:])
    sink.error("not allowed catalog:Manage")
    assert sink.ids() == [0]
    assert admin.post(f"{sink.route}/start", 200)["user"] == "admin"
    sink.until(state="running", rows=2)


def test_only_a_manager_sees_sinks_and_only_the_owner_or_an_admin_changes_one(new_sink, kafka, server, stranger):
    sink, manager = new_sink(enabled=False), server.person(MANAGE)
    for route in ("sinks", sink.route, "sinks/absent"):
        stranger.get(route, 403)
    assert manager.get(sink.route)["state"] == "stopped"
    for person in (stranger, manager):
        person.post("sinks", 403, name=fresh_name(), brokers=[kafka.address], topic="t", table=sink.table)
        person.patch(sink.route, 403, commit_rows=1)
        person.delete(sink.route, 403)
        for verb in ("start", "stop", "offsets"):
            person.post(f"{sink.route}/{verb}", 403)


def test_a_secret_is_never_shown_or_stored_in_clear_or_sent_to_other_brokers(new_sink, server, admin):
    sink = new_sink(client=SASL, enabled=False)
    assert sink.made["client"] == SASL | {"sasl.password": "********"}
    admin.patch(sink.route, client=sink.made["client"] | {"client.id": "x"}, commit_rows=5)
    assert "again" in admin.patch(sink.route, 400, brokers=["127.0.0.1:1"])["error"]
    shown = [json.dumps(admin.list_all("sinks")), session(server).http.get(f"/sinks/{sink.name}/edit").text]
    kept = [file.read_bytes() for file in (server.log, *server.home.glob("*.sqlite3*"))]
    assert not any(b"s3cret" in each for each in (*kept, *map(str.encode, shown)))


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"client": {"plugin.library.paths": "x"}}, "not accepted"),
        ({"client": {"ssl.ca.location": "x"}}, "not accepted"),
        ({"client": SASL | {"sasl.mechanism": "GSSAPI"}}, "must be one of"),
        ({"client": {"sasl.password": "x"}}, "no effect"),
        ({"client": {"security.protocol": "SASL_SSL"}}, "sasl.username"),
        ({"client": {"security.protocol": "SSL", "ssl.ca.pem": "x"}}, "ssl.ca.pem"),
        ({"client": {"max.partition.fetch.bytes": "many"}}, "client:"),
        ({"brokers": ["127.0.0.1:1,127.0.0.1:2"]}, "host:port"),
        ({"client": {"schema.registry.url": "file:///etc"}}, "http://"),
        ({"client": {"basic.auth.user.info": "a:b"}}, "no effect"),
        ({"brokers": []}, "brokers"),
        ({"topic": "^.*"}, "topic"),
        ({"commit_rows": 0}, "commit_rows"),
        ({"commit_seconds": "nan"}, "commit_seconds"),
    ],
)
def test_a_sink_that_cannot_work_is_refused(server, admin, kafka, wrong, words):
    table = server.put(SCHEMA.empty_table())
    body = {"name": fresh_name(), "brokers": [kafka.address], "topic": "t", "table": table, "enabled": False}
    assert words in admin.post("sinks", 400, **body | wrong)["error"]
    admin.get(f"tables/{table}_dead_letters", 404)


@pytest.mark.usefixtures("_spare_sink")
def test_the_console_makes_watches_and_stops_a_sink(server, kafka, visit):
    from playwright.sync_api import expect

    name, table, page = fresh_name("sink"), server.put(SCHEMA.empty_table()), visit(server)
    kafka.send(topic := kafka.topic(), [*rows(3), b"bad"])
    page.get_by_role("link", name="Sinks").click()
    page.get_by_role("link", name="New sink").click()
    typed = {"Name": name, "Brokers": "no port", "Topic": topic, "Table": table, "Or after this many seconds": "0.1"}
    for label, text in typed.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Create and start").click()
    expect(page.locator("#id_brokers_error")).to_contain_text("host:port")
    page.get_by_label("Brokers").fill(kafka.address)
    page.get_by_role("button", name="Create and start").click()
    expect(page.locator("#rows")).to_have_text("3")
    expect(page.locator("#dead-letters")).to_have_text("1")
    assert serious_findings(page) == []
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#state")).to_have_text("stopped")
    page.get_by_role("link", name="Move offsets").click()
    page.get_by_label("Next offset of partition 0").fill("1")
    page.get_by_role("button", name="Move").click()
    expect(page.locator("#lag")).to_have_text("3")
    assert page.problems == []


def test_the_console_moves_the_offsets_of_a_stopped_sink_only(new_sink, server, kafka):
    kafka.send(topic := kafka.topic(), rows(3))
    sink, client = new_sink(topic), session(server).http
    sink.until(rows=3)
    address = f"/sinks/{sink.name}/offsets"
    refused = OpenForm(client, address).asked_again(**{"0": "1"})
    assert "Stop the sink" in refused.text
    assert refused.values["0"] == ["1"]
    sink.stop()
    assert "greater than or equal to 0" in OpenForm(client, address).asked_again(**{"0": "-1"}).text
    ids = [0, 1, 2]
    for typed, read_again in (({"0": "1"}, [1, 2]), ({"0": "2", "to": "earliest"}, [0, 1, 2])):
        assert OpenForm(client, address).send(**typed).headers["location"] == f"/sinks/{sink.name}"
        assert "Moved the offsets." in client.get(f"/sinks/{sink.name}").text
        sink.do("start")
        ids = sorted(ids + read_again)
        sink.until(rows=len(ids))
        assert sink.ids() == ids
        sink.stop()
    assert session(server, server.person(password=PASSWORD).name).http.get(address).status_code == 403


def test_the_consoles_form_keeps_a_secret_that_is_left_empty(new_sink, server, kafka, admin):
    sink, client = new_sink(client=SASL, enabled=False), session(server).http
    form = {"brokers": kafka.address, "commit_rows": 7, "commit_seconds": 1, "mechanism": "PLAIN", "username": "ada"}
    assert submit(client, f"/sinks/{sink.name}/edit", protocol="SASL_PLAINTEXT", **form).status_code == 302
    assert sink.until(commit_rows=7)["client"]["sasl.password"] == "********"
    assert submit(client, f"/sinks/{sink.name}/edit", protocol="PLAINTEXT", **form).status_code == 302
    assert admin.get(sink.route)["client"] == {"security.protocol": "PLAINTEXT"}
    assert session(server, server.person(password=PASSWORD).name).http.get("/sinks").status_code == 403


def test_the_process_exists_only_for_sinks_survives_a_kill_and_commits_when_the_server_stops(tmp_path, kafka):
    with Server(tmp_path) as server:
        assert sink_processes(server) == []
        kafka.send(topic := kafka.topic(), rows(7))
        sink = Sink(server, kafka, topic, commit_rows=5, commit_seconds=3600)
        sink.until(rows=5)
        sink_processes(server)[0].kill()
        kafka.send(topic, rows(7, 13))
        sink.until(rows=10, lag=3)
        running = sink_processes(server)
    assert sorted(server.dataset(sink.table).to_table()["id"].to_pylist()) == list(range(13))
    assert psutil.wait_procs(running, timeout=30)[1] == []
