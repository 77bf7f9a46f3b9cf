"""How long a chunk may be, so that a model reads all of it."""

import functools
import json
from pathlib import Path

from lancegate.core.errors import InvalidInput
from lancegate.door.derived import models
from lancegate.engine.derived.chunks import Splitter

DEFAULT_CHARACTERS = 1000
DEFAULT_TOKENS = 512  # a model may read far more, but a long passage is a poor answer
CHARACTERS_A_TOKEN = 3  # an estimate, used because an endpoint's tokenizer is unknown
MOST_CHARACTERS = 2**30


def splitter(model: str | None, size: object, overlap: object) -> Splitter:
    limit, default, tokenizer = MOST_CHARACTERS, DEFAULT_CHARACTERS, None
    if model is not None:
        spec = models.find(model)
        tokenizer = _whole_text_tokenizer(path) if (path := models.tokenizer_file(spec)) else None
        scale = 1 if tokenizer else CHARACTERS_A_TOKEN
        limit, default = models.text_limit(spec) * scale, min(models.text_limit(spec), DEFAULT_TOKENS) * scale
    unit = "characters" if tokenizer is None else "tokens"
    size = default if size is None else size
    if type(size) is not int or not 0 < size <= limit:
        raise InvalidInput(f"The size of chunks must be a whole number of {unit} from 1 to {limit}.")
    if type(overlap) is not int or not 0 <= overlap <= size // 2:
        raise InvalidInput(f"The overlap of chunks must be a whole number from 0 to half the size, {size // 2}.")
    return Splitter(size, overlap, tokenizer)


@functools.lru_cache(8)
def _whole_text_tokenizer(path: Path) -> str:
    """Load a tokenizer's JSON with truncation and padding turned off, since either would miscount tokens."""
    return json.dumps(json.loads(path.read_bytes()) | {"truncation": None, "padding": None})
