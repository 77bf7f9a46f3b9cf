"""The options of index builds and maintenance. What depends on the table is checked by the door."""

import math
from typing import Any

from rest_framework import serializers

from lancegate.core import version_ranges
from lancegate.core.index_types import TYPES, type_named
from lancegate.core.searches import METRICS

LANGUAGES = (
    *("Arabic", "Danish", "Dutch", "English", "Finnish", "French", "German", "Greek", "Hungarian"),
    *("Italian", "Norwegian", "Portuguese", "Romanian", "Russian", "Spanish", "Swedish", "Tamil", "Turkish"),
)
MAX_DAYS = 36_500


def whole_number(least: int, most: int = 2**31 - 1) -> serializers.IntegerField:
    return serializers.IntegerField(required=False, min_value=least, max_value=most)


def _flag() -> serializers.BooleanField:
    return serializers.BooleanField(required=False)


class Amount(serializers.FloatField):
    def __init__(self, most: float, **options: Any) -> None:
        super().__init__(required=False, min_value=0, max_value=most, **options)

    def to_internal_value(self, data: Any) -> float:
        amount = super().to_internal_value(data)
        if isinstance(data, bool) or math.isnan(amount):
            self.fail("invalid")
        return amount


class Word(serializers.CharField):
    """One of some words, in any letter case."""

    def __init__(self, *words: str, **synonyms: str) -> None:
        super().__init__(required=False)
        self.words, self.spellings = words, {word.lower(): word for word in words} | synonyms

    def to_internal_value(self, data: Any) -> str:
        word = super().to_internal_value(data)
        if word.lower() not in self.spellings:
            raise serializers.ValidationError(f"{word[:100]!r} is not one of {', '.join(self.words)}.")
        return self.spellings[word.lower()]


class OnBranch(serializers.Serializer[Any]):
    branch = serializers.CharField(required=False, max_length=1000)


class IndexOptions(OnBranch):
    column = serializers.CharField(trim_whitespace=False, max_length=1000)
    type = serializers.CharField(required=False)
    name = serializers.CharField(required=False, trim_whitespace=False)
    replace = _flag()
    replaces = serializers.CharField(required=False, max_length=100)
    exist_ok = _flag()
    allow_empty = _flag()

    metric = Word(*METRICS, euclidean="l2")
    num_partitions = whole_number(1, 2**20)
    target_partition_size = whole_number(1)
    sample_rate = whole_number(1, 2**16)
    max_iterations = whole_number(1, 10_000)
    num_sub_vectors = whole_number(1)
    num_bits = whole_number(1, 9)
    m = whole_number(4, 1024)
    ef_construction = whole_number(4, 10_000)
    max_level = whole_number(1, 32)

    base_tokenizer = serializers.CharField(required=False, max_length=100)
    language = Word(*LANGUAGES)
    with_position = _flag()
    max_token_length = serializers.IntegerField(required=False, allow_null=True, min_value=1, max_value=2**31 - 1)
    lower_case = _flag()
    stem = _flag()
    ascii_folding = _flag()
    remove_stop_words = _flag()
    custom_stop_words = serializers.ListField(child=serializers.CharField(allow_blank=True), required=False)
    min_ngram_length = whole_number(1, 64)
    max_ngram_length = whole_number(1, 64)
    prefix_only = _flag()
    block_size = serializers.ChoiceField([128, 256], required=False)
    split_identifiers = _flag()
    split_on_numerics = _flag()
    preserve_original = _flag()
    index_operators = _flag()
    lance_tokenizer = Word("text", "json")
    document_granularity = Word("row", "list_element")

    def validate_type(self, spelling: str) -> str:
        if (name := type_named(spelling)) is None:
            raise serializers.ValidationError(f"{spelling[:100]!r} is not one of {', '.join(TYPES)}.")
        return name


class RefreshOptions(OnBranch):
    name = serializers.CharField(required=False, trim_whitespace=False)
    retrain = _flag()
    incremental = _flag()


class OptimizeOptions(OnBranch):
    target_rows_per_fragment = whole_number(1)
    materialize_deletions_threshold = Amount(1)
    defer_index_remap = _flag()
    window_hours = Amount(MAX_DAYS * 24)
    window_cooldown_minutes = Amount(MAX_DAYS * 24 * 60)
    min_input_files = whole_number(1)
    incremental = _flag()
    dry_run = _flag()

    def validate_window_hours(self, hours: float) -> float:
        if not hours:
            raise serializers.ValidationError("It must be above 0.")
        return hours

    def validate(self, options: dict[str, Any]) -> dict[str, Any]:
        if "window_hours" in options and options.get("window_cooldown_minutes", 0) >= options["window_hours"] * 60:
            raise serializers.ValidationError({"window_cooldown_minutes": "It leaves nothing of window_hours."})
        return options


class VacuumOptions(OnBranch):
    older_than_days = Amount(MAX_DAYS)
    retain_last = whole_number(1)
    grace_minutes = Amount(MAX_DAYS * 24 * 60)
    versions = serializers.RegexField(
        version_ranges.PATTERN, required=False, allow_blank=True, error_messages={"invalid": "Write them as 1-31,40."}
    )
    dry_run = _flag()


class RepairOptions(serializers.Serializer[Any]):
    dry_run = _flag()
    version = whole_number(0, 2**63 - 1)
