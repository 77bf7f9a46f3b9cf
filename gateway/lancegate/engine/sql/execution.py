"""Runs a query on DataFusion. It sees only the sources that it is given, and can reach no file.

DataFusion cannot be stopped from outside and can crash, so use this only in a process that may be killed.
"""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import datafusion
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from lancegate.core.arrow.columns import plain_type
from lancegate.core.arrow.dictionaries import has_dictionary, trimmed
from lancegate.core.errors import ColumnNotFound, InvalidInput, LancegateError, TooLarge
from lancegate.core.normalizing import queries
from lancegate.core.normalizing.cursor import UnreadableError
from lancegate.core.wording import reworded
from lancegate.engine.failures import is_lance_failure, is_panic, noting, own_words
from lancegate.engine.sql.sql_conditions import Condition, split_conditions

_NO_LIMIT = 2**62
_QUERIES_ONLY = datafusion.SQLOptions().with_allow_ddl(False).with_allow_dml(False).with_allow_statements(False)
_OPTIONS = {
    "datafusion.sql_parser.recursion_limit": "400",  # the caller has applied the limit on depth
    "datafusion.execution.time_zone": "UTC",  # with none, TIMESTAMP WITH TIME ZONE has no zone
    # This pushdown gains nothing on our sources, and fails on a struct's field from a subquery with named columns.
    "datafusion.optimizer.enable_leaf_expression_pushdown": "false",
    # Arrow's view types are newer than many clients.
    "datafusion.sql_parser.map_string_types_to_utf8view": "false",
    "datafusion.optimizer.expand_views_at_output": "true",
}
_PREFIX = re.compile(
    r"(?:DataFusion error|SQL error|Error during planning|Schema error|Execution error|Arrow error|External error"
    r"|(?:Optimizer rule '\w+' failed|type_coercion)\s+caused by):?\s"
)
_PIECEWISE = ("TableScan", "SubqueryAlias", "Filter", "Projection", "Unnest")
_WHOLE_INPUT = {
    "Aggregate": "an aggregate",
    "Distinct": "DISTINCT",
    "Limit": "a LIMIT or an OFFSET",
    "Sort": "an ORDER BY",
    "Subquery": "a subquery",
    "Union": "a UNION",
    "WindowAggr": "a window function",
    **dict.fromkeys(("Inner Join", "Left Join", "Right Join", "Full Join", "Cross Join"), "a join"),
}
_CLOCK = re.compile(r"\b(?:now|today|current_\w+)\(")
_MIXES_TYPES = re.compile(r"\b(?:union|case)\b", re.IGNORECASE)
# DataFusion's SQL planner takes time quadratic in the number of columns. Queries of this form can bypass it.
_WHOLE_TABLE = re.compile(
    r'\s*SELECT \* FROM +"?(\w+)"?(?: +AS +(?:\w+|"[\w.]+"))?(?: +LIMIT +([0-9]{1,18}))?\s*', re.IGNORECASE
)
_OUT_OF_MEMORY = re.compile("Resources exhausted|Not enough memory to continue")
_SYNTAX = re.compile(r'(?:Parser|Tokenizer)Error\("(.*?)(?: at Line: (\d+), Column: (\d+))?"\)', re.DOTALL)


Function = tuple[Callable[..., pa.Array], list[pa.DataType], pa.DataType]  # the callable, argument types, result type


class QuerySyntaxError(InvalidInput):
    """``line`` and ``column`` count from 1, in the text that DataFusion was given."""

    line = column = 0


class Source(Protocol):
    schema: pa.Schema

    def read(self, columns: list[str], conditions: list[Condition], limit: int | None) -> Iterator[pa.RecordBatch]:
        """Exactly the rows that pass every condition, read only as they are asked for."""


@runtime_checkable
class Preloading(Protocol):
    """A source whose work cannot be done on DataFusion's threads, where no other query can be planned."""

    def load(self, scans: list[tuple[list[str], list[Condition]]]) -> None:
        """Called before the query starts, with the columns and the conditions of each ``read`` to come."""


@dataclass
class _Scanner:
    projected_schema: pa.Schema
    to_batches: Callable[[], Iterator[pa.RecordBatch]]


class _Table(pyarrow.dataset.Dataset):  # type: ignore[misc]
    """A source in the one shape that DataFusion scans lazily from Python: a dataset, here its own only fragment."""

    def __init__(self, source: Source, failures: list[BaseException]) -> None:
        self._source, self._failures = source, failures
        self.limit: int | None = None
        self.takes_conditions = True
        self.scans: dict[str, tuple[list[str], list[Condition]]] = {}

    @property
    def schema(self) -> pa.Schema:
        return self._source.schema

    def get_fragments(self, filter: Any = None) -> list["_Table"]:
        return [self]

    def scanner(self, schema: Any = None, columns: list[str] | None = None, filter: Any = None, **_: Any) -> _Scanner:
        names = self.schema.names if columns is None else columns
        if (conditions := split_conditions(filter, self.schema)) is None:
            self.takes_conditions, self.limit = False, None
            raise NotImplementedError("DataFusion must test this condition itself.")
        self.scans[f"{names} {[each.text for each in conditions]}"] = names, conditions

        def batches() -> Iterator[pa.RecordBatch]:
            with noting(self._failures):
                for batch in self._source.read(names, conditions, self.limit):
                    yield trimmed(batch, batch.schema)  # or a cast could fail on a deleted row's value

        return _Scanner(pa.schema([self.schema.field(name) for name in names]), batches)


@functools.cache
def _context(memory_bytes: int) -> datafusion.SessionContext:
    """A shared context, cached because making one takes longer than a small query. No query can change it, and each
    query deregisters its sources again."""
    runtime = datafusion.RuntimeEnvBuilder().with_disk_manager_disabled().with_greedy_memory_pool(memory_bytes)
    context = datafusion.SessionContext(datafusion.SessionConfig(_OPTIONS).with_information_schema(False), runtime)
    context.register_udf(datafusion.udf(pc.binary_length, [pa.large_binary()], pa.int64(), "immutable", "byte_length"))
    return context


@functools.lru_cache(maxsize=1024)
def _result_type(call: str, arguments: tuple[pa.DataType, ...], memory_bytes: int) -> pa.DataType:
    context = _context(memory_bytes)
    columns = {f"c{number}": pa.nulls(0, kind) for number, kind in enumerate([*arguments, pa.int8()])}
    try:
        context.register_record_batches("arguments", [[pa.record_batch(columns)]])
        return context.sql_with_options(f"SELECT {call} FROM arguments", _QUERIES_ONLY).schema().types[0]
    except Exception:  # planning the query itself will say what is wrong
        return pa.null()
    finally:
        context.deregister_table("arguments")


class Query:
    """A planned query. Nothing is read until its batches are asked for.

    ``explain`` is put before the text. ``storing`` has the column that each output is for, if any.
    ``functions`` can be called by this query alone.
    """

    def __init__(
        self,
        text: str,
        sources: Mapping[str, Source],
        parameters: Mapping[str, pa.Scalar],
        memory_bytes: int,
        *,
        explain: str,
        storing: Sequence[pa.Field | None],
        functions: Mapping[str, Function],
    ) -> None:
        self._failures: list[BaseException] = []
        self._functions = {
            name: datafusion.udf(noting(self._failures)(call), takes, gives, "volatile", name)
            for name, (call, takes, gives) in functions.items()
        }
        self._tables = {name: _Table(source, self._failures) for name, source in sources.items()}
        self._preloading = {name: source for name, source in sources.items() if isinstance(source, Preloading)}
        self.parameters, self._memory_bytes = parameters, memory_bytes
        self._names: list[str] = []
        schemas = {name: source.schema for name, source in sources.items()}
        kinds = [None if field is None else plain_type(field.type) for field in storing]
        with self._translated():
            try:
                normal, has_derived_names = queries.normalized(text, self, schemas, kinds)
                self._text = explain + normal
                self._frame = self._plan(self._text)
            except Exception as error:
                self._plan(explain + text)  # if the original text fails too, its error is the clearer one
                if isinstance(error, UnreadableError):
                    raise InvalidInput("The query has a form that is not supported.") from None
                raise
        is_rewritten = normal.casefold().split() != text.casefold().split()
        if has_derived_names and is_rewritten and not explain and not storing and (as_written := self.describe(text)):
            self._names = as_written.names

    def describe(self, query: str) -> pa.Schema | None:
        with suppress(Exception):
            return self._schema_of(self._plan(query), query)
        return None

    def result_type(self, call: str, arguments: Sequence[pa.DataType]) -> pa.DataType:
        return _result_type(call, tuple(arguments), self._memory_bytes)

    def _plan(self, text: str) -> datafusion.DataFrame:
        context = _context(self._memory_bytes)
        try:
            for function in self._functions.values():
                context.register_udf(function)
            for name, table in self._tables.items():
                context.register_dataset(name, table)
                if not table.takes_conditions:  # no condition is ever moved below a limit
                    fenced = context.table(name).limit(_NO_LIMIT)
                    context.deregister_table(name)
                    context.register_view(name, fenced)
            if (whole := _WHOLE_TABLE.fullmatch(text)) and whole[1] in self._tables:
                return context.table(whole[1]).limit(int(whole[2])) if whole[2] else context.table(whole[1])
            return context.sql_with_options(text, _QUERIES_ONLY, param_values=dict(self.parameters) or None)
        finally:
            for name in self._tables:
                context.deregister_table(name)
            for name in self._functions:
                context.deregister_udf(name)

    def _schema_of(self, frame: datafusion.DataFrame, text: str) -> pa.Schema:
        """The result's schema. A UNION or a CASE is optimized first, as until then it has its first branch's types."""
        if _MIXES_TYPES.search(text):
            frame = _context(self._memory_bytes).create_dataframe_from_logical_plan(frame.optimized_logical_plan())
        return frame.schema().remove_metadata()

    @functools.cached_property
    def schema(self) -> pa.Schema:
        with self._translated():
            schema = self._schema_of(self._frame, self._text)
        return pa.schema(map(pa.Field.with_name, schema, self._names)) if self._names else schema

    def why_not_piecewise(self) -> str | None:
        """None if running the query on each piece of its source in turn gives the rows that it gives on the whole."""
        with self._translated():
            text = self._frame.logical_plan().display_indent()
        # A line break in a literal can add a line, but hides none.
        steps = [line.strip() for line in text.splitlines()]
        for kind in (step.partition(":")[0] for step in steps):
            if kind not in _PIECEWISE:
                return f"it has {_WHOLE_INPUT.get(kind, 'a step that needs all the rows')}."
        scanned = [step.removeprefix("TableScan: ") for step in steps if step.startswith("TableScan")]
        if len(scanned) != 1 or scanned != list(self._tables):
            return "it does not read exactly one table."
        return "it reads the clock, which must give every row the same time." if _CLOCK.search(text) else None

    def check(self) -> None:
        """Raise what only the optimizer finds, such as a value that does not fit its column. No row is read."""
        with self._translated():
            self._frame.optimized_logical_plan()

    def push_limits(self, names: Sequence[str]) -> None:
        """Tell these sources, each of which is scanned only once, how many rows the plan can use."""
        with self._translated():
            plans = [self._frame.optimized_logical_plan()]
            while plans:
                plan = plans.pop()
                plans += (inputs := plan.inputs())
                if not inputs and str(plan.display()).startswith("TableScan:"):
                    scan = plan.to_variant()
                    if (name := scan.fqn()[2]) in names:
                        self._tables[name].limit = scan.fetch()

    def scans(self) -> Iterator[tuple[str, list[str], list[Condition], int | None]]:
        """The name, columns, conditions and limit of each scan of a source. Call it after the query has run."""
        for name, table in self._tables.items():
            for columns, conditions in table.scans.values():
                yield name, columns, conditions, table.limit

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self._translated():
            schema = self.schema
            if self._preloading:
                self._start(datafusion.DataFrame.execution_plan)
        for name, source in self._preloading.items():
            source.load(list(self._tables[name].scans.values()))
        encoded = [field for table in self._tables.values() for field in table.schema if has_dictionary(field.type)]
        with self._translated():
            for each in self._start(datafusion.DataFrame.execute_stream):
                batch = trimmed(each.to_pyarrow(), encoded)  # a copy may go to people who may not read its source
                if batch.num_rows:
                    yield batch if batch.schema.equals(schema) else _relabelled(batch, schema)

    def _start(self, step: Callable[[datafusion.DataFrame], Any]) -> Any:
        while True:
            willing = sum(table.takes_conditions for table in self._tables.values())
            try:
                return step(self._frame)
            except Exception as error:
                if "TypeError" in str(error):  # DataFusion cannot pass PyArrow a condition with a constant null
                    for table in self._tables.values():
                        table.takes_conditions, table.limit = False, None
                if willing == sum(table.takes_conditions for table in self._tables.values()):
                    raise
            self._frame = self._plan(self._text)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception) and not is_panic(error):
                raise
            cause = self._failures[0] if self._failures else error
            if self._failures and not (is_lance_failure(cause) or isinstance(cause, pa.ArrowException | MemoryError)):
                raise cause from error  # not the statement's fault, such as a database that is down
            raise _explained(cause, self._memory_bytes) from error


def _relabelled(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Casts a batch to the planned schema, from which it may differ in which fields are nullable."""
    return pa.RecordBatch.from_arrays(
        [c if c.type == f.type else c.cast(f.type) for c, f in zip(batch.columns, schema, strict=True)], schema=schema
    )


def cast(values: pa.Array, kind: pa.DataType, memory_bytes: int) -> pa.Array:
    """As SQL's CAST does it, which unlike PyArrow's reads any timestamp text and turns 1.5 into an integer."""
    try:
        frame = _context(memory_bytes).create_dataframe([[pa.record_batch([values], ["value"])]], "casting")
        return pa.concat_arrays([batch[0] for batch in frame.select(datafusion.col("value").cast(kind)).collect()])
    except Exception as error:
        raise _explained(error, memory_bytes) from error
    finally:
        _context(memory_bytes).deregister_table("casting")


def _explained(error: BaseException, memory_bytes: int) -> LancegateError:
    if isinstance(error, LancegateError):
        return error
    text = f"DataFusion cannot handle this, and says: {error}" if is_panic(error) else str(error)
    if _OUT_OF_MEMORY.search(own_words(error)) or isinstance(error, MemoryError):
        return TooLarge(f"The query needs over {memory_bytes} bytes of memory (LANCEGATE_SQL_MEMORY_BYTES).")
    if (syntax := _SYNTAX.search(text)) and syntax.start() < len(own_words(error)):
        found = QuerySyntaxError(syntax[1].replace('\\"', '"') + ".")
        found.line, found.column = int(syntax[2] or 0), int(syntax[3] or 0)
        return found
    message = " ".join(_PREFIX.sub("", text).split("\n\tCandidate functions")[0].split())[:1000].rstrip(".") + "."
    return (ColumnNotFound if message.startswith("No field named") else InvalidInput)(reworded(message))
