"""Makes tables."""

import shutil

import lance
import pyarrow as pa

from lancegate.engine.failures import translated
from lancegate.engine.snapshots import Location

AUTHOR = "lancegate.user"  # a property of each commit


def create(location: Location, rows: pa.RecordBatchReader, *, author: str, stable_row_ids: bool) -> None:
    with translated():
        lance.write_dataset(
            rows, location.uri, enable_stable_row_ids=stable_row_ids, transaction_properties={AUTHOR: author}
        )


def remove(location: Location) -> None:
    shutil.rmtree(location.uri, ignore_errors=True)
