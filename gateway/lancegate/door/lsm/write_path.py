"""A table's LSM write path: its spec, the state of its buckets, and the steps of a checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.columns import primary_key
from lancegate.core.errors import Conflict, InvalidInput
from lancegate.core.names import TableRef
from lancegate.core.write_specs import WriteSpec
from lancegate.door.access import commits, decisions
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.lsm import draining
from lancegate.engine.format.memwal import MemWal
from lancegate.engine.lsm import compaction, specs, state
from lancegate.engine.lsm.state import Bucket as Bucket
from lancegate.records.lsm.models import WatchedTable

_MAY_LOOK = (Action.SELECT, Action.MAINTAIN, Action.ALTER_TABLE)


@dataclass(frozen=True)
class Targets:
    """For each shard, the generation that a checkpoint must reach. They mean nothing under another spec's folder."""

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
    table._expect(next((each for each in _MAY_LOOK if each in table.actions), Action.SELECT))


def _memwal(table: OpenTable) -> MemWal:
    if table.branch is not None:
        raise InvalidInput("Only main has a write spec: upserts to a branch are ordinary commits.")
    if table._snapshot.memwal is None:
        raise InvalidInput(f"{table.ref} has no LSM write spec.")
    return table._snapshot.memwal


def require_spec(table: OpenTable) -> None:
    _memwal(table)


def get_spec(table: OpenTable) -> WriteSpec | None:
    _expect_to_look(table)
    memwal = table._snapshot.memwal
    spec = memwal and specs.read(memwal)
    if not spec:
        return None
    asked = WatchedTable.objects.filter(table_id=table.id).values_list("writer_settings", flat=True).first()
    is_ours = asked is not None and asked.items() <= {"durable_write": "true", **spec.writer_config_defaults}.items()
    return replace(spec, writer_config_defaults=asked or {}) if is_ours else spec


def maintained_indexes(table: OpenTable) -> list[str]:
    """The spec's indexes by name, even if it says "all"."""
    _expect_to_look(table)
    return specs.maintained_indexes(_memwal(table))


def maintainable_indexes(table: OpenTable) -> list[str]:
    _expect_to_look(table)
    return specs.maintainable_indexes(table._snapshot.dataset)


def key_columns(table: OpenTable) -> list[str]:
    _expect_to_look(table)
    return primary_key(table._snapshot.schema)


def obstacle(table: OpenTable) -> str | None:
    """Why the table's columns rule a spec out."""
    _expect_to_look(table)
    return specs.obstacle(table._snapshot.schema)


def set_spec(table: OpenTable, spec: WriteSpec) -> None:
    table._expect(Action.ALTER_TABLE)
    spec.check()
    if table.branch is not None:
        raise InvalidInput("A branch cannot have a write spec. Set it on main.")
    refusal = Conflict(f"{table.ref} already has a write spec, which cannot be changed. Unset it first.")
    if table._snapshot.memwal is not None:
        raise refusal
    with commits.turn(table, commits.Change.SCHEMA) as latest:
        if latest._snapshot.memwal is not None:
            raise refusal
        specs.enable(latest._snapshot.own_dataset(), spec)
        asked = {"writer_settings": dict(spec.writer_config_defaults)}
        WatchedTable.objects.update_or_create(table_id=table.id, defaults=asked)


def unset_spec(table: OpenTable) -> None:
    """The turn drains the table first, and holds upserts off until the spec is gone."""
    table._expect(Action.ALTER_TABLE)
    require_spec(table)
    with commits.turn(table, commits.Change.SCHEMA) as latest:
        specs.disable(_memwal(latest), latest._snapshot.own_dataset())
        WatchedTable.objects.filter(table_id=table.id).delete()


def buckets(table: OpenTable) -> list[Bucket] | None:
    """None if the table has no spec."""
    _expect_to_look(table)
    if table._snapshot.memwal is None:
        return None
    if table.is_filtered:
        table._refuse("The counts of fresh rows include rows that the row filter hides.")
    return state.buckets(table._snapshot.memwal)


def flush(table: OpenTable) -> Targets:
    """When this returns, every row that was acknowledged before it is in a generation at or below its target."""
    table._expect(Action.MAINTAIN)
    return Targets(_memwal(table).root, dict(draining.seal(table)))


def sealed(table: OpenTable) -> Targets:
    table._expect(Action.MAINTAIN)
    memwal = _memwal(table)
    return Targets(memwal.root, compaction.targets(memwal))


def compact(table: OpenTable, targets: Targets) -> Iterator[Step]:
    """Commit until the base table's own watermarks have passed the targets, telling where it stands before each."""
    table._expect(Action.MAINTAIN)
    rows = 0
    while True:
        table = commits.latest(table)
        memwal = _same_memwal(table, targets)
        is_done = not compaction.outstanding(memwal, targets.generations)
        yield Step(table.version, rows, {shard: memwal.watermarks.get(shard, 0) for shard in targets.generations})
        if is_done:
            return
        with commits.turn(table, commits.Change.UPKEEP) as latest:
            _same_memwal(latest, targets)
            rows += draining.compact_once(latest, targets.generations)


def _same_memwal(table: OpenTable, targets: Targets) -> MemWal:
    memwal = table._snapshot.memwal
    if memwal is None or memwal.root != targets.folder:
        raise Conflict(f"The write spec of {table.ref} was removed while it was being checkpointed.")
    return memwal
