"""Answers with what it was sent, unless the body is JSON that asks for something else."""

import time
from pathlib import Path

from ts.handler_utils.utils import send_intermediate_predict_response


def handle(data, context):
    if data is None:
        if fault := context.model_yaml_config.get("faultAtLoad"):
            raise ImportError(fault)
        return None
    return [answer(row["body"], context) for row in data]


def answer(body, context):
    match body:
        case {"reply": reply}:
            return reply
        case {"fail": message}:
            raise ValueError(message)
        case {"say": text}:
            print(text, flush=True)
            return "said"
        case {"header": name}:
            return {"value": context.get_request_header(0, name)}
        case {"stream": first, "gate": gate, "then": then}:
            send_intermediate_predict_response([first], context.request_ids, "", 200, context)
            while not Path(gate).exists():
                time.sleep(0.01)
            return answer(then, context)
    if context.get_request_header(0, "explain") == "True":
        # As TorchServe's vision handlers answer: channels of rows. The top left matters most.
        return [[[-1.0 if x < 4 and y < 4 else 0.01 for x in range(8)] for y in range(8)]] * 3
    return body
