"""Finds a model by its name, and runs it. Only ``for_caller`` checks a permission."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from django.conf import settings

from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput, TableUnreadable, Unavailable
from lancegate.core.extras import need_extra
from lancegate.core.model_specs import EMBED, ONNX, Spec
from lancegate.core.processes import changes
from lancegate.door.access import decisions
from lancegate.engine.derived import endpoints, model_files, model_host
from lancegate.records.catalog import secrets
from lancegate.records.derived.models import Model

Floats = npt.NDArray[np.float32]

_USUAL_TOKENS = 512
_AT_ONCE = 256  # texts in one message to the model process


def spec_of(row: Model, *, with_key: bool = True) -> Spec:
    return Spec(row.name, **row.spec, api_key=secrets.unseal(row.secrets).get("api_key", "") if with_key else "")


@changes.cached_until_change
def _stored(name: str) -> Model | None:
    return None if "\0" in name else Model.objects.filter(name=name).first()


def find(name: str, task: str = EMBED) -> Spec:
    if (row := _stored(name)) is None:
        raise InvalidInput(f"There is no model {name[:150]!r}.", field="model")
    if (spec := spec_of(row)).task != task:
        raise InvalidInput(f"The model {name!r} cannot {task}: it is there to {spec.task}.", field="model")
    if row.has_changed:
        raise Unavailable(f"The endpoint of the model {name!r} now gives other vectors than when it was added.")
    return spec


def for_caller(caller: Caller, name: str, task: str = EMBED) -> Spec:
    """Find a model for text that the caller supplies, which needs the permission to use models."""
    decisions.require_to_look(caller, Action.USE_MODEL, f"{task} with {name[:150]}")
    return find(name, task)


def pinned(name: str, revision: str | None, column: str) -> Spec:
    """The model that a column was declared with, and no other of that name."""
    if (row := _stored(name)) is None or row.spec["revision"] != revision:
        raise TableUnreadable(
            f"The column {column!r} holds the vectors of a model {name[:150]!r} that this server does not have. "
            "Add that model, or give the column another with ALTER COLUMN … SET EXPRESSION."
        )
    return find(name)


def _locally(method: str, *arguments: Any) -> Any:
    need_extra("models", "A local model")
    return model_host.call(settings.HOME, settings.MODEL_MEMORY_BYTES, method, *arguments)


def install(asked: Spec, given: dict[str, Any]) -> Spec:
    """Fetch a local model's files, and complete its spec from them."""
    spec: Spec = _locally("install", asked, given)
    return spec


def files_of(spec: Spec) -> Path:
    return model_host.store_of(settings.HOME) / spec.digest


def embed(spec: Spec, texts: Sequence[str], *, as_query: bool = False) -> Floats:
    """Embed one or more texts, and return one row for each."""
    prefix = spec.query_prefix if as_query else spec.document_prefix
    texts = [prefix + text for text in texts]
    if spec.kind != ONNX:
        return endpoints.embed(spec, texts, settings.MODEL_SECONDS)
    parts = (texts[start : start + _AT_ONCE] for start in range(0, len(texts), _AT_ONCE))
    return np.concatenate([_locally("embed", spec, part) for part in parts])


def rerank(spec: Spec, query: str, texts: Sequence[str]) -> Floats:
    """For each of one or more texts, how well it answers the query."""
    if spec.kind != ONNX:
        return endpoints.rerank(spec, query, texts, settings.MODEL_SECONDS)
    scores: Floats = _locally("rerank", spec, query, list(texts))
    return scores


def vector_type(spec: Spec) -> pa.DataType:
    return pa.list_(pa.float32(), spec.dimensions)


def text_limit(spec: Spec) -> int:
    """How many tokens of a text the model reads."""
    return (spec.max_tokens or _USUAL_TOKENS) - spec.added_tokens


def tokenizer_file(spec: Spec) -> Path | None:
    """The path of a local model's unmodified tokenizer file, which may truncate and pad. None for an endpoint."""
    if spec.kind != ONNX:
        return None
    folder: Path = files_of(spec) if files_of(spec).is_dir() else _locally("folder", spec)
    return folder / model_files.TOKENIZER
