import base64
import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone
from standardwebhooks import Webhook

from lancegate.core.caller import Caller
from lancegate.records.audit import digests, erasing, log, sealing, verifying
from lancegate.records.audit.models import AuditEvent, Frontier, Result, Seal
from lancegate.records.iam.models import User
from lancegate.services.people import audit_chain, audit_forwarding, audit_trail
from tests.support import s3
from tests.support.console import session, submit
from tests.support.data import NORTH_ONLY, clips
from tests.support.server import grant, run_command

ADMIN = Caller("admin", "test")


def read_of(key):
    return log.Entry(ADMIN, "data:SelectTable", True, "t", result=Result.SERVED, blob=log.BlobKey("media", "id", key))


def execute(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)


@pytest.fixture
def checkpoint(transactional_db, monkeypatch):
    """Of records 101 to 110, in seals of four, and of its own making."""
    monkeypatch.setattr(sealing, "RECORDS_A_SEAL", 4)
    User.objects.create(name="admin", is_admin=True)
    AuditEvent.objects.create(id=100).delete()
    log.record(*(read_of(f"person{number}@example.org") for number in range(10)))
    execute("UPDATE audit_auditevent SET id = id - (SELECT min(id) FROM audit_auditevent) + 101")
    yield audit_chain.make_checkpoint(ADMIN)
    log.flush()
    log._end_all_folds()  # noqa: SLF001


def verify(checkpoint):
    return audit_chain.verify(ADMIN, checkpoint)


def test_a_change_to_any_field_of_a_sealed_record_is_found(checkpoint):
    assert {field.column for field in AuditEvent._meta.fields} == set(digests.FIELDS)  # noqa: SLF001
    others = {"time": timezone.now(), "salt": bytes(16), "table_id": "1" * 32, "key": "1" * 32}
    for name in set(digests.FIELDS) - {"id"}:
        record = AuditEvent.objects.filter(id=106)
        original = record.values(name).get()
        record.update(**{name: others.get(name, 7)})
        assert (verify(checkpoint).record, verify(checkpoint).seal) == (106, 2), name
        record.update(**original)
    assert verify(checkpoint).intact


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("DELETE FROM audit_auditevent WHERE id = 103", "Record 103 was removed"),
        ("DELETE FROM audit_auditevent", "Record 101 was removed"),
        ("UPDATE audit_auditevent SET id = 0 WHERE id = 103", "Record 0 was added"),
        (
            "UPDATE audit_auditevent SET key_value = '[erased]', detail = 'blob media where id = [erased]'",
            "101 was changed",
        ),
        ("UPDATE audit_auditevent SET time = 'never' WHERE id = 103", "cannot be read"),
        ("DELETE FROM audit_seal WHERE number = 2", "Seal 2 was removed"),
        ("DELETE FROM audit_seal WHERE number > 1", "The log has 1 seals"),
        ("UPDATE audit_seal SET entries = NULL", "have not expired"),
        ("UPDATE audit_seal SET entries = NULL, newest = 0", "Seal 1 was changed"),
    ],
)
def test_tampering_is_found_at_its_first_place(checkpoint, statement, problem):
    execute(statement)
    verdict = verify(checkpoint)
    assert not verdict.intact
    assert problem in verdict.problem


def test_records_that_change_places_or_are_dated_back_are_found(checkpoint):
    earlier = AuditEvent.objects.filter(id=102).values().get()
    forged = AuditEvent.objects.create(**earlier | {"id": None})
    assert verify(checkpoint).record == forged.id
    forged.delete()
    for old, new in ((102, 1), (103, 102), (1, 103)):
        execute(f"UPDATE audit_auditevent SET id = {new} WHERE id = {old}")
    assert verify(checkpoint).record == 102


def test_one_who_holds_the_servers_key_cannot_seal_a_changed_log_to_fit_a_checkpoint(checkpoint):
    AuditEvent.objects.filter(id=103).update(user="another")
    Seal.objects.all().delete()
    Frontier.objects.all().delete()
    assert verify(audit_chain.make_checkpoint(ADMIN)).intact
    assert "sealed anew" in verify(checkpoint).problem


def test_a_checkpoint_outlives_the_servers_key(checkpoint, settings):
    settings.SECRET_KEY = "another"
    assert verify(checkpoint).intact


def test_what_is_learnt_of_a_sealed_record_goes_in_a_new_one(checkpoint):
    with log.attempting():
        written, changed = log.record(log.Entry(ADMIN, "data:InsertTable", True, "t"), log.Entry(ADMIN, "iam", True))
        log.record_reads([read_of("again")])
        middle = audit_chain.make_checkpoint(ADMIN)
        log.note_commit("t", 5, 20)
        log.note_change(changed, None, {"name": "ada"})
        log.record_reads([read_of("again")] * 3)
    log.flush()
    later = AuditEvent.objects.filter(amends__isnull=False)
    assert later.values_list("result", "version", "rows").get(amends=written) == ("done", 5, 20)
    assert later.get(amends=changed).after == {"name": "ada"}
    assert sum(AuditEvent.objects.filter(key_value="again").values_list("count", flat=True)) == 4
    assert verify(middle).intact


def test_a_checkpoint_in_the_midst_of_actions_neither_doubles_nor_loses_their_counts(checkpoint):
    read = log.Entry(ADMIN, "data:SelectTable", True, "counted", result=Result.SERVED)
    log.record_reads([read])
    with log.attempting():
        log.record(log.Entry(ADMIN, "data:InsertTable", True, "counted"))
        log.record_reads([read])
        audit_chain.make_checkpoint(ADMIN)
        log.fail(Result.FAILED)
    counts = Counter()
    for record in audit_trail.search(ADMIN).filter(table="counted"):
        counts[record.action, record.result] += record.count
    assert dict(counts) == {
        ("data:SelectTable", "served"): 1,
        ("data:SelectTable", "failed"): 1,
        ("data:InsertTable", None): 1,
        ("data:InsertTable", "failed"): 0,
    }


def test_a_slow_clock_dates_no_record_into_the_sealed_log(checkpoint, monkeypatch):
    behind = timezone.now() - timedelta(minutes=5)
    monkeypatch.setattr(timezone, "now", lambda: behind)
    log.record(read_of("late"))
    assert verify(checkpoint).intact


def test_erasure_and_retention_leave_the_log_intact_and_are_counted(checkpoint, settings, monkeypatch):
    erasing.erase_keys([102, 107])
    erasing.erase_keys([102])
    assert not AuditEvent.objects.filter(detail__contains="person1@").exists()
    assert (verify(checkpoint).intact, verify(checkpoint).erased) == (True, 2)
    next_year, expected = timezone.now() + timedelta(days=settings.AUDIT_RETENTION_DAYS), AuditEvent.objects.count()
    monkeypatch.setattr(timezone, "now", lambda: next_year)
    log.record(read_of("new"))
    newer = audit_chain.make_checkpoint(ADMIN)
    log.remove_expired()
    assert [(each.intact, each.expired) for each in map(verify, (checkpoint, newer))] == [(True, expected)] * 2
    assert Seal.objects.get(number=1).entries is None
    settings.AUDIT_RETENTION_DAYS = 0
    assert all(verify(each).intact for each in (None, checkpoint, audit_chain.make_checkpoint(ADMIN)))


@pytest.mark.parametrize("removed", ["id = 106", "id BETWEEN 105 AND 108"])
def test_a_short_retention_does_not_cover_the_removal_of_chosen_records(transactional_db, settings, removed):
    for number in range(101, 111):
        AuditEvent.objects.create(id=number, time=timezone.now() - timedelta(days=120 - number))
        if number % 4 == 0:
            sealing.seal_now()
    checkpoint = sealing.seal_now()
    settings.AUDIT_RETENTION_DAYS = 1
    execute(f"DELETE FROM audit_auditevent WHERE {removed}")
    if "BETWEEN" in removed:
        Seal.objects.filter(number=2).update(entries=None)
    User.objects.create(name="admin", is_admin=True)
    assert "older ones are still there" in verify(checkpoint).problem
    log.remove_expired()
    assert verify(checkpoint).intact


def test_records_of_an_earlier_release_are_sealed_as_they_stand_once_settled(transactional_db):
    old = AuditEvent.objects.create(time=timezone.now() - timedelta(days=9), detail="blob media where id = 7")
    log.record(read_of("fresh"))
    sealing.seal_final_records()
    erasing.erase_keys([old.id])
    assert verifying.verify(None) == verifying.Verdict(checked=1, erased=1, unsealed=1)


def test_each_seal_is_sent_on_in_order_until_it_is_taken(checkpoint, settings, tmp_path, receiver):
    settings.AUDIT_ARCHIVE, settings.AUDIT_WEBHOOK_URL = str(tmp_path), receiver.url
    settings.AUDIT_WEBHOOK_SECRET = base64.b64encode(bytes(range(24))).decode()
    receiver.statuses += [200, 503]
    audit_forwarding.forward()
    assert [(each.progress.seal, each.progress.error) for each in audit_forwarding.destinations()] == [
        (1, "The receiver answered 503."),
        (3, ""),
    ]
    audit_forwarding.forward()
    sent = [Webhook(settings.AUDIT_WEBHOOK_SECRET).verify(body, headers) for _, headers, body in receiver.requests]
    assert [each["checkpoint"]["seal"] for each in sent] == [1, 2, 2, 3]
    stored = [json.loads(file.read_text()) for file in sorted(tmp_path.iterdir())]
    assert stored == [sent[0], *sent[2:]]
    assert [record["id"] for each in stored for record in each["records"]][:10] == list(range(101, 111))
    assert verify(stored[-1]["checkpoint"]).intact


def test_an_archive_on_s3_may_have_object_lock_and_waits_while_its_bucket_is_missing(checkpoint, settings):
    with s3.minio() as store:
        settings.DEFAULT_STORE, settings.AUDIT_ARCHIVE = store.settings, "s3://locked/audit"
        audit_forwarding.forward()
        (archive,) = audit_forwarding.destinations()
        assert (archive.progress.seal, archive.progress.error) == (0, "The store has no such bucket.")
        store.client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
        lock = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}}
        store.client.put_object_lock_configuration(Bucket="locked", ObjectLockConfiguration=lock)
        audit_forwarding.forward()
        assert (archive.progress.seal, archive.progress.error) == (3, "")
        files = store.location(settings.AUDIT_ARCHIVE).files
        stored = [json.loads(files.read(path)) for path in store.keys(settings.AUDIT_ARCHIVE)]
    assert [record["id"] for each in stored for record in each["records"]][:10] == list(range(101, 111))
    assert verify(stored[-1]["checkpoint"]).intact


@pytest.mark.sample
def test_the_log_verifies_while_many_write_and_checkpoints_are_made(server, admin, tmp_path):
    table = server.put(clips([b"x"] * 20))
    reader = server.person(grant(table, **NORTH_ONLY, masks={"tenant": "redact"}))

    def work(number):
        if number % 10 == 0:
            return admin.post("audit/checkpoints")
        if number % 3 == 0:
            return admin.post(f"tables/{table}/rows", rows=[{"id": 100 + number}]) and None
        return reader.blob(table, random.Random(number).randrange(20)) and None

    with ThreadPoolExecutor(6) as threads:
        checkpoints = list(filter(None, threads.map(work, range(60))))
    for each in checkpoints[::2]:
        assert admin.post("audit/verify", 200, checkpoint=each)["problem"] is None
    admin.post("audit/verify", 400, checkpoint=checkpoints[0] | {"seal": 1, "hash": "0"})
    for person in (reader, server.person()):
        person.post("audit/checkpoints", 403)
        person.post("audit/verify", 403, checkpoint=checkpoints[0])


def test_the_command_and_the_console_tell_of_a_break(server, admin, tmp_path):
    console, file = session(server).http, tmp_path / "checkpoint.json"
    console.get("/audit/verify")
    file.write_text(submit(console, "/audit/checkpoint").text)
    record = f"WHERE id = {json.loads(file.read_text())['last_record']}"

    def results():
        command = run_command("audit", "verify", "--checkpoint", file, URL=server.url, KEY=admin.key)
        return command.returncode, "not intact" in submit(console, "/audit/verify", checkpoint=file.read_text()).text

    server.execute(f"UPDATE audit_auditevent SET count = count + 1 {record}")
    assert results() == (1, True)
    server.execute(f"UPDATE audit_auditevent SET count = count - 1 {record}")
    assert results() == (0, False)
