"""The Open Inference Protocol's HTTP bodies: JSON, and then perhaps binary tensors."""

from mserve.errors import BadRequest
from mserve.models.triton.json_form import HEADER_LENGTH, read_json, write_json
from mserve_handlers.triton.messages import InferRequest, InferResponse


def read_request(body: bytes | bytearray, header_length: str | None) -> InferRequest:
    size = len(body) if header_length is None else _length(header_length, len(body))
    return read_json(body, size)


def write_response(
    response: InferResponse, request_id: str, name: str, version: str
) -> tuple[bytes, dict[str, str]]:
    """The body and its headers."""
    head, binary = write_json(response, request_id, name, version)
    if not binary:
        return head, {"Content-Type": "application/json"}
    headers = {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(len(head))}
    return b"".join((head, *binary)), headers


def _length(text: str, most: int) -> int:
    if not (text.isdecimal() and len(text) < 20 and 0 < (length := int(text)) <= most):
        raise BadRequest(
            f"{HEADER_LENGTH} is {text!r:.100}. It must be the size of the JSON that opens the "
            f"body, which has {most} bytes in all."
        )
    return length
