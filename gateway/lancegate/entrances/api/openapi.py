"""The parts of the OpenAPI document that no DRF view describes."""

from typing import Any

from lancegate.entrances.blobs.route import PATH

_ERROR = {
    "description": "What stands in the way, with a Lance Namespace error code.",
    "content": {
        "application/json": {
            "schema": {
                "type": "object",
                "properties": {"error": {"type": "string"}, "code": {"type": "integer"}},
                "required": ["error", "code"],
            }
        }
    },
}
_BYTES = {"*/*": {"schema": {"type": "string", "format": "binary"}}}
_BLOB_PARAMETERS = [
    ("table", "string", True),
    ("column", "string", True),
    ("key_column", "string", True),
    ("key_value", "string", True),
    ("version", "integer", False),
    ("tag", "string", False),
    ("branch", "string", False),
    ("offset", "integer", False),
    ("length", "integer", False),
    ("filename", "string", False),
]


def add_errors_and_blob_route(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    result["paths"].setdefault(PATH, {})["get"] = {
        "operationId": "blob_download",
        "tags": ["blobs"],
        "description": "One cell's bytes. Takes Range, If-Range, If-Match and If-None-Match, and answers HEAD.",
        "parameters": [
            {"name": name, "in": "query", "required": required, "schema": {"type": kind}}
            for name, kind, required in _BLOB_PARAMETERS
        ],
        "responses": {
            "200": {"description": "The whole blob.", "content": _BYTES},
            "204": {"description": "The cell is null."},
            "206": {"description": "The range that was asked for.", "content": _BYTES},
            "304": {"description": "The ETag still matches."},
        },
    }
    result["components"]["responses"] = {"Error": _ERROR}
    result["components"]["securitySchemes"] = {
        "key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
        "bearer": {"type": "http", "scheme": "bearer"},
    }
    for operations in result["paths"].values():
        for operation in operations.values():
            operation["responses"]["default"] = {"$ref": "#/components/responses/Error"}
            operation["security"] = [{"key": []}, {"bearer": []}]
    return result
