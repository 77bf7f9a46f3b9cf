"""People to erase, and ways to tell that they are gone."""

import json
from dataclasses import asdict

import lance
import pyarrow as pa

from lancegate.core.versions import Point
from lancegate.engine.erasure.families import Family
from lancegate.engine.erasure.rewriting import Journal
from lancegate.engine.erasure.values import Values, Wanted
from lancegate.engine.format.histories import Member
from lancegate.engine.storage.locations import Location
from tests.support.data import tenants
from tests.support.lsm import KEY

ADA = "ada7c41e9@example.org"


def people(count=20, first=0, *, person=ADA, keyed=False, **more):
    """The person has the id 7."""
    ids = range(first, first + count)
    emails = [person if number == 7 else f"other{number}@example.org" for number in ids]
    rows = pa.table({"id": pa.array(ids, pa.int64()), "tenant": tenants(ids), "email": emails, **more})
    return rows.cast(rows.schema.set(0, pa.field("id", pa.int64(), False, KEY))) if keyed else rows


def files_with(place, text=ADA):
    """Under a folder or a ``Location``."""
    files = (place if isinstance(place, Location) else Location(str(place))).files
    sought = text if isinstance(text, bytes) else text.encode()
    return [path for path, _ in files.walk() if sought in (files.read(path) or b"")]


def column(dataset, name="id", at=None):
    """As pylance alone reads it, from storage."""
    dataset = lance.dataset(dataset.uri) if at is None else lance.dataset(dataset.uri).checkout_version(at)
    dataset.validate()
    return dataset.to_table([name])[name].to_pylist()


class LocalErasure:
    """The engine's steps in the door's order, on one table and with no server."""

    def __init__(self, path, where=f"email = '{ADA}'", columns=("email",), literals=(ADA,), key=()):
        self.path, self.saved, self.values = path, "{}", Values()
        dataset = lance.dataset(path)
        schema = pa.schema(map(dataset.schema.field, dict.fromkeys([*columns, *key])))
        self.wanted = Wanted(where, schema, list(columns), list(key), Point(None, dataset.version), False, literals)

    def run(self):
        members, journal = [Member("table", Location(str(self.path)))], Journal(**json.loads(self.saved))
        options = {"derived": None, "most_rows": 10_000, "spool_folder": self.path.parent, "on_progress": lambda: None}
        family, plans = Family(self.wanted, self.values, journal, **options), []
        while family.rewriter.is_needed(plan := family.plan(members)) or journal.heads:
            plans.append(plan)
            assert len(plans) < 3, "a second search should find nothing"
            family.rewriter.write_files(plan)
            family.rewriter.note(plan)
            self.saved, self.dropped = json.dumps(asdict(journal)), family.rewriter.dropped_indexes
            family.rewriter.replace_manifests(plan, "erasure")
            family.rewriter.renew_heads(plan, "erasure", "test")
        family.sweep().remove(journal.managed, self.path.parent)
        return self
