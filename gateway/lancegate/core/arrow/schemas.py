"""A schema as a flat list of its columns and their nested fields, for people to read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from lancegate.core import computed
from lancegate.core.actions import Mask
from lancegate.core.arrow import comments
from lancegate.core.arrow.columns import is_blob, is_list, type_name


@dataclass(frozen=True)
class FieldDescription:
    path: tuple[str, ...]
    type: str
    nullable: bool
    mask: Mask | None
    metadata: dict[str, str]
    tags: Sequence[str]

    @property
    def dotted_name(self) -> str:
        return ".".join(self.path)

    @property
    def comment(self) -> str | None:
        return self.metadata.get(comments.KEY)

    @property
    def other_metadata(self) -> dict[str, str]:
        return {key: value for key, value in self.metadata.items() if key not in (comments.KEY, computed.KEY.decode())}

    @property
    def is_computed(self) -> bool:
        return computed.KEY.decode() in self.metadata


def describe_fields(
    fields: Iterable[pa.Field],
    masks: Mapping[str, Mask],
    tags: Mapping[str, Sequence[str]] = {},
    outer: tuple[str, ...] = (),
) -> list[FieldDescription]:
    described = []
    for field in fields:
        path, kind = (*outer, field.name), field.type
        metadata = {k.decode(errors="replace"): v.decode(errors="replace") for k, v in (field.metadata or {}).items()}
        mask, own_tags = masks.get(".".join(path)), tags.get(".".join(path), ())
        described.append(FieldDescription(path, type_name(field), field.nullable, mask, metadata, own_tags))
        while is_list(kind):
            kind = kind.value_type
        if pa.types.is_struct(kind) and not is_blob(field):
            described += describe_fields(kind, masks, tags, path)
    return described
