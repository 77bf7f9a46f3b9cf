"""Builds a version's indexes anew from its remaining rows, with the settings that they had."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lance.indices import IndexConfig
from lance.query import DocumentGranularity

from lancegate.core.arrow.column_paths import without_list_items
from lancegate.core.errors import InvalidInput, TableUnreadable
from lancegate.core.index_types import TYPES, type_named
from lancegate.engine.failures import translated
from lancegate.engine.format import internals, stored_manifests
from lancegate.engine.format.histories import Version

_GRAPH = {"max_connections": "m", "construction_ef": "ef_construction", "max_level": "max_level"}
_HINTS = {"lance.ivf.sample_rate": "sample_rate", "lance.ivf.max_iters": "max_iters"}


def describe(version: Version) -> dict[str, Any]:
    with translated(TableUnreadable):
        return {each.name: each for each in version.line.root.dataset(version.number).describe_indices()}


def build(version: Version, fragments: list[bytes], old: Any, on_progress: Callable[[], None]) -> Any:
    """Builds the index and returns its manifest entry. None if Lance cannot build it, as on too few rows."""
    with translated(TableUnreadable):
        dataset = version.open(fragments)
    on_progress()
    with suppress(InvalidInput), translated():
        column = without_list_items(dataset.schema, old.field_names[0])
        if old.index_type == "Json":
            inner = stored_manifests.type_inside(
                next(each for each in version.manifest.indexes if each.name == old.name)
            )
            segment = internals.build_json_index(dataset, column, old.name, old.details["path"], inner)
            return stored_manifests.index_of(segment, version.line.root, version.number)
        kind, parameters = _settings(old)
        segment = dataset.create_index_uncommitted(
            column,
            kind,
            name=old.name,
            fragment_ids=[each.fragment_id for each in dataset.get_fragments()],
            storage_options=version.line.root.storage_options,
            **parameters,
        )
        if kind == "INVERTED":  # Lance finishes such a segment only as it commits it
            dataset.merge_index_metadata(segment.uuid, kind)
        return stored_manifests.index_of(segment, version.line.root, version.number)
    return None


def _settings(old: Any) -> tuple[Any, dict[str, Any]]:
    details = dict(old.details or {})
    if (kind := type_named(old.index_type)) is None:
        raise InvalidInput(f"An index of the type {old.index_type} cannot be built here.")
    if kind == "minhash_lsh":
        details.pop("signature_version", None)
        return IndexConfig("minhashlsh", details), {}
    if kind == "inverted":
        details.pop("lance_tokenizer", None)  # it follows from the column's type
        given = {name: value for name, value in details.items() if value is not None or name == "max_token_length"}
        if "document_granularity" in given:
            given["document_granularity"] = DocumentGranularity(given["document_granularity"])
        return "INVERTED", given
    if not TYPES[kind].is_vector:
        return kind.upper(), {}
    given = {"metric": details.get("metric_type", "l2").lower()}
    given |= {name: details[name] for name in ("target_partition_size",) if name in details}
    given |= {name: value for name, value in details.get("compression", {}).items() if name.startswith("num_")}
    given |= {_GRAPH[name]: value for name, value in details.get("hnsw", {}).items() if name in _GRAPH}
    given |= {_HINTS[name]: int(value) for name, value in details.get("runtime_hints", {}).items() if name in _HINTS}
    return kind.upper(), given
