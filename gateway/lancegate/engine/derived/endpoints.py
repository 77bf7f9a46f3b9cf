"""Calls models that speak OpenAI's embeddings API, and the rerank API that vLLM, Jina and Cohere share."""

import functools
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import numpy as np
import numpy.typing as npt

from lancegate.core.errors import InvalidInput, Unavailable
from lancegate.core.model_specs import Spec

Floats = npt.NDArray[np.float32]

CHARACTERS_A_TOKEN = 3  # on the safe side for most languages
_BATCH_TEXTS, _BATCH_CHARACTERS = 32, 200_000  # what TEI and OpenAI take by default
_PAUSES = (0.2, 0.6, 1.8)  # seconds, after each failure other than a 429
_REFUSES_THE_TEXT = (400, 413, 422)


@functools.cache
def _client() -> httpx.Client:
    return httpx.Client()


def embed(spec: Spec, texts: Sequence[str], seconds: float) -> Floats:
    """One vector for each text. ``seconds`` is the time limit for each batch, including its retries."""
    parts = []
    for batch in _batches([_truncated(spec, text) for text in texts]):
        reply = _post(spec, "embeddings", {"model": spec.model, "input": batch}, seconds)
        vectors = _in_order(spec, reply, "data", "embedding", len(batch))
        if vectors.ndim != 2 or not vectors.size or spec.dimensions not in (None, vectors.shape[1]):
            raise Unavailable(f"The model {spec.name!r} answered with vectors of another length than before.")
        parts.append(vectors)
    return np.concatenate(parts)


def rerank(spec: Spec, query: str, texts: Sequence[str], seconds: float) -> Floats:
    parts = []
    for batch in _batches([_truncated(spec, text) for text in texts]):
        reply = _post(spec, "rerank", {"model": spec.model, "query": query, "documents": batch}, seconds)
        parts.append(_in_order(spec, reply, "results", "relevance_score", len(batch)))
    return np.concatenate(parts)


def _truncated(spec: Spec, text: str) -> str:
    """Cuts the text to the model's limit. An empty text becomes a space, because OpenAI refuses it."""
    return text[: spec.max_tokens and spec.max_tokens * CHARACTERS_A_TOKEN] or " "


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch, size = list[str](), 0
    for text in texts:
        if batch and (len(batch) == _BATCH_TEXTS or size + len(text) > _BATCH_CHARACTERS):
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += len(text)
    yield batch


def _in_order(spec: Spec, reply: httpx.Response, items: str, key: str, count: int) -> Floats:
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        found = {item.get("index", place): item[key] for place, item in enumerate(reply.json()[items])}
        values = np.array([found[number] for number in range(count)], np.float32)
        if np.isfinite(values).all():
            return values
    raise Unavailable(f"The reply of the model {spec.name!r} does not hold the {key} of each text.")


def _post(spec: Spec, path: str, body: dict[str, Any], seconds: float) -> httpx.Response:
    headers = {"authorization": f"Bearer {spec.api_key}"} if spec.api_key else {}
    give_up, pauses, backoff = time.monotonic() + seconds, iter(_PAUSES), 0.25
    while True:
        pause: float | None
        try:
            left = max(give_up - time.monotonic(), 1)
            reply = _client().post(f"{spec.url}/{path}", json=body, headers=headers, timeout=left)
        except httpx.HTTPError as error:
            problem, pause = f"cannot be reached ({type(error).__name__})", next(pauses, None)
        else:
            if reply.is_success:
                return reply
            problem = f"answered {reply.status_code} {reply.reason_phrase}"
            if reply.status_code in _REFUSES_THE_TEXT:
                said = reply.text.replace(spec.api_key, "***") if spec.api_key else reply.text
                raise InvalidInput(f"The model {spec.name!r} {problem}: {' '.join(said[:300].split())}")
            if reply.status_code == 429:
                pause, backoff = max(_asked_pause(reply), backoff), backoff * 2
            else:
                pause = next(pauses, None) if reply.is_server_error else None
        if pause is None or time.monotonic() + pause > give_up:
            raise Unavailable(f"The model {spec.name!r} {problem}.")
        time.sleep(pause)


def _asked_pause(reply: httpx.Response) -> float:
    asked = reply.headers.get("retry-after", "")
    with suppress(ValueError):
        return float(asked) if asked[:1].isdigit() else parsedate_to_datetime(asked).timestamp() - time.time()
    return 0
