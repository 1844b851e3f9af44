"""Does what each request's inputs ask for, and otherwise returns its `data`."""

import time
from pathlib import Path

from ts.handler_utils.utils import send_intermediate_predict_response
from ts.utils.util import PredictionException

totals = {}


def handle(rows, context):
    if rows is None:
        return None
    if context.get_request_header(0, "describe"):
        return [{"author": "puppet"}]
    return [answer(row, index, context) for index, row in enumerate(rows)]


def answer(row, index, context):
    text = {name: value.decode(errors="replace") for name, value in row.items() if name != "body"}
    if "touch" in text:
        Path(text["touch"]).touch()
    for part in text.get("parts", "").split():
        ids = {index: context.get_request_id(index)}
        send_intermediate_predict_response([part] * (index + 1), ids, "", 200, context)
    while "wait_for" in text and not Path(text["wait_for"]).exists():
        time.sleep(0.005)
    if "refuse" in text:
        raise PredictionException(text.get("data", "refused"), int(text["refuse"]))
    if "crash" in text:
        raise KeyError("colour")
    if "status" in text:
        context.set_response_status(int(text["status"]), "", index)
    if "add" in text:
        sequence = context.get_sequence_id(index)
        totals[sequence] = totals.get(sequence, "") + text["add"]
        return totals[sequence]
    if "header" in text:
        return str(context.get_request_header(index, text["header"]))
    if "types" in text:
        return {name: type(value).__name__ for name, value in row.items()}
    return row.get("data", b"")
