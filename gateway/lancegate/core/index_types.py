"""The types of index, the columns that each can cover, and the parameters that each takes."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from lancegate.core.arrow.columns import extension_name, is_list, is_text, is_vector, plain_type

_IVF = ("metric", "num_partitions", "target_partition_size", "sample_rate", "max_iterations")
_HNSW = ("m", "ef_construction", "max_level")
_PQ = ("num_sub_vectors", "num_bits")
_TEXT = (
    *("base_tokenizer", "language", "with_position", "max_token_length", "lower_case", "stem", "ascii_folding"),
    *("remove_stop_words", "custom_stop_words", "min_ngram_length", "max_ngram_length", "prefix_only", "block_size"),
    *("split_identifiers", "split_on_numerics", "preserve_original", "index_operators", "lance_tokenizer"),
    "document_granularity",
)


@dataclass(frozen=True)
class IndexType:
    purpose: str
    needs: str  # completes "It needs a column of ..."
    fits: Callable[[pa.Field], bool]
    parameters: tuple[str, ...] = ()

    @property
    def is_vector(self) -> bool:
        return "metric" in self.parameters


def vector_type(field: pa.Field) -> pa.DataType | None:
    """The type of one vector, in a column that holds one or several in each row."""
    kind = plain_type(field.type)
    kind = kind.value_type if pa.types.is_list(kind) else kind
    return kind if is_vector(kind) else None


def _is_scalar(field: pa.Field) -> bool:
    kind = plain_type(field.type)
    return not (pa.types.is_nested(kind) or pa.types.is_null(kind) or pa.types.is_dictionary(field.type))


def _is_string(field: pa.Field) -> bool:
    return is_text(field.type)


def _holds_words(field: pa.Field) -> bool:
    kind = field.type.value_type if is_list(field.type) else field.type
    return is_text(kind) or extension_name(field).endswith(".json")


def _vector(purpose: str, *parameters: str) -> IndexType:
    return IndexType(purpose, "vectors", lambda field: vector_type(field) is not None, (*_IVF, *parameters))


_SCALARS = "numbers, text, bytes, times or booleans"
TYPES = {
    "btree": IndexType("equality and ranges over many distinct values", _SCALARS, _is_scalar),
    "bitmap": IndexType("equality over few distinct values", _SCALARS, _is_scalar),
    "label_list": IndexType("rows whose list holds a value", "lists", lambda field: is_list(field.type)),
    "inverted": IndexType("full-text search", "text, lists of text or JSON", _holds_words, _TEXT),
    "ngram": IndexType("contains() filters", "text", _is_string),
    "fm": IndexType("exact substring filters", "text", _is_string),
    "minhash_lsh": IndexType("near-duplicate text", "text", _is_string),
    "zonemap": IndexType("ranges over nearly sorted values", _SCALARS, _is_scalar),
    "bloomfilter": IndexType("equality, in little space", _SCALARS, _is_scalar),
    "rtree": IndexType(
        "spatial filters", "GeoArrow shapes", lambda field: extension_name(field).startswith("geoarrow.")
    ),
    "ivf_pq": _vector("vector search, smallest", *_PQ),
    "ivf_flat": _vector("vector search, exact distances"),
    "ivf_sq": _vector("vector search, a byte for each dimension", "num_bits"),
    "ivf_rq": _vector("vector search, a few bits for each dimension", "num_bits"),
    "ivf_hnsw_sq": _vector("vector search by graph, a byte for each dimension", *_HNSW, "num_bits"),
    "ivf_hnsw_flat": _vector("vector search by graph, exact distances", *_HNSW),
    "ivf_hnsw_pq": _vector("vector search by graph, smallest", *_HNSW, *_PQ),
    "ivf_hnsw_rq": _vector("vector search by graph, a few bits for each dimension", *_HNSW, "num_bits"),
}
_SPELLINGS = {name.replace("_", ""): name for name in TYPES} | {
    "fts": "inverted",
    "hnswsq": "ivf_hnsw_sq",
    "hnswpq": "ivf_hnsw_pq",
    "hnswflat": "ivf_hnsw_flat",
}


def type_named(spelling: str) -> str | None:
    """Our name for a type as Lance or a client spells it: ``LabelList``, ``IVF_PQ``, ``FTS``."""
    return _SPELLINGS.get(spelling.lower().replace("_", ""))
