"""The `body` envelope, and the two that follow TensorFlow Serving's `instances` format."""

import base64
from typing import Any

from mserve_handlers.context import Context, is_explain
from mserve_handlers.envelopes.batch import Envelope
from mserve_handlers.errors import HandlerError, PredictionException
from mserve_handlers.rows import json_payload, payload


class Body(Envelope):
    def __init__(self, row: Any) -> None:
        self.items = [payload(row)]

    def reply(self, results: list[Any], context: Context, index: int) -> Any:
        if len(results) != 1:
            raise HandlerError(
                f"The handler returned {len(results)} results for 1 request. "
                "Return a list with one result for each request."
            )
        return results[0]


class KServe(Envelope):
    def __init__(self, row: Any) -> None:
        self.items = list_under("instances", json_payload(row))

    def reply(self, results: list[Any], context: Context, index: int) -> Any:
        key = "explanations" if is_explain(context) else "predictions"
        return {key: [_as_json(result) for result in results]}


class Json(Envelope):
    def __init__(self, row: Any) -> None:
        self.items = [_decode_instance(item) for item in list_under("instances", json_payload(row))]

    def reply(self, results: list[Any], context: Context, index: int) -> Any:
        return {"predictions": [_as_json(result) for result in results]}


def list_under(key: str, body: Any) -> list[Any]:
    items = body.get(key) if isinstance(body, dict) else None
    if not isinstance(items, list) or not items:
        raise PredictionException(
            f'The request must be a JSON object like {{"{key}": [...]}}, with at least one item.',
            400,
        )
    return items


def _decode_instance(instance: Any) -> Any:
    instance = _decode_value(instance)
    if isinstance(instance, dict):
        return {column: _decode_value(value) for column, value in instance.items()}
    return instance


def _decode_value(value: Any) -> Any:
    if not isinstance(value, dict) or value.keys() != {"b64"}:
        return value
    try:
        return base64.b64decode(value["b64"])
    except (TypeError, ValueError) as error:
        raise PredictionException(f'A "b64" value is not base64: {error}.', 400) from error


def _as_json(result: Any) -> Any:
    if isinstance(result, bytes | bytearray):
        return {"b64": base64.b64encode(result).decode()}
    return result.tolist() if hasattr(result, "tolist") else result
