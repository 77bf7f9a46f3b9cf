"""The door's upkeep in this process, so that another writer can be let in at an exact moment."""

import sys
import time
from datetime import UTC, datetime, timedelta

import lance
import pytest

from lancegate.core.actions import Action
from lancegate.core.caller import Caller, system_caller
from lancegate.core.errors import ConcurrentModification, Throttled
from lancegate.core.names import TableRef
from lancegate.core.processes import locks
from lancegate.door.access import commits
from lancegate.door.access.tables import open_table
from lancegate.door.catalogs import catalogs, locating
from lancegate.door.hooks import vacuum as vacuum_hook
from lancegate.door.upkeep import index_builds, optimize, vacuum
from lancegate.door.upkeep.index_specs import IndexSpec
from lancegate.engine.format import freshness
from lancegate.engine.upkeep import cleanup
from lancegate.records.iam.models import User
from lancegate.records.upkeep.models import Health
from lancegate.services.upkeep import checkups
from tests.support.data import customers
from tests.support.upkeep import files_in, fragments_of

pytestmark = pytest.mark.django_db(transaction=True)
BY_ID = IndexSpec("id", "btree", "id_idx")


class Stop(Exception):
    pass


class Work:
    """Stands for a job. Each time that it is about to commit, the next of ``intrusions`` happens."""

    def __init__(self, *intrusions):
        self.intrusions, self.notes = list(intrusions), {}
        self.log = self.point_of_no_return = lambda *_: None
        self.remember = self.notes.update

    def progress(self, stage, fraction):
        if stage == "committing" and self.intrusions:
            self.intrusions.pop(0)()


class Place:
    def __init__(self, root):
        self.catalog, self.folder = catalogs.prepare_default(str(root)), root / "public" / "t.lance"
        lance.write_dataset(customers(100), self.folder, max_rows_per_file=25)

    def open(self):
        return open_table(system_caller("test"), TableRef.parse("t"), Action.MAINTAIN)

    def dataset(self):
        return lance.dataset(self.folder)

    def append(self, first):
        lance.write_dataset(customers(5, first), self.folder, mode="append")

    def stray_files(self):
        dataset = self.dataset()
        versions = (dataset.checkout_version(version["version"]) for version in dataset.versions())
        used = {file.path for each in versions for part in each.get_fragments() for file in part.data_files()}
        return {file.name for file in files_in(self.folder / "data")} - used


@pytest.fixture
def place(tmp_path):
    return Place(tmp_path)


def stop():
    raise Stop


def test_a_delete_between_planning_and_committing_stands(place):
    result = optimize.compact(place.open(), optimize.Options(), Work(lambda: place.dataset().delete("id = 7")))
    dataset = place.dataset()
    assert (dataset.count_rows(), dataset.count_rows("id = 7"), fragments_of(dataset)) == (99, 0, 1)
    assert (result["plans"], result["discarded_bytes"] > 0, place.stray_files()) == (2, True, set())


def test_only_the_group_that_was_touched_is_rewritten_again(place):
    options = optimize.Options(target_rows_per_fragment=50)
    result = optimize.compact(place.open(), options, Work(lambda: place.dataset().delete("id = 7")))
    assert (result["fragments_removed"], place.dataset().count_rows(), place.stray_files()) == (4, 99, set())


def test_a_compaction_that_always_loses_gives_up_and_leaves_nothing(place, settings):
    deletes = [lambda number=number: place.dataset().delete(f"id = {number}") for number in range(10)]
    with pytest.raises(ConcurrentModification, match="UPKEEP_PLANS"):
        optimize.compact(place.open(), optimize.Options(), Work(*deletes))
    dataset = place.dataset()
    assert (dataset.count_rows(), fragments_of(dataset), place.stray_files()) == (100 - settings.UPKEEP_PLANS, 4, set())


@pytest.mark.parametrize(
    "upkeep",
    [
        lambda table, work: optimize.compact(table, optimize.Options(), work),
        lambda table, work: index_builds.build(table, BY_ID, work),
    ],
    ids=["optimize", "index"],
)
def test_writers_have_the_table_until_the_commit_and_a_cancel_leaves_it_as_it_was(place, upkeep):
    def write():
        with locks.hold(f"table {table.id}", wait_seconds=0):
            place.append(100)

    table, before = place.open(), files_in(place.folder)
    with pytest.raises(Stop):
        upkeep(table, Work(stop))
    assert files_in(place.folder) == before
    assert upkeep(table, Work(write))["version"] > 2
    assert place.dataset().count_rows() == 105


def test_a_build_overtaken_by_a_compaction_starts_again(place):
    result = index_builds.build(place.open(), BY_ID, Work(lambda: place.dataset().optimize.compact_files()))
    assert (result["rows_indexed"], len(list((place.folder / "_indices").iterdir()))) == (100, 1)


def test_a_build_that_is_run_again_after_its_commit_commits_once(place):
    work = Work()
    results = [index_builds.build(place.open(), BY_ID, work) for _ in range(2)]
    assert (results[0], place.dataset().version) == (results[1], 2)


def test_while_files_are_deleted_rows_can_be_written_but_no_tag_made(place, monkeypatch):
    def remove(*arguments, really=cleanup.remove):
        with commits.write_lock(writer, commits.Change.ROWS):
            place.append(200)
        with pytest.raises(Throttled), commits.write_lock(writer, commits.Change.REFERENCE):
            pass
        return really(*arguments)

    place.append(100)
    table = place.open()
    admin = Caller(User.objects.create(name="admin", is_admin=True).name, "test")
    writer = open_table(admin, table.ref, Action.INSERT, also=[Action.PUBLISH])
    monkeypatch.setattr(cleanup, "remove", remove)
    monkeypatch.setattr(vacuum_hook, "_PATIENCE_SECONDS", 0)
    assert vacuum.vacuum(table, vacuum.Retention(0), Work())["versions_removed"] == 1
    assert place.dataset().count_rows() == 110


@pytest.fixture(params=["UTC0", "KST-9", "PST8"])
def time_zone(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


def test_the_window_takes_only_the_fragments_committed_inside_it(place, time_zone):
    def rows_planned(**window):
        """The window's ends are given as times, which hold however slow the machine is."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("lancegate.engine.upkeep.compaction.datetime", Clock)
            hours = {name: (now - when) / timedelta(hours=1) for name, when in window.items()}
            options = optimize.Options(
                window_hours=hours.get("start"), window_cooldown_minutes=hours.get("end", 0) * 60
            )
            return [group["rows"] for group in optimize.plan(place.open(), options)["groups"]]

    class Clock:
        now = staticmethod(lambda zone: now)

    def moment():
        time.sleep(0.01)
        return datetime.now(UTC)

    start = moment()
    for first in (100, 105, 110):
        place.append(first)
    end = moment()
    for first in (115, 120):
        place.append(first)
    now = moment()
    assert rows_planned(start=start - timedelta(hours=1)) == [125]
    assert (rows_planned(start=start), rows_planned(end=end), rows_planned(start=start, end=end)) == ([25], [115], [15])
    # Once its first versions are gone, nothing tells when the fragments of the oldest that is left were written.
    place.dataset().cleanup_old_versions(versions=[1, 2])
    assert rows_planned(start=start) == [15]


def test_a_sweep_measures_only_what_changed_and_needs_no_data_file(place, monkeypatch):
    monkeypatch.setattr(freshness, "CLOCK_GRAIN_NS", -sys.maxsize)
    monkeypatch.setattr(checkups, "REST_FACTOR", 0)
    locating.sweep(place.catalog)
    assert (checkups.sweep(), checkups.sweep()) == (1, 0)
    place.dataset().delete("id % 2 = 0")
    for file in files_in(place.folder / "data"):
        file.unlink()
    assert (checkups.sweep(), checkups.sweep()) == (1, 0)
    assert list(Health.objects.get().findings) == ["unreadable", "deleted_rows"]
