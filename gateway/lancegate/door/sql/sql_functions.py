"""``embed``, ``extract_text`` and ``chunks`` in a query."""

import functools

import pyarrow as pa

from lancegate.core.caller import Caller
from lancegate.core.errors import InvalidInput
from lancegate.door.derived import chunk_sizes, functions, models
from lancegate.door.derived.functions import Answers, Function
from lancegate.engine.derived.chunks import CHUNKS
from lancegate.engine.sql import execution

SqlFunction = execution.Function
NAMES = functions.NAMES
EMBED = functions.EMBED


def embedding(caller: Caller, model: str) -> SqlFunction:
    """Build the SQL function ``embed(model, text)`` for this model."""
    function = Function(EMBED, models.for_caller(caller, model))

    @functools.lru_cache(16)
    def of_constant(text: str | None) -> pa.Array:
        return Answers().to(function, pa.array([text], pa.large_string()))[0]

    def embed(_: pa.Array, texts: pa.Array) -> pa.Array:
        if len(texts.unique()) == 1:  # a constant text arrives again with every batch, so it is cached
            return of_constant(texts[0].as_py()).take(pa.repeat(0, len(texts)))
        return Answers().to(function, texts)[0]

    return embed, [pa.string(), pa.large_string()], function.type


def extraction(name: str) -> SqlFunction:
    def extract(documents: pa.Array) -> pa.Array:
        texts, reasons = Answers().to(Function(name), documents)
        if reasons and name == functions.EXTRACT:
            raise InvalidInput(f"{next(iter(reasons.values()))} To get a null for it, use {functions.TRY_EXTRACT}.")
        return texts

    return extract, [pa.large_binary()], pa.string()


def splitting(model: str | None, size: object, overlap: object) -> SqlFunction:
    """A function from a text to the list of its chunks."""
    return chunk_sizes.splitter(model, size, overlap), [pa.large_string()], CHUNKS
