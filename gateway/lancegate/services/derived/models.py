"""Adds, lists and removes models."""

import hashlib
import logging
import os
import re
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.errors import AlreadyExists, Conflict, InvalidInput, LancegateError, NotFound, Unavailable
from lancegate.core.model_specs import EMBED, ONNX, Spec
from lancegate.core.names import At
from lancegate.core.processes import changes
from lancegate.door.access import decisions, metadata
from lancegate.door.derived import models, view_guards
from lancegate.door.upkeep import health
from lancegate.records.catalog import secrets
from lancegate.records.catalog.models import Table
from lancegate.records.derived.models import Model, ModelUse
from lancegate.records.upkeep.models import Health
from lancegate.services import naming

logger = logging.getLogger(__name__)

PROBE = "A quick brown fox asks which way the river runs."
PROBE_EVERY = timedelta(hours=1)
# The least cosine similarity at which two vectors count as the same model's, since hardware and batching vary them.
_SAME = 0.99
_LOCAL = {"source", "commit", "file", "pooling", "normalize"}
_REMOTE = {"url", "model", "api_key"}
_HUB_NAME = re.compile(r"[\w.-]+(/[\w.-]+)?")


@dataclass(frozen=True)
class Use:
    table: str
    column: str


@dataclass(frozen=True)
class ModelView:
    """``source``, ``url`` and ``used_by`` are None for a caller who may only use models."""

    name: str
    kind: str
    task: str
    revision: str
    dimensions: int | None
    max_tokens: int | None
    pooling: str | None
    normalize: bool | None
    query_prefix: str
    document_prefix: str
    model: str | None
    commit: str | None
    has_api_key: bool
    has_changed: bool
    created_at: datetime
    source: str | None
    url: str | None
    used_by: list[Use] | None


def may_manage(caller: Caller) -> bool:
    return decisions.may(caller, Action.MANAGE_CATALOGS)


def may_see(caller: Caller) -> bool:
    return may_manage(caller) or decisions.may(caller, Action.USE_MODEL)


def _view(row: Model, is_manager: bool) -> ModelView:
    spec = models.spec_of(row, with_key=False)
    shown = {name: getattr(spec, name) for name in ModelView.__annotations__.keys() & vars(spec).keys()}
    shown |= {"model": spec.model or None}
    shown |= {name: getattr(spec, name) or None if is_manager else None for name in ("source", "url")}
    used_by = _uses(row.name, thorough=False) if is_manager else None
    return ModelView(
        **shown, has_api_key=bool(row.secrets), has_changed=row.has_changed, created_at=row.created_at, used_by=used_by
    )


def _may_look(caller: Caller, detail: str) -> bool:
    is_manager = may_manage(caller)
    decisions.require_to_look(caller, Action.MANAGE_CATALOGS if is_manager else Action.USE_MODEL, detail)
    return is_manager


def list_models(caller: Caller) -> list[ModelView]:
    is_manager = _may_look(caller, "list models")
    return [_view(row, is_manager) for row in Model.objects.order_by("name")]


def get(caller: Caller, name: str) -> ModelView:
    is_manager = _may_look(caller, f"read the model {name[:150]}")
    return _view(_row(name), is_manager)


def _row(name: str) -> Model:
    if (row := Model.objects.filter(name=name).first()) is None:
        raise NotFound(f"There is no model {name[:150]!r}.")
    return row


def add(caller: Caller, name: str, kind: str, **options: Any) -> ModelView:
    """Add a model, after checking that it answers. ``options`` are fields of ``Spec``."""
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"add the model {name[:150]}")
    naming.check_name(name, "model")
    if Model.objects.filter(name=name).exists():
        raise AlreadyExists(f"The model {name!r} already exists.", field="name")
    if foreign := sorted(options.keys() & (_REMOTE if kind == ONNX else _LOCAL)):
        raise InvalidInput(f"A model of the kind {kind} takes no {foreign[0]}.", field=foreign[0])
    spec = _local(name, options) if kind == ONNX else _remote(Spec(name, kind, **options))
    probe = _probe(spec)
    spec = replace(spec, dimensions=len(probe) if probe else None)
    stored = {key: value for key, value in asdict(spec).items() if key not in ("name", "api_key")}
    with naming.taking(name, "model"):
        row = Model.objects.create(
            name=name,
            spec=stored | {"revision": _revision(spec)},
            secrets=_sealed(spec),
            probe=None if kind == ONNX else probe,
            created_by=caller.user,
        )
        changes.announce()
    return _view(row, is_manager=True)


def _sealed(spec: Spec) -> str:
    return secrets.seal({"api_key": spec.api_key} if spec.api_key else {})


def _local(name: str, options: dict[str, Any]) -> Spec:
    source, file = options.pop("source", settings.DEFAULT_MODEL), options.pop("file", "")
    if not (os.path.isabs(source) or (_HUB_NAME.fullmatch(source) and not source.startswith("."))):
        raise InvalidInput("Give a name on Hugging Face, such as org/model, or a folder's whole path.", field="source")
    if os.path.isabs(file) or ".." in file.split("/"):
        raise InvalidInput("Give the file's path inside the model, such as onnx/model.onnx.", field="file")
    return models.install(Spec(name, ONNX, source=source, commit=options.pop("commit", None), file=file), options)


def _remote(spec: Spec) -> Spec:
    if not spec.model:
        raise InvalidInput("Give the name by which the endpoint knows the model.", field="model")
    if not (spec.api_key.isascii() and spec.api_key.isprintable()):
        raise InvalidInput("An API key holds only printable ASCII characters.", field="api_key")
    with suppress(ValueError):
        url = urlsplit(spec.url)
        is_plain = spec.url.isascii() and spec.url.isprintable() and not (url.username or url.query or url.fragment)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and is_plain:
            return replace(spec, url=spec.url.rstrip("/").removesuffix("/embeddings").removesuffix("/rerank"))
    raise InvalidInput("Give a URL such as http://localhost:11434/v1, with no password or query in it.", field="url")


def _probe(spec: Spec) -> list[float] | None:
    """The vector of one fixed sentence. A reranking model only has to answer."""
    try:
        if spec.task == EMBED:
            return list(models.embed(spec, [PROBE])[0].tolist())
        if models.rerank(spec, PROBE, [PROBE]).shape != (1,):
            raise Unavailable(f"The model {spec.name!r} does not give one score for a text.")
    except (Unavailable, InvalidInput) as error:
        raise InvalidInput(error.message, field="source" if spec.kind == ONNX else "url") from error
    return None


def _revision(spec: Spec) -> str:
    """A digest of what decides the model's vectors, so the same model has the same revision on any server."""
    parts = spec.digest or spec.model, spec.dimensions, spec.pooling, spec.normalize, spec.max_tokens
    return hashlib.sha256(repr((*parts, spec.query_prefix, spec.document_prefix)).encode()).hexdigest()[:16]


def _answers_alike(row: Model, spec: Spec) -> bool:
    probe = _probe(replace(spec, dimensions=None))
    if probe is None or row.probe is None or len(probe) != len(row.probe):
        return bool(probe == row.probe)
    return bool(np.dot(probe, row.probe) >= _SAME * np.linalg.norm(probe) * np.linalg.norm(row.probe))


def change(caller: Caller, name: str, **given: str) -> ModelView:
    """Give an endpoint another ``url`` or ``api_key``. It must still be the same model."""
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"change the model {name[:150]}")
    row = _row(name)
    if row.spec["kind"] == ONNX:
        raise InvalidInput("A local model cannot change. Add another, and move the columns to it.")
    old = models.spec_of(row, with_key="api_key" not in given)
    spec = _remote(replace(old, url=given.get("url", old.url), api_key=given.get("api_key", old.api_key)))
    if old.api_key and "api_key" not in given and urlsplit(spec.url)[:2] != urlsplit(old.url)[:2]:
        raise InvalidInput("The stored key is not sent to another host. Give the key again.", field="api_key")
    if not _answers_alike(row, spec):
        raise Conflict("That endpoint gives other vectors. Add it as a new model, and move the columns to it.")
    values = {"spec": row.spec | {"url": spec.url}, "secrets": _sealed(spec), "has_changed": False}
    Model.objects.filter(pk=row.pk).update(**values, probed_at=timezone.now())
    changes.announce()
    return _view(_row(name), is_manager=True)


def remove(caller: Caller, name: str) -> None:
    decisions.require(caller, Action.MANAGE_CATALOGS, detail=f"remove the model {name[:150]}")
    row = _row(name)
    if uses := _uses(name, thorough=True):
        columns = ", ".join(f"{use.column} of {use.table}" for use in uses[:5])
        raise Conflict(f"The model {name!r} computes {columns}. Drop those columns, or move them to another model.")
    view_guards.check_model_unused(name)
    row.delete()
    changes.announce()
    spec = models.spec_of(row, with_key=False)
    if spec.digest and not Model.objects.filter(spec__digest=spec.digest).exists():
        shutil.rmtree(models.files_of(spec), ignore_errors=True)


def _uses(name: str, *, thorough: bool) -> list[Use]:
    """The columns that are computed with this model.

    A cloned or discovered table's uses are recorded at its first health check. ``thorough`` also opens the tables that
    have had none yet.
    """
    candidates = Q(id__in=ModelUse.objects.filter(model_name=name).values("table_id"))
    if thorough:
        candidates |= ~Q(id__in=Health.objects.values("table_id"))
    uses = []
    for record in Table.objects.filter(candidates, state=Table.State.PRESENT).order_by("full_name"):
        with suppress(LancegateError):
            main = health.open_unattended(record.ref)
            heads = [main, *(main.moved_to(At(branch=branch)) for branch in metadata.branches(main))]
            declared = (pair for head in heads for pair in computed.declared(head.stored_schema).items())
            uses += [Use(str(record.ref), column) for column, each in declared if name in each.revisions]
    return list(dict.fromkeys(uses))


def probe_endpoints() -> None:
    """Check that each endpoint still gives the same vectors. One that does not is not used until it does again."""
    for row in Model.objects.filter(probe__isnull=False, probed_at__lt=timezone.now() - PROBE_EVERY):
        own = Model.objects.filter(pk=row.pk)
        if own.filter(probed_at=row.probed_at).update(probed_at=timezone.now()):
            with suppress(LancegateError):  # an endpoint that is down does not count as changed
                if own.filter(has_changed=(is_alike := _answers_alike(row, models.spec_of(row)))).update(
                    has_changed=not is_alike
                ):
                    logger.warning("The model %r gives %s vectors", row.name, "its old" if is_alike else "other")
                    changes.announce()
