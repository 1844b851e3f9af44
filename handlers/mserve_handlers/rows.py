"""Reading the rows of a batch. A row is one request's fields, or an item out of an envelope."""

import json
from typing import Any

from mserve_handlers.errors import PredictionException


def payload(row: Any) -> Any:
    """The row's `data` field, or else its `body`. An envelope's bare item is its own payload."""
    if not isinstance(row, dict):
        return row
    data = row.get("data")
    return row.get("body") if data is None else data


def required_payload(row: Any, what: str) -> Any:
    value = payload(row)
    if value is None:
        raise PredictionException(
            f"The request has no {what}. Send it in a form field named 'data', or as the body "
            "with a Content-Type that is not a form's (curl -T does that).",
            400,
        )
    return value


def json_payload(row: Any) -> Any:
    """The payload as JSON values, whether or not the client labelled it as JSON."""
    value = required_payload(row, "JSON")
    if not isinstance(value, bytes | bytearray | str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise PredictionException(f"The request is not valid JSON: {error}.", 400) from error
