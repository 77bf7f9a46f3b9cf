"""Reads JSON that came from outside."""

import json
import re
from typing import IO, Any

from django.conf import settings

from lancegate.core.errors import InvalidInput, TooLarge

_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


def read_json_body(file: IO[bytes]) -> bytes:
    limit = settings.MAX_JSON_BYTES
    if len(data := file.read(limit + 1)) > limit:
        raise TooLarge(f"The body is over {limit} bytes (LANCEGATE_MAX_JSON_BYTES).")
    return data


def parse_json(text: bytes | str) -> Any:
    """Refuses what is not JSON, nests too deeply, or holds text that could not be stored."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    try:
        value = _decoder.decode(data.decode("utf-8-sig"))
        if _SURROGATE_ESCAPE.search(data):
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise InvalidInput("The JSON holds an unpaired surrogate.") from error
    except RecursionError as error:
        raise InvalidInput("The JSON is nested too deeply.") from error
    except ValueError as error:
        raise InvalidInput(f"This is not valid JSON: {error}.") from error
    return value


def check_no_nul(value: object, field: str) -> None:
    """Refuse a value that contains a NUL, which PostgreSQL cannot store in JSON."""
    if "\\u0000" in json.dumps(value).replace("\\\\", ""):
        raise InvalidInput(f"There is a NUL in {field}.", field=field)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


_decoder = json.JSONDecoder(parse_constant=_refuse_constant)
