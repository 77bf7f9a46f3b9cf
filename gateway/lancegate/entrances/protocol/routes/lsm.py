"""The LSM write path, which LanceDB 0.38 calls LSM and 0.42 calls RTE. Routes and keys differ, and nothing else."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpResponse

from lancegate.core.actions import Action
from lancegate.core.errors import InvalidInput
from lancegate.core.names import TableRef
from lancegate.core.write_specs import Sharding, WriteSpec
from lancegate.door.access.tables import open_table
from lancegate.door.lsm import write_path
from lancegate.entrances.protocol.calls import Call
from lancegate.entrances.protocol.repeats import replayed
from lancegate.entrances.protocol.replies import json_reply
from lancegate.entrances.protocol.routing import table_route
from lancegate.services.lsm import checkpoints


def _main_of(call: Call) -> TableRef:
    if call.branch is not None:
        raise InvalidInput("A branch cannot have a write spec: upserts to it are ordinary commits.")
    return call.table


@replayed
def set_spec(call: Call) -> None:
    table = open_table(call.caller, call.table, Action.ALTER_TABLE, call.head, detail="set write spec")
    sharding = call.body.required("sharding", call.body.inner("sharding"))
    sharding.required_text("mode")
    indexes = call.body.texts("maintained_indexes")
    spec = WriteSpec(
        mode=Sharding(sharding.choice("mode", *Sharding)),
        column=sharding.text("column"),
        num_buckets=sharding.integer("num_buckets"),
        maintained_indexes=None if indexes is None else tuple(indexes),
        writer_config_defaults=call.body.text_map("writer_config_defaults") or {},
    )
    write_path.set_spec(table, spec)


@replayed
def unset_spec(call: Call) -> None:
    checkpoints.unset_spec(call.caller, call.table, call.head)


def flush(call: Call) -> HttpResponse:
    checkpoints.flush(call.caller, _main_of(call))
    return json_reply({}, status=202)


def compact(call: Call) -> HttpResponse:
    return json_reply({"job_id": str(checkpoints.start_compaction(call.caller, _main_of(call)).id)}, status=202)


@dataclass(frozen=True)
class Dialect:
    spec: str
    stats: str
    buckets: str
    generations: str
    with_rows: str
    names_every_index: bool  # the client cannot read null for "all"

    def get_spec(self, call: Call) -> dict[str, Any]:
        table = write_path.open_to_look(call.caller, call.table)
        spec = None if call.branch else write_path.get_spec(table)
        if spec is None:
            return {self.spec: None}
        indexes = write_path.maintained_indexes(table) if self.names_every_index else spec.maintained_indexes
        settings = dict(spec.writer_config_defaults)
        return {
            self.spec: {"sharding": spec.sharding(), "maintained_indexes": indexes, "writer_config_defaults": settings}
        }

    def get_stats(self, call: Call) -> dict[str, Any]:
        table = write_path.open_to_look(call.caller, call.table)
        with_rows = call.body.flag(self.with_rows)
        stats = None if call.branch else checkpoints.stats(table)
        return {self.stats: stats and {self.buckets: [self._bucket(stats, each, with_rows) for each in stats.buckets]}}

    def _bucket(self, stats: checkpoints.Stats, bucket: write_path.Bucket, with_rows: bool) -> dict[str, Any]:
        memtable = {
            "generation": bucket.manifest.current_generation,
            "rows": bucket.memtable.rows,
            "bytes": bucket.memtable.bytes,
            "batches": bucket.memtable.batches,
            "indexes": stats.indexes,
        }
        return {
            "shard_id": bucket.shard_id,
            "status": "Active" if bucket.manifest.is_active else "Sealed",
            "writer_epoch": bucket.manifest.writer_epoch,
            "manifest_version": bucket.manifest.version,
            "current_generation": bucket.manifest.current_generation,
            "replay_after_wal_entry_position": bucket.manifest.replay_after,
            "wal_entry_position_last_seen": bucket.memtable.end,
            "compacting": stats.is_compacting(bucket),
            self.generations: [
                {"generation": each.generation, "bytes": each.bytes} | ({"rows": each.rows} if with_rows else {})
                for each in bucket.generations
            ],
            "memtables": [memtable] if bucket.manifest.is_active else None,
        }


LSM = Dialect("lsm_write_spec", "lsm_stats", "buckets", "generations", "include_generation_rows", True)
RTE = Dialect("rte_spec", "rte_stats", "table_shards", "sstables", "include_sstable_rows", False)

routes = [
    table_route("set_lsm_write_spec", set_spec),
    table_route("unset_lsm_write_spec", unset_spec),
    table_route("get_lsm_write_spec", LSM.get_spec),
    table_route("flush_lsm", flush),
    table_route("compact_lsm", compact),
    table_route("get_lsm_stats", LSM.get_stats),
    table_route("enable_rte", set_spec),
    table_route("disable_rte", unset_spec),
    table_route("get_rte_spec", RTE.get_spec),
    table_route("flush_rte", flush),
    table_route("compact_rte", compact),
    table_route("get_rte_stats", RTE.get_stats),
]
