"""Sending parts of a reply before the handler returns."""

from collections.abc import Mapping, Sequence
from typing import Any

from mserve_handlers.context import Context
from mserve_handlers.errors import HandlerError


def send_intermediate_predict_response(
    ret: Sequence[Any], req_id_map: Mapping[int, str], message: str, code: int, context: Context
) -> None:
    """Send `ret[idx]` to the request `req_id_map[idx]`, for each index in the map."""
    if context.send_parts is None or req_id_map is None:
        raise HandlerError("There is no request to stream to. Send parts only inside handle().")
    if isinstance(ret, str | bytes | bytearray) or len(ret) <= max(req_id_map, default=-1):
        raise HandlerError(
            f"Streaming to {len(req_id_map)} request(s) takes a list with one part for each, "
            f"not {ret!r:.80}."
        )
    context.send_parts(ret, req_id_map, code, message)
