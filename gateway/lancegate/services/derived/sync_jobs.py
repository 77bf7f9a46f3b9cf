"""The ``sync`` job: files go into a table, and their text into a view that is ready to search."""

from typing import Any

from rest_framework import serializers

from lancegate.core import computed
from lancegate.core.actions import Action
from lancegate.core.caller import Caller
from lancegate.core.documents import COLUMNS, MAX_FILE_BYTES, VECTOR, chunks_of
from lancegate.core.errors import Conflict, InvalidInput, TooLarge
from lancegate.core.extras import need_extra
from lancegate.core.model_specs import EMBED
from lancegate.core.names import TableRef, check_new_part
from lancegate.door.access import decisions
from lancegate.door.access.tables import OpenTable, open_table
from lancegate.door.catalogs import listings
from lancegate.door.derived import models as model_door
from lancegate.door.derived import views
from lancegate.records.derived.models import Model
from lancegate.records.views import registry
from lancegate.services.automation.job_runs import JobRequest, JobRun, Options
from lancegate.services.automation.kinds import JobKind, read_options
from lancegate.services.derived import computed_columns, models
from lancegate.services.transfers import upload_store

KIND = "sync"
DEFAULT_MODEL = "default"

_ON_DOCUMENTS = (Action.INSERT, Action.UPDATE, Action.DELETE, Action.SELECT)
_ON_CHUNKS = (Action.MAINTAIN, Action.SELECT)


class SyncOptions(serializers.Serializer[Any]):
    upload = serializers.CharField(required=False)
    packed = serializers.BooleanField(default=False)
    remove = serializers.ListField(child=serializers.CharField(trim_whitespace=False), default=list)
    model = serializers.CharField(required=False)
    files_only = serializers.BooleanField(default=False)


def model_names(caller: Caller) -> list[str]:
    return [each.name for each in models.list_models(caller) if each.task == EMBED] if models.may_see(caller) else []


def _require(caller: Caller, ref: TableRef, *actions: Action) -> None:
    for action in actions:
        decisions.check(caller, action, ref, unrestricted=True, detail="sync job")


def _existing(caller: Caller, ref: TableRef) -> OpenTable | None:
    if views.is_taken(ref):
        return open_table(caller, ref, Action.SELECT, detail="sync job")
    _require(caller, ref, Action.CREATE_TABLE)
    check_new_part(ref.name, "table")
    listings.check_namespace(caller, ref.namespace)
    return None


def model_for(caller: Caller, ref: TableRef, asked: str | None) -> str:
    """The name of the model to use. It raises if the job could not finish, so that nothing is left half made."""
    _require(caller, chunks_ref := chunks_of(ref), *_ON_CHUNKS)
    documents, chunks = _existing(caller, ref), _existing(caller, chunks_ref)
    if documents and (missing := [name for name in COLUMNS if name not in documents.schema.names]):
        raise Conflict(f"{ref} does not hold documents: it has no column {missing[0]!r}.", field="table")
    view = chunks and registry.by_id(chunks.id)
    if chunks and not (view and documents and documents.id in registry.tables_read(view)):
        raise Conflict(f"{chunks_ref} exists, and is not a materialized view of {ref}.", field="table")
    declared = computed.declared(chunks.schema).get(VECTOR) if chunks else None
    own = declared.model if declared else next(iter(view.models_used), None) if view else None
    if own and asked not in (None, own):
        vector = computed_columns.embedding(str(asked), "text")
        move = f"ALTER TABLE {registry.sql_name(chunks_ref)} ALTER COLUMN {VECTOR} SET EXPRESSION AS ({vector})"
        raise Conflict(f"{chunks_ref} has the model {own!r}. Name none, or first run: {move}", field="model")
    name = own or asked or DEFAULT_MODEL
    if declared is None:
        _require(caller, chunks_ref, Action.ALTER_TABLE)
        decisions.require_to_look(caller, Action.USE_MODEL, "sync job")
    if not _is_yet_to_add(name):
        model_door.find(name)
    elif not models.may_manage(caller):
        raise InvalidInput("This server has no default model yet. Name a model, or ask an admin.", field="model")
    else:
        need_extra("models", "The default model")
    return name


def _is_yet_to_add(model: str) -> bool:
    return model == DEFAULT_MODEL and not Model.objects.filter(name=model).exists()


def _check(request: JobRequest) -> Options:
    options = read_options(SyncOptions, request.options)
    need_extra("documents", "A sync")
    model_for(request.caller, request.ref, options.get("model"))
    for file in upload_store.files_of(request.caller, options["upload"]) if "upload" in options else ():
        if file.size > MAX_FILE_BYTES and not options["packed"]:
            raise TooLarge(f"{file.name} is over {MAX_FILE_BYTES} bytes, the most for a document.", field="upload")
    return options


def _run(job: JobRun) -> Options:
    from lancegate.services.derived import syncing  # it loads DataFusion

    model = model_for(job.caller, job.ref, job.options.get("model"))
    return syncing.run(job, model, adds_model=_is_yet_to_add(model))


def _by_name(caller: Caller, ref: TableRef, options: Options) -> None:
    """The job refers to its table by name and not by id, since it may create the table, and resume after a crash."""
    _require(caller, ref, *_ON_DOCUMENTS)


kinds = [JobKind(KIND, Action.INSERT, _check, _run, repeatable=True, authorize_with=_by_name)]
