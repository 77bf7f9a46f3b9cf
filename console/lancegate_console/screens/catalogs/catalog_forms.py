"""The forms that attach a catalog and change one. Their flat keys are those of the API."""

from typing import Any, NamedTuple

from django import forms

from lancegate.records.catalog.models import Catalog
from lancegate.records.catalog.options import DEFAULT_NAMESPACE_KEY, POLARIS_OPTIONS, S3_OPTIONS, WAREHOUSE_KEY, Option
from lancegate_console import fields


class Kind(NamedTuple):
    label: str
    icon: str
    root_key: str
    root_label: str
    root_help: str
    groups: dict[str, tuple[Option, ...]]


_PATH_STYLE = "s3.pathStyle"  # unset is not the same as false for this option
_VENDING = tuple(option for option in S3_OPTIONS if option.key in ("s3.roleArn", "s3.stsEndpoint"))
_STORE = {"Store": tuple(option for option in S3_OPTIONS if option not in _VENDING), "Vended credentials": _VENDING}
KINDS = {
    "folder": Kind(
        "Folder",
        "folder",
        "root",
        "Folder",
        "A folder on the server that holds Lance tables. Attaching writes nothing to it. Leave it empty for a new one.",
        {},
    ),
    "s3": Kind("S3", "cloud", "root", "Root", "As s3://bucket/prefix. Attaching tests it, and leaves nothing.", _STORE),
    "polaris": Kind(
        "Polaris",
        "library",
        WAREHOUSE_KEY,
        "Warehouse",
        "Where new tables go, as s3://bucket/prefix.",
        {"Polaris": POLARIS_OPTIONS, **_STORE},
    ),
}


def kind_of(catalog: Catalog) -> str:
    return "polaris" if catalog.is_polaris else "s3" if catalog.is_on_s3 else "folder"


def _field(option: Option, *, is_saved: bool) -> forms.Field:
    common: dict[str, Any] = {"required": False, "label": option.label, "help_text": option.help}
    if option.is_secret:
        hint = {"placeholder": "Leave it empty to keep the saved one"} if is_saved else {}
        return fields.Secret(widget=fields.SecretInput({"autocomplete": "new-password", **hint}), **common)
    if option.key == _PATH_STYLE:
        return fields.YesNo("Only with an endpoint", label=option.label, help_text=option.help)
    if option.kind is bool:
        return forms.BooleanField(**common)
    return fields.Lines(**common) if option.kind is list else forms.CharField(**common)


class SettingsForm(forms.Form):
    name = forms.CharField(help_text="The first part of its tables' names, and the database in db://NAME.")
    external_bases = fields.Lines(
        required=False, help_text="Folders or s3:// prefixes that external blobs may be served from, one on each line."
    )
    read_only = forms.BooleanField(required=False, label="Read-only")
    stable_row_ids = forms.BooleanField(required=False, label="Stable row ids for new tables")

    def __init__(self, data: Any, kind: str, catalog: Catalog | None = None) -> None:
        super().__init__(data, initial=vars(catalog) | catalog.options if catalog else None)
        self.kind = KINDS[kind]
        self.options = [option for group in self.kind.groups.values() for option in group]
        is_saved = bool(catalog and catalog.sealed_secrets)
        self.fields |= {option.key: _field(option, is_saved=is_saved) for option in self.options}

    def groups(self) -> list[tuple[str, list[forms.BoundField]]]:
        """The fields, grouped by heading. The first group has no heading."""
        first = [name for name in ("name", self.kind.root_key) if name in self.fields]
        grouped = {title: [option.key for option in group] for title, group in self.kind.groups.items()}
        rest = [name for name in self.fields if name not in first and name not in (each.key for each in self.options)]
        return [(title, [self[n] for n in names]) for title, names in {"": first, **grouped, "Tables": rest}.items()]

    def arguments(self) -> dict[str, Any]:
        given, options = dict(self.cleaned_data), {}
        for option in self.options:
            value = given.pop(option.key)
            if value or not option.is_secret:  # an empty secret stays as it was saved
                options[option.key] = value if option.key == _PATH_STYLE else value or None
        return given | {"options": options}


class AttachForm(SettingsForm):
    def __init__(self, data: Any, kind: str) -> None:
        super().__init__(data, kind)
        self.impl = Catalog.Impl.POLARIS if kind == "polaris" else Catalog.Impl.DIR
        self.fields[self.kind.root_key] = forms.CharField(
            required=kind != "folder", label=self.kind.root_label, help_text=self.kind.root_help
        )
        namespace = forms.CharField(
            required=False,
            label="Default namespace",
            help_text="For tables that name none. The default is public. It cannot be changed later.",
        )
        self.fields = {DEFAULT_NAMESPACE_KEY: namespace, **self.fields}

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        root, namespace = given.pop(self.kind.root_key), given.pop(DEFAULT_NAMESPACE_KEY)
        return given | {"impl": self.impl, "root": root, "default_namespace": namespace}
