"""What a kind of job declares, and what it is given to check and to run.

A feature that has jobs lists their ``kinds`` in its module ``job_kinds``.
"""

import functools
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rest_framework import serializers

from lancegate import services
from lancegate.core.actions import Action
from lancegate.core.caller import SYSTEM_USER, Caller
from lancegate.core.errors import InvalidInput
from lancegate.core.names import TableRef
from lancegate.door.access import decisions
from lancegate.door.access.tables import open_table
from lancegate.door.automation import job_targets
from lancegate.door.automation.work import Output
from lancegate.door.writes.committing import Written
from lancegate.records.jobs.models import Job
from lancegate.services.automation.job_runs import JobRequest, JobRun, Options, PartitionRun, Target


@dataclass(frozen=True)
class JobKind:
    name: str
    action: Action  # decided when the job is submitted, and again when it starts
    # Raises ``InvalidInput`` or returns the options to store, as JSON. On a retry it receives its own earlier output.
    check: Callable[[JobRequest], Options]
    # Gives the result, as JSON. The message of a ``LancegateError`` becomes the job's error.
    run: Callable[[JobRun], Mapping[str, Any] | None]
    options: type[serializers.Serializer[Any]] | None = None  # gives a schedule's or a trigger's form its fields
    unrestricted: bool = False  # as for ``open_table``; the built-in user is exempt
    maintenance: bool = False  # such jobs on one table run one at a time
    repeatable: bool = False  # whether it may run again after a crash that came during or after its commit
    # For a job that is one write: rebuilds the result from that write, if the job crashed after committing.
    recover: Callable[[Job, Written], Mapping[str, Any]] | None = None
    may_create: bool = False  # if the table does not exist, ``table:Create`` is needed instead of ``action``
    # Called after the job has ended in any way, even if its process was killed. It may be called twice.
    clean_up: Callable[[Job], None] | None = None
    # For a kind that splits its work with ``JobRun.partitions``.
    partition: Callable[[PartitionRun], Output] | None = None
    queued_by: str | None = None  # names the one feature that checks and queues it; ``POST jobs`` then refuses it
    # Authorizes in place of ``action``, and gives the request's ``target``.
    authorize_with: Callable[[Caller, TableRef, Options], Target] | None = None

    def authorize(self, caller: Caller, ref: TableRef, options: Options) -> JobRequest:
        target = self.authorize_with(caller, ref, options) if self.authorize_with else self._open(caller, ref)
        return JobRequest(caller, ref, options, target)

    def _open(self, caller: Caller, ref: TableRef) -> Target:
        detail = f"{self.name} job"
        if self.may_create and decisions.may(caller, Action.CREATE_TABLE, ref) and job_targets.find(ref) is None:
            decisions.require(caller, Action.CREATE_TABLE, ref, detail=detail)
            return None
        unrestricted = self.unrestricted and caller.user != SYSTEM_USER
        return open_table(caller, ref, self.action, unrestricted=unrestricted, detail=detail)


@functools.cache
def all_kinds() -> dict[str, JobKind]:
    """Only the modules named ``job_kinds`` are loaded, as others need DataFusion or an extra."""
    features = pkgutil.iter_modules(services.__path__, f"{services.__name__}.")
    modules = sorted(f"{feature.name}.job_kinds" for feature in features if feature.ispkg)
    return {kind.name: kind for name in modules if find_spec(name) for kind in import_module(name).kinds}


def find_kind(name: str) -> JobKind:
    if name not in all_kinds():
        raise InvalidInput(f"There is no kind of job {name[:100]!r}. Use {', '.join(all_kinds())}.", field="kind")
    return all_kinds()[name]


def read_options(shape: type[serializers.Serializer[Any]], options: Options) -> Options:
    """Check options against a serializer's fields, naming the first that is unknown or wrong."""
    serializer = shape(data=options)
    if unknown := sorted(options.keys() - serializer.fields.keys()):
        known = f"Use {', '.join(serializer.fields)}." if serializer.fields else "This kind of job takes none."
        raise InvalidInput(f"There is no option {unknown[0][:100]!r}. {known}", field=unknown[0])
    if not serializer.is_valid():
        name, problems = next(iter(serializer.errors.items()))
        while not isinstance(problems, str):
            problems = next(iter(problems.values() if isinstance(problems, Mapping) else problems))
        raise InvalidInput(problems if name == "non_field_errors" else f"{name}: {problems}", field=name)
    return dict(serializer.validated_data)
