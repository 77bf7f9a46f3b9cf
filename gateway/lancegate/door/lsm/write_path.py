"""A table's LSM write path: its spec, the state of its buckets, and the steps of a checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lancegate.core.actions import Action
from lancegate.core.arrow.columns import primary_key
from lancegate.core.caller import Caller
from lancegate.core.errors import Conflict, InvalidInput
from lancegate.core.names import TableRef
from lancegate.core.write_specs import WriteSpec
from lancegate.door.access import commits, decisions, metadata, whole_table
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.lsm import draining
from lancegate.engine.format.memwal import MemWal
from lancegate.engine.lsm import compaction, specs
from lancegate.engine.lsm.state import Bucket as Bucket
from lancegate.engine.snapshots import Snapshot
from lancegate.records.lsm.models import WatchedTable

_MAY_LOOK = (Action.SELECT, Action.MAINTAIN, Action.ALTER_TABLE)


@dataclass(frozen=True)
class Targets:
    """The generation that a checkpoint must reach in each shard. Valid only for the write spec in ``folder``."""

    folder: str
    generations: dict[str, int]


@dataclass(frozen=True)
class Step:
    """Where a checkpoint stands."""

    version: int
    rows: int  # merged so far
    compacted: dict[str, int]  # for each shard with a target, its newest generation that the base holds


def open_to_look(caller: Caller, ref: TableRef) -> OpenTable:
    """A client's checkpoint loop reads the stats, so those who may maintain or alter the table may look too."""
    action = next((each for each in _MAY_LOOK if decisions.may(caller, each, ref)), Action.SELECT)
    return open_table(caller, ref, action, detail="write spec")


def _expect_to_look(table: OpenTable) -> None:
    table.expect(next((each for each in _MAY_LOOK if each in table.actions), Action.SELECT))


def require_spec(table: OpenTable) -> None:
    if table.branch is not None:
        raise InvalidInput("Only main has a write spec: upserts to a branch are ordinary commits.")
    if not table.has_write_spec:
        raise InvalidInput(f"{table.ref} has no LSM write spec.")


def _memwal(table: OpenTable, snapshot: Snapshot) -> MemWal:
    require_spec(table)
    assert snapshot.memwal is not None
    return snapshot.memwal


def get_spec(table: OpenTable) -> WriteSpec | None:
    _expect_to_look(table)
    if not (spec := metadata.write_spec(table)):
        return None
    asked = WatchedTable.objects.filter(table_id=table.id).values_list("writer_settings", flat=True).first()
    is_ours = asked is not None and asked.items() <= {"durable_write": "true", **spec.writer_config_defaults}.items()
    return replace(spec, writer_config_defaults=asked or {}) if is_ours else spec


def maintained_indexes(table: OpenTable) -> list[str]:
    """The spec's indexes by name, even if it says "all"."""
    _expect_to_look(table)
    require_spec(table)
    return metadata.maintained_indexes(table)


def maintainable_indexes(table: OpenTable) -> list[str]:
    _expect_to_look(table)
    return metadata.maintainable_indexes(table)


def key_columns(table: OpenTable) -> list[str]:
    _expect_to_look(table)
    return primary_key(table.stored_schema)


def obstacle(table: OpenTable) -> str | None:
    """Why the table's columns rule a spec out."""
    _expect_to_look(table)
    return specs.obstacle(table.stored_schema)


def set_spec(table: OpenTable, spec: WriteSpec) -> None:
    table.expect(Action.ALTER_TABLE)
    spec.check()
    if table.branch is not None:
        raise InvalidInput("A branch cannot have a write spec. Set it on main.")
    refusal = Conflict(f"{table.ref} already has a write spec, which cannot be changed. Unset it first.")
    if table.has_write_spec:
        raise refusal
    with commits.write_lock(table, commits.Change.SCHEMA) as latest:
        if latest.has_write_spec:
            raise refusal
        specs.enable(commits.snapshot(latest).own_dataset(), spec)
        asked = {"writer_settings": dict(spec.writer_config_defaults)}
        WatchedTable.objects.update_or_create(table_id=table.id, defaults=asked)


def unset_spec(table: OpenTable) -> None:
    """Taking the write lock drains the table, and holds upserts off until the spec is gone."""
    table.expect(Action.ALTER_TABLE)
    require_spec(table)
    with commits.write_lock(table, commits.Change.SCHEMA) as latest:
        snapshot = commits.snapshot(latest)
        specs.disable(_memwal(latest, snapshot), snapshot.own_dataset())
        WatchedTable.objects.filter(table_id=table.id).delete()


def buckets(table: OpenTable) -> list[Bucket] | None:
    """None if the table has no spec."""
    _expect_to_look(table)
    return metadata.buckets(table)


def flush(table: OpenTable) -> Targets:
    """When this returns, every row that was acknowledged before it is in a generation at or below its target."""
    table.expect(Action.MAINTAIN)
    return Targets(_memwal(table, whole_table.for_upkeep(table)).root, dict(draining.seal(table)))


def sealed(table: OpenTable) -> Targets:
    table.expect(Action.MAINTAIN)
    memwal = _memwal(table, whole_table.for_upkeep(table))
    return Targets(memwal.root, compaction.targets(memwal))


def compact(table: OpenTable, targets: Targets) -> Iterator[Step]:
    """Commit until the base table's watermarks reach the targets. Yields progress before each commit and at the end."""
    table.expect(Action.MAINTAIN)
    rows = 0
    while True:
        table = table.latest()
        memwal = _same_memwal(table, targets)
        is_done = not compaction.outstanding(memwal, targets.generations)
        yield Step(table.version, rows, {shard: memwal.watermarks.get(shard, 0) for shard in targets.generations})
        if is_done:
            return
        with commits.write_lock(table, commits.Change.UPKEEP) as latest:
            _same_memwal(latest, targets)
            rows += draining.compact_once(latest, targets.generations)


def _same_memwal(table: OpenTable, targets: Targets) -> MemWal:
    memwal = whole_table.for_upkeep(table).memwal
    if memwal is None or memwal.root != targets.folder:
        raise Conflict(f"The write spec of {table.ref} was removed while it was being checkpointed.")
    return memwal
