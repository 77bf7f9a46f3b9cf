"""Records who made a version, for the commits in which Lance cannot store the author."""

import logging

from lancegate.core.names import At
from lancegate.door.access import metadata
from lancegate.door.access.tables import OpenTable
from lancegate.records.catalog.models import Commit

logger = logging.getLogger(__name__)


def record(table: OpenTable, version: int) -> None:
    """Note that the handle's caller made this version. It never raises, as the commit already stands."""
    try:
        for made in metadata.versions(table.moved_to(At(branch=table.branch)), [version]):
            if made.transaction_id:
                Commit.objects.get_or_create(
                    table_id=table.id, transaction=made.transaction_id, defaults={"author": table.caller.user}
                )
    except Exception:
        logger.exception("Cannot note who made version %s of %s", version, table.ref)
