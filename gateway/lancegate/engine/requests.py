"""Names in a commit the request that made it, so that a repeat of the request can find that commit."""

import json
from collections.abc import Mapping
from contextvars import ContextVar

import lance

from lancegate.engine.failures import translated
from lancegate.engine.snapshots import Snapshot

PROPERTY = "lancegate.request"

current: ContextVar[str | None] = ContextVar("request", default=None)


def properties(counts: Mapping[str, int] | None) -> dict[str, str]:
    """``counts`` has the rows that are inserted, updated and deleted. An overwrite has none."""
    digest = current.get()
    return {} if digest is None else {PROPERTY: json.dumps({"digest": digest, "counts": counts})}


def committed_after(snapshot: Snapshot, after: int) -> tuple[dict[str, dict[str, int]], set[int]]:
    """The version and the counts of each request's commit after that version, and which versions are left."""
    found = {}
    with translated():  # a version that cannot be read must not pass for another request's
        dataset = snapshot.dataset
        left = {entry["version"] for entry in dataset.version_refs() if after < entry["version"] <= snapshot.version}
        for number in left:
            commit: lance.Transaction | None = dataset.read_transaction(number)
            if text := ((commit and commit.transaction_properties) or {}).get(PROPERTY):
                noted = json.loads(text)
                counts = noted["counts"] or {
                    "inserted": dataset.checkout_version((snapshot.branch, number)).count_rows()
                }
                found[noted["digest"]] = {"version": number, **counts}
    return found, left
