"""Splits text into chunks, at the largest boundary that fits: a heading, a paragraph, a sentence or a word."""

import functools
from dataclasses import dataclass

import pyarrow as pa

CHUNK = pa.struct([("position", pa.int32()), ("text", pa.string())])
CHUNKS = pa.large_list(CHUNK)


@dataclass(frozen=True)
class Splitter:
    """``size`` and ``overlap`` count the tokens of ``tokenizer``, the JSON that defines one, or else characters."""

    size: int
    overlap: int
    tokenizer: str | None = None

    def __call__(self, texts: pa.Array) -> pa.Array:
        """A null or blank text has no chunks."""
        pieces = _splitter(self).chunk_all([text or "" for text in texts.to_pylist()])
        return pa.array([list(enumerate(each)) for each in pieces], CHUNKS)


@functools.lru_cache(8)
def _splitter(asked: Splitter):  # type: ignore[no-untyped-def]
    from semantic_text_splitter import MarkdownSplitter

    if asked.tokenizer is None:
        return MarkdownSplitter(asked.size, asked.overlap)
    return MarkdownSplitter.from_huggingface_tokenizer_str(asked.tokenizer, asked.size, asked.overlap)
