"""Users, groups and policies as a YAML file: the same text for the same state, and never a secret."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import yaml
from django.conf import settings

from lancegate.core.errors import InvalidInput
from lancegate.records.iam import statements
from lancegate.records.iam.models import Group, Policy, User
from lancegate.services.naming import check_name
from lancegate.services.people import users

Entry = dict[str, Any]  # a user, group or policy, with every key of its kind present
Setup = dict[str, dict[str, Entry]]  # by section, then by name

KINDS = {"groups": "group", "users": "user", "policies": "policy"}
# Each key, with the value that it has when it is left out.
_DEFAULTS: dict[str, Entry] = {
    "groups": {"name": "", "limits": {}},
    "users": {
        "name": "",
        "is_admin": False,
        "is_active": True,
        "single_sign_on": False,
        "groups": [],
        "attributes": {},
        "limits": {},
    },
    "policies": {"name": "", "users": [], "groups": [], "except_groups": [], "statements": []},
}
_TYPES = {str: "text", bool: "true or false", list: "a list", dict: "a mapping"}
_DEEPEST = 10
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,99})(\.\d{1,99}([eE][-+]\d{1,3})?)?")


def current() -> Setup:
    found: dict[str, list[Entry]] = {
        "groups": [{"name": group.name, "limits": group.limits} for group in Group.objects.all()],
        "users": [
            {key: getattr(user, key) for key in ("name", "is_admin", "is_active", "attributes", "limits")}
            | {"single_sign_on": user.outside_id is not None, "groups": sorted(each.name for each in user.groups.all())}
            for user in User.objects.prefetch_related("groups")
        ],
        "policies": [each.document() for each in Policy.objects.prefetch_related("users", "groups", "except_groups")],
    }
    return {section: {entry["name"]: entry for entry in entries} for section, entries in found.items()}


def from_provider(user: Entry) -> Entry:
    """Those of a user's groups and attributes that their identity provider decides, and that no file holds."""
    is_outside = user["single_sign_on"]
    claims = settings.OIDC_ATTRIBUTE_CLAIMS if is_outside else ()
    return {
        "groups": user["groups"] if is_outside and settings.OIDC_GROUPS_CLAIM else [],
        "attributes": {name: value for name, value in user["attributes"].items() if name in claims},
    }


def _without_provider(user: Entry) -> Entry:
    given = from_provider(user)
    attributes = {name: value for name, value in user["attributes"].items() if name not in given["attributes"]}
    return user | {"groups": [] if given["groups"] else user["groups"], "attributes": attributes}


def text_of(setup: Setup) -> str:
    shown = {section: [setup[section][name] for name in sorted(setup[section])] for section in KINDS}
    shown["users"] = list(map(_without_provider, shown["users"]))
    return _dumped({section: [_short(section, each) for each in entries] for section, entries in shown.items()})


def entry_text(section: str, entry: Entry | None) -> str:
    return "" if entry is None else _dumped(_short(section, entry))


def _short(section: str, entry: Entry) -> Entry:
    """The entry without its defaults, and with its keys in a fixed order, which a database's JSON does not keep."""
    entry = json.loads(json.dumps(entry, sort_keys=True))
    if section == "policies":
        entry["statements"] = [{key: one[key] for key in statements.KEYS if key in one} for one in entry["statements"]]
    return {key: entry[key] for key, default in _DEFAULTS[section].items() if entry[key] != default}


def _dumped(value: object) -> str:
    return yaml.dump(value, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, width=-1)


def read(text: str) -> Setup:
    """The sections that the file has. Names that refer to others are not looked up."""
    document = _loaded(text)
    if not isinstance(document, dict) or not document:
        raise InvalidInput(f"The file must have at least one of {', '.join(KINDS)} at its top.", field="file")
    setup: Setup = {}
    for section, entries in document.items():
        if section not in KINDS:
            raise InvalidInput(f"{section[:100]!r} is not one of {', '.join(KINDS)}.", field="file")
        setup[section] = {}
        for given in entries if isinstance(entries, list) else [entries] * (entries is not None):
            if not (isinstance(entries, list) and isinstance(given, dict) and isinstance(given.get("name"), str)):
                raise InvalidInput(f"{section} must be a list, in which each has a name that is text.", field="file")
            with blaming(section, given["name"]):
                if given["name"] in setup[section]:
                    raise InvalidInput("It is in the file twice.")
                setup[section][given["name"]] = _entry(section, given)
    return setup


@contextmanager
def blaming(section: str, name: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"In the {KINDS[section]} {name[:200]!r}: {error.message}", field="file") from error


def _entry(section: str, given: Mapping[str, Any]) -> Entry:
    defaults = _DEFAULTS[section]
    if unknown := sorted(given.keys() - defaults.keys()):
        raise InvalidInput(f"{unknown[0][:100]!r} is not one of {', '.join(defaults)}.")
    entry = defaults | {key: value for key, value in given.items() if value is not None}
    check_name(entry["name"], KINDS[section])
    for key, default in defaults.items():
        if type(entry[key]) is not type(default):
            raise InvalidInput(f"{key} must be {_TYPES[type(default)]}.")
        if isinstance(default, list) and key != "statements":
            if not all(isinstance(name, str) for name in entry[key]):
                raise InvalidInput(f"{key} must be a list of names. Put one that looks like a number in quotes.")
            entry[key] = sorted(set(entry[key]))
    if section == "policies":
        entry["statements"] = list(map(_with_null_masks, entry["statements"]))
        statements.parse_statements(entry["name"], entry["statements"])
    elif section == "users":
        entry["attributes"] = users.checked_attributes(entry["attributes"])
    if "limits" in entry:
        entry["limits"] = {name: value for name, value in entry["limits"].items() if value is not None}
    return entry


def _with_null_masks(statement: Any) -> Any:
    """YAML reads the mask null as no value, unless it is in quotes."""
    if not (isinstance(statement, dict) and isinstance(masks := statement.get("masks"), dict)):
        return statement
    return statement | {"masks": {key: "null" if mask is None else mask for key, mask in masks.items()}}


def _loaded(text: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(text, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST or isinstance(event, yaml.AliasEvent):
                raise _at(event.start_mark, "It nests too deeply." if depth > _DEEPEST else "Write each alias out.")
        node = yaml.compose(text, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        hint = " A * alone, or at the start of a name, needs quotes." * ("alias" in str(error.context))
        raise _at(error.problem_mark, f"This is not YAML: {error.problem}.{hint}") from error
    except (yaml.YAMLError, UnicodeError) as error:
        raise InvalidInput("The file holds a character that YAML does not allow.", field="file") from error
    return node and _value(node)


def _at(mark: Any, problem: str) -> InvalidInput:
    return InvalidInput(f"Line {mark.line + 1}: {problem}", field="file")


def _value(node: yaml.Node) -> Any:
    """Stricter than YAML, which takes the last of two equal keys, NO for false, and 010 for 8."""
    if isinstance(node, yaml.SequenceNode):
        return list(map(_value, node.value))
    if isinstance(node, yaml.MappingNode):
        found = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in found or "\0" in key.value:
                raise _at(key.start_mark, "Each key must be plain text, and be there only once.")
            found[key.value] = _value(value)
        return found
    kind, text = node.tag.rpartition(":")[2], node.value
    if kind in ("str", "timestamp") and "\0" not in text:
        return text
    if kind == "null":
        return None
    if (kind == "bool" and text.lower() in ("true", "false")) or (kind in ("int", "float") and _NUMBER.fullmatch(text)):
        return json.loads(text.lower())
    raise _at(
        node.start_mark, f"{text[:100]!r} is ambiguous. Put text in quotes, or write true, false or a plain number."
    )
