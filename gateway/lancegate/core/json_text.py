"""Reads JSON that came from outside."""

import json
import re
from typing import Any

from lancegate.core.errors import InvalidInput

_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


def parse_json(text: bytes | str) -> Any:
    """Refuses what is not JSON, nests too deeply, or holds text that could not be stored."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    try:
        value = json.loads(data.decode("utf-8-sig"), parse_constant=_refuse_constant)
        if _SURROGATE_ESCAPE.search(data):
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise InvalidInput("The JSON holds an unpaired surrogate.") from error
    except RecursionError as error:
        raise InvalidInput("The JSON is nested too deeply.") from error
    except ValueError as error:
        raise InvalidInput(f"This is not valid JSON: {error}.") from error
    return value


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
