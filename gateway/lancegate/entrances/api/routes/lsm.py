from rest_framework import serializers

from lancegate.core.names import TableRef
from lancegate.core.write_specs import Sharding, WriteSpec
from lancegate.door.lsm import write_path
from lancegate.entrances.api.parsing import Body, Shown, Values, exact_text
from lancegate.entrances.api.routes.jobs import JobShown
from lancegate.entrances.api.views import View, operation
from lancegate.services.lsm import checkpoints


class NewWriteSpec(Body):
    sharding = serializers.ChoiceField([mode.value for mode in Sharding])
    column = exact_text(allow_null=True, default=None, help_text="Of the key.")
    num_buckets = serializers.IntegerField(allow_null=True, default=None)
    maintained_indexes = serializers.ListField(
        child=serializers.CharField(), allow_null=True, default=None, help_text="Null for every one that can be."
    )
    writer_config_defaults = serializers.DictField(child=serializers.CharField(), default=dict)


class WriteSpecShown(Shown):
    sharding = serializers.CharField(source="mode")
    column = serializers.CharField(allow_null=True)
    num_buckets = serializers.IntegerField(allow_null=True)
    maintained_indexes = serializers.ListField(child=serializers.CharField(), allow_null=True)
    writer_config_defaults = serializers.DictField(child=serializers.CharField())


class GenerationShown(Shown):
    generation = serializers.IntegerField()
    rows = serializers.IntegerField()
    bytes = serializers.IntegerField()


class MemtableShown(Shown):
    rows = serializers.IntegerField()
    bytes = serializers.IntegerField()
    batches = serializers.IntegerField()


class BucketShown(Shown):
    shard_id = serializers.CharField()
    number = serializers.IntegerField(allow_null=True, help_text="Under sharding by bucket.")
    writer_epoch = serializers.IntegerField(source="manifest.writer_epoch")
    manifest_version = serializers.IntegerField(source="manifest.version")
    wal_position = serializers.IntegerField(source="memtable.end")
    sealed_wal_position = serializers.IntegerField(source="manifest.replay_after")
    memtable = MemtableShown()
    generations = GenerationShown(many=True, help_text="Sealed, and not yet in the base table.")
    current_generation = serializers.IntegerField(source="manifest.current_generation")
    compacted_generation = serializers.IntegerField()
    target_generation = serializers.IntegerField(allow_null=True, help_text="Of the job that is under way.")


class LsmStatsShown(Shown):
    fresh_rows = serializers.IntegerField(source="rows", help_text="Each write of a key counts.")
    fresh_bytes = serializers.IntegerField(source="bytes")
    waiting_since = serializers.DateTimeField(allow_null=True)
    maintained_indexes = serializers.ListField(child=serializers.CharField(), source="indexes")
    job = serializers.UUIDField(source="job_id", allow_null=True, help_text="A checkpoint or compaction under way.")
    buckets = BucketShown(many=True)


class LsmShown(Shown):
    spec = WriteSpecShown(allow_null=True)
    stats = LsmStatsShown(allow_null=True, help_text="Null without a spec, and under a row filter.")
    obstacle = serializers.CharField(allow_null=True, help_text="Why the table's columns rule a spec out.")


class Lsm(View, path="tables/<str:name>/lsm"):
    @operation(reply=LsmShown)
    def get(self, name: str) -> object:
        """The table's write spec, and what each of its buckets holds."""
        table = write_path.open_to_look(self.caller, TableRef.parse(name))
        stats = None if table.is_filtered else checkpoints.stats(table)
        return {"spec": write_path.get_spec(table), "stats": stats, "obstacle": write_path.obstacle(table)}

    @operation(body=NewWriteSpec, reply=WriteSpecShown, status=201)
    def post(self, name: str, body: Values) -> object:
        """Set a write spec, so that upserts take the LSM write path."""
        indexes = body["maintained_indexes"]
        spec = WriteSpec(
            mode=Sharding(body["sharding"]),
            column=body["column"],
            num_buckets=body["num_buckets"],
            maintained_indexes=None if indexes is None else tuple(indexes),
            writer_config_defaults=body["writer_config_defaults"],
        )
        checkpoints.set_spec(self.caller, TableRef.parse(name), spec)
        return spec

    @operation()
    def delete(self, name: str) -> None:
        """Fold the fresh rows into the base table, and remove the write spec."""
        checkpoints.unset_spec(self.caller, TableRef.parse(name))


class Flush(View, path="tables/<str:name>/lsm/flush"):
    @operation()
    def post(self, name: str) -> None:
        """Seal each bucket's memtable into a generation."""
        checkpoints.flush(self.caller, TableRef.parse(name))


class Compact(View, path="tables/<str:name>/lsm/compact"):
    @operation(reply=JobShown, status=202)
    def post(self, name: str) -> object:
        """Queue a job that merges the sealed generations into the base table. 429 while one is under way."""
        return checkpoints.start_compaction(self.caller, TableRef.parse(name))
