"""How long a chunk may be, so that a model reads all of it."""

from lancegate.core.errors import InvalidInput
from lancegate.engine.derived.chunks import Splitter

DEFAULT_CHARACTERS = 1000
MOST_CHARACTERS = 2**30


def splitter(model: str | None, size: object, overlap: object) -> Splitter:
    limit, default, tokenizer = MOST_CHARACTERS, DEFAULT_CHARACTERS, None
    unit = "characters" if tokenizer is None else "tokens"
    size = default if size is None else size
    if type(size) is not int or not 0 < size <= limit:
        raise InvalidInput(f"The size of chunks must be a whole number of {unit} from 1 to {limit}.")
    if type(overlap) is not int or not 0 <= overlap <= size // 2:
        raise InvalidInput(f"The overlap of chunks must be a whole number from 0 to half the size, {size // 2}.")
    return Splitter(size, overlap, tokenizer)
