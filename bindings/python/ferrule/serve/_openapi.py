"""The OpenAPI description of the routes."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic.json_schema import models_json_schema

from ferrule._native import version
from ferrule.serve._endpoint import Operation

_SCHEMAS = "#/components/schemas/{model}"
_REFUSALS = {
    400: "The request is wrong, or has a parameter that is not supported",
    401: "The API key is missing or wrong",
    404: "There is no such model",
    408: "The body came too slowly, or the request's own timeout has passed",
    413: "The request is beyond a limit",
    415: "The body's compression is not supported",
    429: "The queue is full",
}


def _describe(operation: Operation, names: Sequence[str], has_key: bool) -> dict[str, Any]:
    error = {"application/json": {"schema": {"type": "object", "required": ["error"]}}}
    choices = {"name": list(names), "version": ["1"]}
    described: dict[str, Any] = {
        "summary": operation.handle.__doc__,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string", "examples": choices[name]}}
            for name in re.findall(r"{(\w+)", operation.path)
        ],
        "responses": {"200": {"description": "Success"}}
        | {str(status): {"description": meaning, "content": error} for status, meaning in _REFUSALS.items()},
        "security": [{"key": []}] if has_key and operation.needs_key else [],
    }
    if operation.body:
        schema = {"$ref": _SCHEMAS.format(model=operation.body.__name__)}
        described["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
    return described


def describe_api(operations: Sequence[Operation], names: Sequence[str], has_key: bool) -> dict[str, Any]:
    _, found = models_json_schema(
        [(each.body, "validation") for each in operations if each.body], ref_template=_SCHEMAS
    )
    schemas = found["$defs"]
    for schema in schemas.values():
        if "model" in schema["properties"]:
            schema["properties"]["model"]["enum"] = list(names)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Ferrule", "version": version},
        "paths": {
            each.path.replace(":path", ""): {each.method.lower(): _describe(each, names, has_key)}
            for each in operations
        },
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }
