"""Jobs that only read. ``recall`` measures how many of the true nearest rows a vector index finds, and how fast, at
several values of ``nprobes``. ``prewarm`` reads columns once, which leaves them in the operating system's cache."""

import math
import random
import statistics
import time
from dataclasses import replace
from typing import Any

from rest_framework import serializers

from lancegate.core.actions import Action
from lancegate.core.errors import InvalidInput
from lancegate.core.names import At
from lancegate.core.searches import Nearest, Query
from lancegate.door.access.tables import OpenTable
from lancegate.door.reads import scanning, search
from lancegate.door.upkeep.indexes import Index
from lancegate.services.automation.job_runs import JobRequest, JobRun, Options
from lancegate.services.automation.kinds import JobKind, read_options
from lancegate.services.reads import searching


class RecallOptions(serializers.Serializer[Any]):
    column = serializers.CharField(trim_whitespace=False)
    k = serializers.IntegerField(min_value=1, max_value=1000, default=10)
    queries = serializers.IntegerField(min_value=1, max_value=1000, default=20)
    nprobes = serializers.ListField(
        child=serializers.IntegerField(min_value=1, max_value=65_536),
        min_length=1,
        max_length=20,
        default=[1, 2, 5, 10, 20, 50],
    )
    refine_factor = serializers.IntegerField(min_value=1, max_value=1000, required=False)
    branch = serializers.CharField(required=False, max_length=1000)


def _target(request: JobRequest, options: Options) -> OpenTable:
    return request.open(Action.SELECT, At(branch=options["branch"])) if "branch" in options else request.table


def _index(table: OpenTable, column: str) -> Index:
    index = searching.vector_index(table, column)
    if index is None:
        raise InvalidInput(f"{column!r} has no vector index, so every search of it is exact.", field="column")
    return index


def check(request: JobRequest) -> Options:
    options = read_options(RecallOptions, request.options)
    _index(_target(request, options), options["column"])
    return options


def run(job: JobRun) -> Options:
    """The queries are vectors of the table itself, so each one's own row is left out of what counts."""
    table, options = _target(job, job.options), job.options
    index, settings = _index(table, options["column"]), sorted(set(options["nprobes"]))
    samples = _sample(table, options["column"], options["queries"])

    def measure(label: str, done: int, **tuning: Any) -> tuple[list[set[int]], float]:
        found, seconds = [], []
        for number, (row_id, vector) in enumerate(samples):
            job.progress(label, (done + (number + 1) / len(samples)) / (len(settings) + 2))
            nearest = replace(Nearest([vector], options["column"], index.metric), **tuning)
            started = time.perf_counter()
            rows = search.run(table, Query([], nearest=nearest, limit=options["k"] + 1, with_row_id=True)).read_all()
            seconds.append(time.perf_counter() - started)
            found.append(set([each for each in rows[scanning.ROW_ID].to_pylist() if each != row_id][: options["k"]]))
        return found, round(statistics.median(seconds) * 1000, 2)

    truths, exact_ms = measure("exact search", 0, use_index=False)
    measure("loading the index", 1, nprobes=settings[-1])
    points = []
    for done, nprobes in enumerate(settings, 2):
        found, milliseconds = measure(
            f"nprobes {nprobes}", done, nprobes=nprobes, refine_factor=options.get("refine_factor")
        )
        hits = sum(len(ours & truth) for ours, truth in zip(found, truths, strict=True))
        recall = hits / sum(map(len, truths)) if any(truths) else 1
        points.append({"nprobes": nprobes, "recall": round(recall, 4), "milliseconds": milliseconds})
    return {
        "index": index.name,
        "k": options["k"],
        "queries": len(samples),
        "exact_milliseconds": exact_ms,
        "points": points,
    }


def _sample(table: OpenTable, column: str, count: int) -> list[tuple[int, list[float]]]:
    total, samples = scanning.count(table), []
    for offset in random.Random(0).sample(range(total), min(count, total)):
        row = search.run(table, Query([column], offset=offset, limit=1, with_row_id=True)).read_all()
        (vector,) = row.column(0).to_pylist()
        if vector and all(isinstance(value, int | float) and math.isfinite(value) for value in vector):
            samples.append((row[scanning.ROW_ID][0].as_py(), vector))
    if not samples:
        raise InvalidInput(f"None of the sampled rows has a usable vector in {column!r}.")
    return samples


class PrewarmOptions(serializers.Serializer[Any]):
    columns = serializers.ListField(child=serializers.CharField(trim_whitespace=False), required=False)
    filter = serializers.CharField(trim_whitespace=False, required=False)
    version = serializers.IntegerField(min_value=1, max_value=2**62, required=False)
    branch = serializers.CharField(required=False, max_length=1000)


def check_prewarm(request: JobRequest) -> Options:
    options = read_options(PrewarmOptions, request.options)
    table = request.table.moved_to(At(options.get("version"), branch=options.get("branch")))
    scanning.scan(table, columns=options.get("columns"), where=options.get("filter"), limit=0)
    return options | {"version": table.version} if table.reads_history else options


def prewarm(job: JobRun) -> Options:
    table, rows = job.table.moved_to(At(job.options.get("version"), branch=job.options.get("branch"))), 0
    total = scanning.count(table)
    for batch in scanning.scan(table, columns=job.options.get("columns"), where=job.options.get("filter")):
        rows += len(batch)
        job.progress("reading", rows / max(total, rows, 1))
    return {"table_version": table.version, "rows_read": rows}


kinds = [
    JobKind("recall", Action.SELECT, check, run, repeatable=True),
    JobKind("prewarm", Action.SELECT, check_prewarm, prewarm, repeatable=True),
]
