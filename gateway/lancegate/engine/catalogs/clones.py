"""What a shallow clone's manifests tell of where it came from."""

import lance

from lancegate.engine.failures import translated
from lancegate.engine.snapshots import Snapshot
from lancegate.engine.storage.locations import from_lance, real
from lancegate.engine.versions.timeline import Timeline
from lancegate.engine.writes.datasets import borrowed_roots


def sources_of(snapshot: Snapshot) -> list[tuple[str, int | None]]:
    """Each other table or branch whose files this one reads, with the version that was cloned if that is known."""
    own = real(snapshot.location.uri)
    roots = [root for root in borrowed_roots(snapshot) if not f"{root}/".startswith(f"{own}/")]
    if not roots:
        return []
    with translated():
        first = snapshot.dataset.read_transaction(Timeline(snapshot).versions[0])
    made_by = first.operation if first else None
    if not isinstance(made_by, lance.LanceOperation.Clone) or not (uri := from_lance(made_by.ref_path)):
        return [(root, None) for root in roots]
    source = real(uri)
    # A clone of a branch reads its table's files too, but those are kept for the branch.
    return [
        (root, made_by.ref_version if root == source else None) for root in roots if not source.startswith(f"{root}/")
    ]
