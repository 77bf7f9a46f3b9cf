"""Index builds and refreshes, compaction, vacuum and repair. Each may run again after a crash."""

from typing import Any

from rest_framework import serializers

from lancegate.core.actions import Action
from lancegate.core.names import At
from lancegate.door.access.tables import OpenTable
from lancegate.door.automation.work import Output
from lancegate.door.upkeep import index_builds, index_partitions, index_specs, indexes, optimize, repair, vacuum
from lancegate.door.upkeep.index_specs import IndexSpec
from lancegate.services.automation.job_runs import JobRequest, JobRun, Options, PartitionRun
from lancegate.services.automation.kinds import JobKind, read_options
from lancegate.services.upkeep import checkups
from lancegate.services.upkeep.job_options import (
    IndexOptions,
    OptimizeOptions,
    RefreshOptions,
    RepairOptions,
    VacuumOptions,
)

DEFAULT_RETENTION_DAYS = 7
# What Lance and its clients call some index options.
_SYNONYMS = {"index_type": "type", "metric_type": "metric", "distance_type": "metric", "max_iters": "max_iterations"}


def _target(request: JobRequest) -> OpenTable:
    at = At(branch=request.options.get("branch"))
    return request.open(Action.MAINTAIN, at) if at.branch else request.table


def _read(request: JobRequest, shape: type[serializers.Serializer[Any]]) -> tuple[OpenTable, Options]:
    """A null is an option that was left out, as clients send them, except where it has a meaning."""
    given = {name: value for name, value in request.options.items() if value is not None or name == "max_token_length"}
    request.options = read_options(shape, given)
    return _target(request), request.options


def _without(options: Options, *names: str) -> Options:
    return {name: value for name, value in options.items() if name not in names}


def _spec(options: Options) -> IndexSpec:
    own = ("column", "type", "name", "replace", "replaces", "exist_ok", "allow_empty")
    chosen = {name: options[name] for name in own if name in options}
    return IndexSpec(**chosen, parameters=_without(options, *own, "branch"))


def _check_index(request: JobRequest) -> Options:
    request.options = {_SYNONYMS.get(name, name): value for name, value in request.options.items()}
    table, options = _read(request, IndexOptions)
    options.setdefault("name", index_specs.default_name(options["column"]))
    if "type" not in options:
        options["type"] = index_specs.present_type(table, options["name"]) or index_specs.usual_type(
            table, options["column"]
        )
    index_specs.check(table, _spec(options))
    return options


def _build(run: JobRun) -> Options:
    return index_builds.build(_target(run), _spec(run.options), run)


def _as_planned(partition: PartitionRun) -> OpenTable:
    return partition.open(Action.MAINTAIN, At(partition.plan["version"], branch=partition.options.get("branch")))


def _build_partition(partition: PartitionRun) -> Output:
    return index_partitions.build_partition(
        _as_planned(partition), _spec(partition.options), partition.plan, partition.input, partition.progress
    )


def _check_refresh(request: JobRequest) -> Options:
    table, options = _read(request, RefreshOptions)
    if "name" in options:
        indexes.get_index(table, options["name"])
    return options


def _refresh(run: JobRun) -> Options:
    return index_builds.refresh(_target(run), run.options.get("name"), run, **_without(run.options, "branch", "name"))


def _optimize(run: JobRun) -> Options:
    table, options = _target(run), optimize.Options(**_without(run.options, "branch", "dry_run"))
    return optimize.plan(table, options) if run.options.get("dry_run") else optimize.compact(table, options, run)


def _optimize_partition(partition: PartitionRun) -> Output:
    return optimize.rewrite_partition(_as_planned(partition), partition.input, partition.progress)


def retention_of(options: Options) -> vacuum.Retention:
    """What a vacuum job with these options keeps."""
    days = 0 if "retain_last" in options else DEFAULT_RETENTION_DAYS
    return vacuum.Retention(**{"older_than_days": days, **_without(options, "branch", "dry_run", "versions")})


def _vacuum(run: JobRun) -> Options:
    table, retention, only = _target(run), retention_of(run.options), run.options.get("versions")
    if run.options.get("dry_run"):
        return vacuum.explain(table, retention, only)
    return vacuum.vacuum(table, retention, run, only)


def _repair(run: JobRun) -> Options:
    if run.options.get("dry_run"):
        return repair.explain(run.caller, run.ref)
    return repair.repair(run.caller, run.ref, run.point_of_no_return, run.options.get("version"))


def _upkeep(name: str, check: Any, run: Any, **traits: Any) -> JobKind:
    return JobKind(
        name, Action.MAINTAIN, check, run, maintenance=True, repeatable=True, clean_up=checkups.after_job, **traits
    )


kinds = [
    _upkeep("index", _check_index, _build, options=IndexOptions, partition=_build_partition),
    _upkeep("refresh_indexes", _check_refresh, _refresh, options=RefreshOptions),
    _upkeep(
        "optimize",
        lambda request: _read(request, OptimizeOptions)[1],
        _optimize,
        options=OptimizeOptions,
        partition=_optimize_partition,
    ),
    _upkeep(
        "vacuum", lambda request: _read(request, VacuumOptions)[1], _vacuum, options=VacuumOptions, unrestricted=True
    ),
    _upkeep(
        "repair",
        lambda request: read_options(RepairOptions, request.options),
        _repair,
        options=RepairOptions,
        unrestricted=True,
        authorize_with=lambda caller, ref, _: repair.authorize(caller, ref).id,
    ),
]
