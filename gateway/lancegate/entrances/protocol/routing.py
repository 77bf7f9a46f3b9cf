"""The route table. A final slash is optional everywhere, and nothing is ever redirected."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote

from lancegate.core.errors import InvalidInput, Unsupported
from lancegate.core.modules import gather
from lancegate.entrances.protocol.calls import Call

Handler = Callable[[Call], object]


@dataclass(frozen=True)
class Route:
    """``path`` has no final slash, and names its variable parts in braces: ``/v1/table/{id}/index/{name}/drop``."""

    method: str
    path: str
    handler: Handler
    takes_arrow: bool = False  # the body is rows, whatever its content type says


def table_route(action: str, handler: Handler, *, takes_arrow: bool = False) -> Route:
    return Route("POST", f"/v1/table/{{id}}/{action}", handler, takes_arrow)


def namespace_route(action: str, handler: Handler, *, method: str = "POST") -> Route:
    return Route(method, f"/v1/namespace/{{id}}/{action}", handler)


def all_routes() -> list[Route]:
    return gather("lancegate.entrances.protocol.routes", "routes")


def path_pattern(path: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path) + "/?")


@functools.cache
def _patterns() -> list[tuple[re.Pattern[str], Route]]:
    return [(path_pattern(route.path), route) for route in all_routes()]


def path_values(match: re.Match[str]) -> dict[str, str]:
    try:
        return {name: unquote(value, errors="strict") for name, value in match.groupdict().items()}
    except UnicodeDecodeError as error:
        raise InvalidInput("The path is not UTF-8.") from error


@functools.lru_cache(maxsize=1024)
def find_route(method: str, raw_path: str) -> tuple[Route, dict[str, str]]:
    """Matches the path as it was sent, since an index's name may hold an encoded slash."""
    for pattern, route in _patterns():
        if route.method == method and (match := pattern.fullmatch(raw_path)):
            return route, path_values(match)
    if raw_path.startswith("/v1/table/") and raw_path.endswith(("/create/", "/describe/")):
        raise InvalidInput("A table's name cannot hold a slash.")  # LanceDB 0.38 sends one unescaped
    # Not a 404, which clients would show as "table not found".
    raise Unsupported(f"This server does not support {method} {raw_path[:300]}.")
