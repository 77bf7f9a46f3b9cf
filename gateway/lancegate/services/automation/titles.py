"""What people call a job."""

from collections.abc import Mapping
from typing import Any

# Titles for the kinds whose names are not self-explanatory.
_TITLES = {
    "index": "Build an index",
    "compact_lsm": "Compact fresh rows",
    "backfill": "Fill computed columns",
    "recompute": "Recompute a column",
    "recall": "Measure recall",
    "diff": "Compare versions",
    "insert": "Insert rows",
    "sync": "Import documents",
}
# For kinds whose title can name their subject: the option that holds the subject, and the title's template.
_PARTICULAR = {
    "index": ("column", "Build an index on {}"),
    "refresh_indexes": ("name", "Refresh {}"),
    "backfill": ("column", "Fill {}"),
    "recompute": ("column", "Recompute {}"),
    "recall": ("column", "Measure recall of {}"),
}


def title_of(kind: str, options: Mapping[str, Any] | None = None) -> str:
    """The job's title. It may quote an option, so pass only options that the reader may see."""
    given, (option, particular) = options or {}, _PARTICULAR.get(kind, ("", ""))
    usual = _TITLES.get(kind) or kind.replace("_", " ").capitalize()
    return (particular.format(given[option]) if given.get(option) else usual) + ", dry run" * bool(given.get("dry_run"))
