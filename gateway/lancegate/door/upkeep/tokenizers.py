"""Chooses how a full-text index splits its text."""

import re
from collections.abc import Mapping
from typing import Any

from django.conf import settings

from lancegate.core.arrow.column_paths import split_path
from lancegate.core.errors import InvalidInput
from lancegate.door.access import metadata
from lancegate.door.access.tables import OpenTable

AUTO = "auto"
BUILT_IN = (AUTO, "simple", "whitespace", "raw", "ngram", "icu", "icu/split", "code")

_WITH_DICTIONARY = re.compile(r"(jieba|lindera)/([\w-]+)", re.ASCII)
# Bigrams match too much in other languages, so they are chosen only above this fraction of Korean rows.
_KOREAN_FRACTION = 0.05


def available() -> list[str]:
    folders = (folder for family in ("jieba", "lindera") for folder in settings.LANGUAGE_MODELS.glob(f"{family}/*/"))
    return [*BUILT_IN, *sorted(f"{folder.parent.name}/{folder.name}" for folder in folders)]


def check(parameters: Mapping[str, Any]) -> None:
    name = parameters.get("base_tokenizer", settings.DEFAULT_TOKENIZER)
    if name not in available():
        raise InvalidInput(_why_unavailable(name), field="base_tokenizer")
    if name == "ngram" and parameters.get("with_position"):
        raise InvalidInput("with_position does not work with the tokenizer ngram.", field="with_position")
    if parameters.get("min_ngram_length", 1) > parameters.get("max_ngram_length", 2**32):
        raise InvalidInput("min_ngram_length is greater than max_ngram_length.", field="min_ngram_length")


def _why_unavailable(name: str) -> str:
    known = _WITH_DICTIONARY.fullmatch(name)
    if not known:
        return f"base_tokenizer: {name!r} is not a tokenizer. Use one of {', '.join(available())}."
    if name == "jieba/default":
        steps = "Install the server with the extra jieba, and restart it."
    elif name in ("lindera/ko-dic", "lindera/ipadic"):
        steps = f"On the server, run `lancegate dictionary {known[2]}`."
    else:
        file = "config.yml" if known[1] == "lindera" else "dict.txt"
        steps = f"On the server, put its {file} in the folder {name} under LANCE_LANGUAGE_MODEL_HOME."
    instead = "ngram, with min_ngram_length and max_ngram_length 2" if "ko-dic" in name else "icu"
    return f"base_tokenizer: the dictionary of {name} is not installed. {steps} Or use the tokenizer {instead}."


def with_defaults(table: OpenTable, column: str, parameters: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The parameters, with what was not asked for: a tokenizer that finds words in the column's own text, and the
    positions that phrases need."""
    chosen = {"base_tokenizer": settings.DEFAULT_TOKENIZER, **(parameters or {})}
    if chosen["base_tokenizer"] in (AUTO, "ngram"):
        _choose_by_sample(table, split_path(column, table.schema.names)[0], chosen)
    return {"with_position": chosen["base_tokenizer"] != "ngram", **chosen}


def _choose_by_sample(table: OpenTable, column: str, chosen: dict[str, Any]) -> None:
    korean, has_han_or_kana = metadata.scripts_for_planning(table, column)
    unspaced = bool(korean) or has_han_or_kana
    if chosen["base_tokenizer"] == AUTO:
        # ICU has dictionaries for Chinese and Japanese, but leaves Korean's particles attached to their words.
        by_pairs = korean > _KOREAN_FRACTION and not chosen.get("with_position")
        chosen["base_tokenizer"] = "ngram" if by_pairs else "icu" if unspaced else "simple"
    if chosen["base_tokenizer"] == "ngram":
        usual = 2 if unspaced else 3  # most words of these languages have two letters
        shortest = chosen.setdefault("min_ngram_length", min(usual, chosen.get("max_ngram_length", usual)))
        chosen.setdefault("max_ngram_length", max(usual, shortest))
