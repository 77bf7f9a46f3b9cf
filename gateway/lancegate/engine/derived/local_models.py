"""Runs ONNX models through FastEmbed. Only the model process imports this."""

import threading
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from cachetools import LRUCache
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from fastembed.rerank.cross_encoder import TextCrossEncoder

from lancegate.core.errors import InvalidInput, Unavailable
from lancegate.core.model_specs import EMBED, Spec
from lancegate.engine.derived import model_files

_BATCH_TOKENS = 2048  # which bounds the memory of one run. On a CPU, larger batches are no faster.
_CHARACTERS_A_TOKEN = 32  # more than any text averages, so a long text can be cut before it is tokenized


class Runner:
    """Keeps the models that were used last, up to ``memory_bytes`` of weights."""

    def __init__(self, store: Path, memory_bytes: int) -> None:
        self._store = store
        self._loaded: LRUCache[object, tuple[Any, int]] = LRUCache(memory_bytes, getsizeof=lambda each: each[1])
        self._loading, self._looking = threading.Lock(), threading.Lock()
        # Searches have their own semaphore, so that they never wait behind a backfill.
        self._lanes = {True: threading.Semaphore(2), False: threading.Semaphore(1)}

    def install(self, asked: Spec, given: dict[str, Any]) -> Spec:
        spec = model_files.install(asked, given, self._store)
        try:
            tokenizer = self._model(spec).model.tokenizer
        except Unavailable as error:
            raise InvalidInput(error.message, field="source") from error
        return replace(spec, added_tokens=len(tokenizer.encode(spec.document_prefix).ids))

    def folder(self, spec: Spec) -> Path:
        return model_files.folder_of(spec, self._store)

    def embed(self, spec: Spec, texts: Sequence[str]) -> npt.NDArray[np.float32]:
        model, vectors = self._model(spec), dict[int, Any]()
        for numbers, batch in _batches(spec, texts):
            with self._lanes[len(texts) == 1]:
                vectors.update(zip(numbers, model.embed(batch), strict=True))
        return np.array([vectors[number] for number in range(len(texts))], np.float32)

    def rerank(self, spec: Spec, query: str, texts: Sequence[str]) -> npt.NDArray[np.float32]:
        model, scores = self._model(spec), np.zeros(len(texts), np.float32)
        for numbers, batch in _batches(spec, texts, query):
            with self._lanes[True]:
                scores[numbers] = list(model.rerank(_cut(spec, query), batch))
        return scores

    def _model(self, spec: Spec) -> Any:
        key = spec.digest, spec.task, spec.pooling, spec.normalize, spec.max_tokens
        with self._looking:
            found = self._loaded.get(key)
        if found is None:
            with self._loading:
                with self._looking:
                    found = self._loaded.get(key)
                found = found or self._load(spec)
                with self._looking:
                    self._loaded[key] = found
        return found[0]

    def _load(self, spec: Spec) -> tuple[Any, int]:
        folder = self.folder(spec)
        size = sum(path.stat().st_size for path in folder.rglob("*"))
        if size > (limit := self._loaded.maxsize):
            raise Unavailable(f"The model {spec.name!r} takes over {limit} bytes (LANCEGATE_MODEL_MEMORY_BYTES).")
        name, where = uuid.uuid4().hex, {"sources": ModelSource(hf=spec.source), "model_file": spec.file}
        options = {"specific_model_path": str(folder), "cache_dir": str(self._store), "cuda": False}
        try:
            if spec.task == EMBED:
                TextEmbedding.add_custom_model(
                    name, PoolingType(str(spec.pooling).upper()), spec.normalize, dim=0, **where
                )
                model = TextEmbedding(name, **options)
            else:
                TextCrossEncoder.add_custom_model(name, **where)
                model = TextCrossEncoder(name, **options)
            model.model.tokenizer.enable_truncation(spec.max_tokens)
        except Exception as error:  # ONNX Runtime's and the tokenizer's exceptions have no common base class
            raise Unavailable(f"The model {spec.name!r} cannot be loaded: {str(error)[:300]}") from error
        return model, size


def _cut(spec: Spec, text: str) -> str:
    return text[: (spec.max_tokens or 0) * _CHARACTERS_A_TOKEN]


def _batches(spec: Spec, texts: Sequence[str], query: str = "") -> Iterator[tuple[list[int], list[str]]]:
    """Yields batches as (indexes in ``texts``, texts), grouped by length, as each text is padded to the longest."""
    cut = [_cut(spec, text) for text in texts]
    tokens = [min((len(query) + len(text.encode())) // 4 + 4, spec.max_tokens or 1) for text in cut]
    order = sorted(range(len(cut)), key=tokens.__getitem__, reverse=True)
    start = 0
    while start < len(order):
        numbers = order[start : start + max(_BATCH_TOKENS // tokens[order[start]], 1)]
        yield numbers, [cut[number] for number in numbers]
        start += len(numbers)
