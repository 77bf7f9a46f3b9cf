"""What the versions of Lance's data file format can do."""

from typing import Final

import lance

FIRST_WITH_BLOB_V2: Final = "2.2"


def is_legacy(dataset: lance.LanceDataset) -> bool:
    """Whether it is in the oldest format, for which Lance has another reader with fewer features."""
    return dataset.data_storage_version == "0.1"


def takes_blob_v2(dataset: lance.LanceDataset) -> bool:
    return dataset.data_storage_version >= FIRST_WITH_BLOB_V2
