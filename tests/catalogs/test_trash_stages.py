"""The trash in this process, in a folder and on S3: crashes half way, slow stores and expiry."""

import errno
import itertools
import json
import os
from contextlib import contextmanager, suppress
from datetime import timedelta
from unittest import mock

import lance
import pytest
from django.utils import timezone

from lancegate.core.caller import Caller
from lancegate.core.errors import TableNotFound
from lancegate.core.names import LATEST, TableRef
from lancegate.door.access import metadata, snapshots
from lancegate.door.catalogs import catalogs, clones, lifecycle, stores, trash, undrop
from lancegate.engine.catalogs import trash as engine
from lancegate.engine.storage.files import LocalFiles
from lancegate.engine.storage.s3 import S3Files
from lancegate.records.catalog.models import DroppedTable, Table
from lancegate.records.iam.models import User
from tests.support.data import customers

ADMIN = Caller("admin", "test")
T, U = TableRef.parse("t"), TableRef.parse("u")


class Crash(BaseException):
    pass


@pytest.fixture(params=["folder", "another disk", "s3"])
def place(request, transactional_db, tmp_path, settings, monkeypatch):
    """The root of ``lance``."""
    User.objects.create(name="admin", is_admin=True)
    if request.param == "s3":
        s3 = request.getfixturevalue("s3")
        settings.DEFAULT_STORE, settings.S3_TIMEOUT_SECONDS = s3.settings, 60
        return stores.root_of(catalogs.prepare_default(s3.new_root()))
    if request.param == "another disk":
        monkeypatch.setattr(engine.durable, "rename", _only_for_files(engine.durable.rename))
    return stores.root_of(catalogs.prepare_default(str(tmp_path)))


def _only_for_files(rename):
    def renamed(source, target):
        if os.path.isdir(source):
            raise OSError(errno.EXDEV, "another disk")
        rename(source, target)

    return renamed


def write(place, rows, mode="create"):
    """As another program does."""
    return lance.write_dataset(rows, f"{place.uri}/public/t.lance", mode=mode, storage_options=place.storage_options)


def paths(place):
    return sorted(path for path, _ in place.files.walk())


def rows_of(ref):
    return snapshots.snapshot_of(metadata.look_up(ref)[0], LATEST).dataset.to_table()


@contextmanager
def crashing_at(step):
    """Stop before the n-th change to a file or a stage. Gives a list that is not empty if that came."""
    steps, crashed = itertools.count(), []

    def counted(act):
        def acting(*arguments, **options):
            if next(steps) >= step:
                crashed.append(True)
                raise Crash
            return act(*arguments, **options)

        return acting

    changes = [(kind, name) for kind in (LocalFiles, S3Files) for name in ("copy", "create", "delete", "delete_folder")]
    with pytest.MonkeyPatch.context() as patch, suppress(Crash):
        for owner, name in (*changes, (engine, "_renamed"), (trash, "set_stage"), (trash, "returning_as")):
            patch.setattr(owner, name, counted(getattr(owner, name)))
        yield crashed


def test_a_crash_at_any_step_of_a_drop_or_an_undrop_loses_nothing(place):
    write(place, customers(2))
    write(place, customers(1, 2), "append")
    files = paths(place)
    for step in itertools.count(0, 1 if place.s3 is None else 3):
        with crashing_at(step) as in_drop:
            lifecycle.drop_table(ADMIN, T)
        if step % 2:  # or else the user is quicker than the scheduler
            trash.tend()
        with crashing_at(step) as in_undrop, suppress(TableNotFound):
            undrop.undrop_table(ADMIN, T)
        trash.tend()
        with suppress(TableNotFound):
            undrop.undrop_table(ADMIN, T)
        assert (rows_of(T), DroppedTable.objects.count()) == (customers(3), 0), step
        assert [path for path in paths(place) if not path.endswith(".arriving")] == files, step
        if not (in_drop or in_undrop):
            break
    assert step > 3


def test_a_crash_at_any_step_of_a_purge_leaves_no_file(place):
    for step in itertools.count():
        write(place, customers(2))
        lifecycle.drop_table(ADMIN, T)
        with crashing_at(step) as crashed:
            undrop.purge_table(ADMIN, T)
        with suppress(TableNotFound):
            undrop.purge_table(ADMIN, T)
        trash.tend()
        assert (paths(place), Table.objects.count()) == ([], 0), step
        if not crashed:
            break


@pytest.mark.parametrize("then", ["undrop", "purge"])
def test_a_table_that_is_made_while_files_are_still_moving_is_left_alone(place, then):
    write(place, customers(2))
    with mock.patch.object(trash, "MOVING_SECONDS", 0):
        lifecycle.drop_table(ADMIN, T)
    write(place, customers(1, 7))
    if then == "undrop":
        undrop.undrop_table(ADMIN, T, U)
        assert rows_of(U) == customers(2)
    else:
        undrop.purge_table(ADMIN, T)
        assert len([path for path in paths(place) if path.endswith(".lance")]) == 1
    assert rows_of(T) == customers(1, 7)


def test_an_interrupted_undrop_does_not_overwrite_a_table_that_has_taken_its_place(place):
    write(place, customers(2))
    lifecycle.drop_table(ADMIN, T)
    with mock.patch.object(engine.Slot, "give_back", side_effect=Crash), pytest.raises(Crash):
        undrop.undrop_table(ADMIN, T)
    write(place, customers(1, 7))
    theirs = paths(place / "public")
    trash.tend()
    assert paths(place / "public") == theirs
    undrop.undrop_table(ADMIN, T, U)
    assert (rows_of(T), rows_of(U)) == (customers(1, 7), customers(2))


def test_a_table_is_deleted_when_it_expires_and_after_its_clones(place):
    write(place, customers())
    clones.clone_table(ADMIN, T, U)
    for ref in (U, T):
        lifecycle.drop_table(ADMIN, ref)
    for name, left in (("neither", 2), ("t", 2), ("u", 0)):
        DroppedTable.objects.filter(name=["public", name]).update(expires_at=timezone.now() - timedelta(seconds=1))
        trash.tend()
        assert len(undrop.list_dropped(ADMIN)) == left
    assert (paths(place), Table.objects.count()) == ([], 0)


@pytest.mark.parametrize("place", ["folder"], indirect=True)
def test_with_no_days_a_drop_deletes_at_once(place, settings):
    settings.TRASH_DAYS = 0
    write(place, customers())
    lifecycle.drop_table(ADMIN, T)
    assert paths(place) == []


@pytest.mark.parametrize("place", ["folder"], indirect=True)
@pytest.mark.parametrize("read_only", [False, True])
def test_a_missing_table_is_forgotten_by_a_drop(place, read_only):
    write(place, customers())
    catalogs.change(ADMIN, "lance", read_only=read_only)
    rows_of(T)
    place.files.delete_folder("public")
    lifecycle.drop_table(ADMIN, T)
    assert not Table.objects.exists()


@pytest.mark.parametrize("place", ["folder"], indirect=True)
@pytest.mark.parametrize("change", [{"origin": "../out.lance"}, {"name": ["..", "t"]}, {"size": "x"}, {"name": 5}])
def test_a_record_in_the_trash_cannot_lead_outside_the_root(place, change, tmp_path):
    write(place, customers())
    lifecycle.drop_table(ADMIN, T)
    Table.objects.all().delete()
    (record,) = tmp_path.glob(".lancegate-trash/*.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    catalogs.prepare_default(None)
    for entry in undrop.list_dropped(ADMIN):
        undrop.undrop_table(ADMIN, entry.pk)
    assert [table.path for table in Table.objects.all()] == (["t.lance"] if "origin" in change else [])
