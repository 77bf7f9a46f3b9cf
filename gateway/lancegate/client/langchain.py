"""A LangChain vector store whose every read and write goes through the server. It needs ``langchain-core``."""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any, Self

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from lancegate.client.document_filters import Filter
from lancegate.client.documents import Documents, Stored
from lancegate.client.session import Session


class LancegateVectorStore(VectorStore):
    """The other keywords are those of ``Documents``. Scores are higher for a better match.

    With no ``embedding``, the table's vector column must be one that the server computes.
    """

    def __init__(
        self, session: Session, table: str, embedding: Embeddings | None = None, *, hybrid: bool = False, **layout: Any
    ) -> None:
        self._documents, self._embedding, self._hybrid = Documents(session, table, **layout), embedding, hybrid

    @property
    def embeddings(self) -> Embeddings | None:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **options: Any,
    ) -> Self:
        store = cls(embedding=embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **_: Any,
    ) -> list[str]:
        texts = list(texts)
        if any(each is not None and len(each) != len(texts) for each in (ids, metadatas or None)):
            raise ValueError("Give as many ids and metadatas as texts.")
        names = [each or str(uuid.uuid4()) for each in ids or [None] * len(texts)]
        vectors = self._embedding.embed_documents(texts) if self._embedding and texts else [None] * len(texts)
        self._documents.add(list(map(Stored, names, texts, metadatas or [{}] * len(texts), vectors)))
        return names

    def delete(self, ids: list[str] | None = None, *, filter: Filter | None = None) -> bool:
        if ids is None and not filter:
            raise ValueError('Give ids or a filter. To delete every document, pass filter="true".')
        self._documents.delete(ids, filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        found = {each.id: each for each in self._documents.get(ids)}
        return [_document(found[each]) for each in dict.fromkeys(ids) if each in found]

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score(query, k, **options)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, *, filter: Filter | None = None, hybrid: bool | None = None
    ) -> list[tuple[Document, float]]:
        """``hybrid`` also searches the text for the query's words, and fuses the two rankings."""
        kind = "hybrid" if (self._hybrid if hybrid is None else hybrid) else "vector"
        vector = self._embedding.embed_query(query) if self._embedding else None
        found = self._documents.search(kind, k, words=query, vector=vector, filter=filter)
        return [(_document(each), each.score) for each in found]

    def _select_relevance_score_fn(self) -> Any:
        return lambda score: min(max(score, 0.0), 1.0)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, *, filter: Filter | None = None
    ) -> list[Document]:
        return list(map(_document, self._documents.search("vector", k, vector=embedding, filter=filter)))

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, *, filter: Filter | None = None
    ) -> list[Document]:
        if self._embedding is None:
            raise ValueError("This search compares vectors here, so the store needs an embedding.")
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, k, fetch_k, lambda_mult, filter=filter)

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        *,
        filter: Filter | None = None,
    ) -> list[Document]:
        import numpy  # LangChain's function needs it too

        found = self._documents.search("vector", max(fetch_k, k), vector=embedding, filter=filter, with_vectors=True)
        chosen = maximal_marginal_relevance(numpy.array(embedding), [each.vector for each in found], lambda_mult, k)
        return [_document(found[number]) for number in chosen]


def _document(stored: Stored) -> Document:
    return Document(id=stored.id, page_content=stored.text, metadata=stored.metadata)
