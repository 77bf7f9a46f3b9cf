"""Splits text into chunks, at the largest boundary that fits: a heading, a paragraph, a sentence or a word."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from semantic_text_splitter import MarkdownSplitter

CHUNK = pa.struct([("position", pa.int32()), ("text", pa.string())])
CHUNKS = pa.large_list(CHUNK)

# The library's time grows with the square of a text's length, so it is given about this many chunks at once.
_CHUNKS_AT_ONCE, _CHARACTERS_A_TOKEN, _FEWEST_CHARACTERS = 16, 4, 2000


@dataclass(frozen=True)
class Splitter:
    """``size`` and ``overlap`` count the tokens of ``tokenizer``, the JSON that defines one, or else characters."""

    size: int
    overlap: int
    tokenizer: str | None = None

    def __call__(self, texts: pa.Array) -> pa.Array:
        """A null or blank text has no chunks."""
        return pa.array([list(enumerate(self._chunks(text or ""))) for text in texts.to_pylist()], CHUNKS)

    def _chunks(self, text: str) -> Iterator[str]:
        window = max(self.size * _CHUNKS_AT_ONCE * (_CHARACTERS_A_TOKEN if self.tokenizer else 1), _FEWEST_CHARACTERS)
        start = 0
        while start < len(text):
            found, step = _library(self).chunk_indices(text[start : start + window]), window
            if start + window < len(text) and found and found[-1][0]:  # the last chunk may be cut off: split it again
                step = found.pop()[0]
            yield from (chunk for _, chunk in found)
            start += step


@functools.lru_cache(8)
def _library(asked: Splitter) -> "MarkdownSplitter":
    from semantic_text_splitter import MarkdownSplitter

    if asked.tokenizer is None:
        return MarkdownSplitter(asked.size, asked.overlap)
    return MarkdownSplitter.from_huggingface_tokenizer_str(asked.tokenizer, asked.size, asked.overlap)
