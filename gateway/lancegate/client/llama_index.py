"""A LlamaIndex vector store whose every read and write goes through the server. It needs ``llama-index-core``."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.schema import BaseNode, MetadataMode, TextNode
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)
from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict

from lancegate.client.document_filters import Filter
from lancegate.client.documents import Documents, Stored
from lancegate.client.session import Session

_NODE, _NODE_TYPE, _SOURCE = "_node_content", "_node_type", "ref_doc_id"
_KINDS = {"default": "vector", "hybrid": "hybrid", "text_search": "text", "sparse": "text"}
_OPERATORS = {
    "==": "$eq",
    "!=": "$ne",
    ">": "$gt",
    ">=": "$gte",
    "<": "$lt",
    "<=": "$lte",
    "in": "$in",
    "nin": "$nin",
    "any": "$any",
    "all": "$all",
    "contains": "$any",
    "text_match": "$text",
    "text_match_insensitive": "$itext",
}


class LancegateVectorStore(BasePydanticVectorStore):
    """The keywords are those of ``Documents``."""

    stores_text: bool = True
    _documents: Documents = PrivateAttr()

    def __init__(self, session: Session, table: str, **layout: Any) -> None:
        super().__init__()
        self._documents = Documents(session, table, **layout)

    @classmethod
    def class_name(cls) -> str:
        return "LancegateVectorStore"

    @property
    def client(self) -> Session:
        return self._documents.session

    def add(self, nodes: Sequence[BaseNode], **_: Any) -> list[str]:
        self._documents.add(list(map(_stored, nodes)))
        return [node.node_id for node in nodes]

    def delete(self, ref_doc_id: str, **_: Any) -> None:
        self._documents.delete(filter={_SOURCE: ref_doc_id})

    def delete_nodes(self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **_: Any) -> None:
        if node_ids is not None or _filter(filters):
            self._documents.delete(node_ids, _filter(filters))

    def clear(self) -> None:
        self._documents.delete()

    def get_nodes(self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None) -> list[BaseNode]:
        return list(map(_node, self._documents.get(node_ids, _filter(filters))))

    def query(self, query: VectorStoreQuery, **_: Any) -> VectorStoreQueryResult:
        """A hybrid search fuses its two rankings by reciprocal rank, so ``alpha`` plays no part."""
        if (kind := _KINDS.get(query.mode)) is None:
            raise ValueError(f"This store has no mode {query.mode!r}. Use {', '.join(_KINDS)}.")
        tests = [
            _filter(query.filters),
            query.doc_ids and {_SOURCE: {"$in": query.doc_ids}},
            query.node_ids and self._documents.among(query.node_ids),
        ]
        wanted = {"$and": present} if (present := list(filter(None, tests))) else None
        k = {"hybrid": query.hybrid_top_k, "text": query.sparse_top_k}.get(kind) or query.similarity_top_k
        found = self._documents.search(kind, k, words=query.query_str, vector=query.query_embedding, filter=wanted)
        nodes = list(map(_node, found))
        return VectorStoreQueryResult(nodes, [each.score for each in found], [node.node_id for node in nodes])

    async def aquery(self, query: VectorStoreQuery, **_: Any) -> VectorStoreQueryResult:
        return await asyncio.to_thread(self.query, query)

    async def async_add(self, nodes: Sequence[BaseNode], **_: Any) -> list[str]:
        return await asyncio.to_thread(self.add, nodes)


def _stored(node: BaseNode) -> Stored:
    """The node as a document, with the metadata stripped from its JSON, where a column's mask could not hide it."""
    described = node_to_metadata_dict(node, remove_text=True)
    content = json.loads(described[_NODE]) | {"metadata": {}}
    for related in content["relationships"].values():
        for each in related if isinstance(related, list) else [related]:
            each["metadata"] = {}
    own = {_NODE: json.dumps(content), _NODE_TYPE: described[_NODE_TYPE], _SOURCE: node.ref_doc_id}
    return Stored(node.node_id, node.get_content(MetadataMode.NONE), node.metadata | own, node.embedding)


def _node(stored: Stored) -> BaseNode:
    """A row that another program wrote becomes a plain text node."""
    metadata = {key: value for key, value in stored.metadata.items() if key not in (_NODE, _NODE_TYPE, _SOURCE)}
    if _NODE not in stored.metadata:
        return TextNode(text=stored.text, metadata=metadata, **({"id_": stored.id} if stored.id else {}))
    node = metadata_dict_to_node(stored.metadata, stored.text)
    node.metadata = metadata
    return node


def _filter(filters: MetadataFilters | None) -> Filter | None:
    if filters is None or not filters.filters:
        return None
    tests = [_filter(each) or {} if isinstance(each, MetadataFilters) else _test(each) for each in filters.filters]
    if filters.condition == "not":
        return {"$not": {"$or": tests}}
    return {"$or" if filters.condition == "or" else "$and": tests}


def _test(wanted: Any) -> Filter:
    return {
        wanted.key: {"$empty": True} if wanted.operator == "is_empty" else {_OPERATORS[wanted.operator]: wanted.value}
    }
