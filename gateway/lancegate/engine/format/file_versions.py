"""What the versions of Lance's data file format can do."""

from typing import Final

import lance

LEGACY: Final = "0.1"
FIRST_WITH_BLOB_V2: Final = "2.2"


def is_legacy(dataset: lance.LanceDataset) -> bool:
    """Whether it is in the oldest format, for which Lance has another reader with fewer features."""
    return dataset.data_storage_version == LEGACY


def takes_blob_v2(storage_version: str) -> bool:
    return storage_version >= FIRST_WITH_BLOB_V2
