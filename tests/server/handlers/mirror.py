"""Answers with what it was sent, in the manner that the X-Do header asks for."""

from ts.handler_utils.utils import send_intermediate_predict_response


def handle(data, context):
    if data is None:
        return None
    manner = context.get_request_header(0, "X-Do") or ""
    if manner == "raise":
        raise ValueError("as asked")
    if manner.isdigit():
        context.set_response_status(int(manner), "Chosen")
        context.set_response_header(0, "Cache-Control", "max-age=1")
    if manner.startswith("stream"):
        for part in ("one", "", "two"):
            send_intermediate_predict_response([part], context.request_ids, "", 200, context)
    if manner == "stream and raise":
        raise ValueError("as asked")
    return [repr((data[0], sorted(context.get_all_request_header(0).items())))]
