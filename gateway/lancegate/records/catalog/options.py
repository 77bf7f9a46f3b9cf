"""The flat keys that say how a catalog's store and its Polaris are reached. The API and the console use them."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.conf import settings

from lancegate.core.errors import InvalidInput
from lancegate.records.catalog.addresses import s3_uri, service_url

Options = Mapping[str, Any]

DEFAULT_NAMESPACE_KEY = "default-namespace"
WAREHOUSE_KEY = "lance.warehouse"


def _matching(pattern: str, what: str) -> Callable[[str, str], str]:
    def check(text: str, key: str) -> str:
        if not re.fullmatch(pattern, text):
            raise InvalidInput(f"{key} must be {what}.", field=key)
        return text

    return check


_word = _matching(r"[!-~]{1,2000}", "at most 2,000 ASCII characters, with no spaces")
_text = _matching(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,2000}", "one line of at most 2,000 characters")
_region = _matching(r"[A-Za-z][A-Za-z0-9-]{0,61}[A-Za-z0-9]", "a region's name, such as eu-west-1")
_role = _matching(r"arn:[!-~]{16,2000}", "a role's ARN, such as arn:aws:iam::123456789012:role/lake")


@dataclass(frozen=True)
class Option:
    key: str
    label: str
    help: str = ""
    check: Callable[[str, str], str] = _word  # validates the value and returns its canonical form
    kind: type = str
    is_secret: bool = False


S3_OPTIONS = (
    Option("s3.endpoint", "Endpoint", "Such as https://s3.example.com. Leave it out for AWS.", service_url),
    Option("s3.region", "Region", "The default is the bucket's own.", _region),
    Option("s3.accessKey", "Access key", is_secret=True),
    Option("s3.secretKey", "Secret key", "Both keys are stored encrypted, and never shown.", _text, is_secret=True),
    Option("s3.useMachineCredentials", "Use the machine's own credentials", "In place of keys.", kind=bool),
    Option("s3.pathStyle", "Path-style addresses", "The bucket goes in the path, not in the host's name.", kind=bool),
    Option("s3.roleArn", "Role", "An ARN. With no role, no credentials are vended.", _role),
    Option("s3.stsEndpoint", "STS endpoint", "The default is the store's own.", service_url),
)
POLARIS_OPTIONS = (
    Option("polaris.uri", "Polaris URL", "Such as https://polaris.example.com/api/catalog.", service_url),
    Option("polaris.catalog", "Catalog in Polaris", check=_text),
    Option("polaris.client-id", "Client ID", check=_text),
    Option("polaris.client-secret", "Client secret", "It is stored encrypted, and never shown.", _text, is_secret=True),
    Option("polaris.scope", "Scope", "The default is PRINCIPAL_ROLE:ALL.", _text),
    Option("polaris.token-uri", "Token URL", "For an outside identity provider.", service_url),
    Option("polaris.realm", "Realm", "If Polaris has several."),
    Option(
        "polaris.allowed-locations",
        "Allowed locations",
        "Where else than the warehouse a table may lie. The default is the warehouse's bucket.",
        s3_uri,
        kind=list,
    ),
)
OPTIONS = {option.key: option for option in (*S3_OPTIONS, *POLARIS_OPTIONS)}
SECRET_KEYS = frozenset(key for key, option in OPTIONS.items() if option.is_secret)

_S3_KEYS = ("s3.accessKey", "s3.secretKey")
_POLARIS_REQUIRED = ("polaris.uri", "polaris.catalog", "polaris.client-id", "polaris.client-secret")


def merged(old: Options, given: Options, *, is_on_s3: bool, is_polaris: bool) -> dict[str, Any]:
    """The options after a change, complete and checked. An empty value takes its key away."""
    new = dict(old)
    # Choosing one kind of credentials gives up the other.
    if given.get("s3.useMachineCredentials"):
        new = {key: value for key, value in new.items() if key not in _S3_KEYS}
    elif any(map(given.get, _S3_KEYS)):
        new.pop("s3.useMachineCredentials", None)
    for key, value in given.items():
        if value in (None, "", []):
            new.pop(key, None)
        else:
            new[key] = _checked(OPTIONS[key], value)
    for key in new:
        if key.startswith("polaris.") and not is_polaris:
            raise InvalidInput(f"{key} is for catalogs whose impl is polaris.", field=key)
        if not is_on_s3:
            raise InvalidInput(f"{key} is for catalogs whose root is an s3:// URI.", field=key)
    if is_on_s3:
        _check_credentials(new)
    if is_polaris:
        _check_polaris(old, given, new)
    return new


@contextmanager
def from_environment() -> Iterator[Options]:
    """The default store's options. Errors in the block name variables: ``LANCEGATE_S3_REGION``, not ``s3.region``."""
    try:
        yield {key: value for key, value in settings.DEFAULT_STORE.items() if value is not None}
    except InvalidInput as error:
        message = error.message
        for option in S3_OPTIONS:
            variable = re.sub(r"\.|(?=[A-Z])", "_", option.key).upper()
            message = message.replace(option.key, f"LANCEGATE_{variable}")
        raise InvalidInput(message) from None


def _checked(option: Option, value: Any) -> Any:
    if option.kind is list:
        return sorted({option.check(each, option.key) for each in value})
    return value if option.kind is bool else option.check(value, option.key)


def _check_credentials(options: Options) -> None:
    for key in _S3_KEYS:
        if options.get("s3.useMachineCredentials") and key in options:
            raise InvalidInput("Give keys, or s3.useMachineCredentials, but not both.", field=key)
        if not options.get("s3.useMachineCredentials") and key not in options:
            raise InvalidInput(f"A catalog on S3 needs {key}, unless s3.useMachineCredentials is set.", field=key)


def _check_polaris(old: Options, given: Options, new: Options) -> None:
    for key in _POLARIS_REQUIRED:
        if key not in new:
            raise InvalidInput(f"A Polaris catalog needs {key}.", field=key)
    # The secret is sent as it is, so a new address would be a way to read it.
    is_moved = any(old.get(key) != new.get(key) for key in ("polaris.uri", "polaris.token-uri"))
    if is_moved and not given.get("polaris.client-secret"):
        raise InvalidInput("Give the client secret again along with a new address.", field="polaris.client-secret")
