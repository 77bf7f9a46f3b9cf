"""A form field for each option of a job, made from the serializer that checks them."""

from typing import Any

from django import forms
from rest_framework import serializers

from lancegate.core.index_types import TYPES
from lancegate.services.automation.kinds import find_kind
from lancegate.services.upkeep.job_options import Word
from lancegate_console import fields

# Labels for the options whose names are not self-explanatory.
LABELS = {
    "name": "Index name",
    "type": "Index type",
    "replace": "Replace an index of the same name",
    "exist_ok": "Keep an index of the same name",
    "allow_empty": "Build even on an empty table",
    "num_partitions": "Partitions",
    "target_partition_size": "Rows per partition",
    "sample_rate": "Training rows per partition",
    "max_iterations": "Most training rounds",
    "num_sub_vectors": "Sub-vectors",
    "num_bits": "Bits per code",
    "m": "Neighbours per node (m)",
    "ef_construction": "Candidates while building (ef)",
    "max_level": "Most levels of the graph",
    "base_tokenizer": "Tokenizer",
    "with_position": "Keep positions, for phrases",
    "max_token_length": "Longest word",
    "lower_case": "Ignore letter case",
    "stem": "Match other forms of a word",
    "ascii_folding": "Ignore accents",
    "custom_stop_words": "Stop words, one a line",
    "min_ngram_length": "Shortest n-gram",
    "max_ngram_length": "Longest n-gram",
    "target_rows_per_fragment": "Rows per fragment",
    "materialize_deletions_threshold": "Share of deleted rows to rewrite at",
    "defer_index_remap": "Do not rewrite indexes now",
    "window_hours": "Only the last hours",
    "window_cooldown_minutes": "But not the last minutes",
    "min_input_files": "Smallest group",
    "older_than_days": "Keep versions for days",
    "retain_last": "Keep at least the newest",
    "grace_minutes": "Minutes to keep a replaced version",
    "versions": "Only these versions, as in 1-31,40",
    "where": "Only rows where",
    "retry_failed": "Try failed rows again",
}
_UNSET = "Default"


def options_of(kind: str) -> dict[str, Any]:
    """The serializer's fields, by the name of the option."""
    shape = find_kind(kind).options
    return {str(name): field for name, field in shape().fields.items()} if shape else {}


def field_for(name: str, option: Any, present: Any = None) -> forms.Field:
    """An optional form field for the option. Any choices include the ``present`` value, however that is spelt."""
    common: dict[str, Any] = {"required": False, "label": LABELS.get(name) or name.replace("_", " ").capitalize()}
    if isinstance(option, serializers.BooleanField):
        return fields.YesNo(_UNSET, label=common["label"])
    if isinstance(option, serializers.IntegerField | serializers.FloatField):
        shape = forms.IntegerField if isinstance(option, serializers.IntegerField) else forms.FloatField
        return shape(widget=forms.NumberInput({"placeholder": _UNSET}), **common)
    if isinstance(option, serializers.ListField):
        return fields.Lines(**common)
    words = TYPES if name == "type" else option.words if isinstance(option, Word) else getattr(option, "choices", ())
    if words:
        offered = dict.fromkeys(str(each) for each in (*words, present) if each)
        return forms.ChoiceField(choices=[("", _UNSET), *zip(offered, offered, strict=True)], **common)
    return forms.CharField(**common)


def is_given(value: Any) -> bool:
    return value not in (None, "", [])
