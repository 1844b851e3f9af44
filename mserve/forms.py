"""Splits form bodies into their fields."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import parse_qsl

MULTIPART = "multipart/form-data"
URLENCODED = "application/x-www-form-urlencoded"
MAX_FIELDS = 10_000


class Field(NamedTuple):
    name: str
    value: bytearray
    content_type: str = ""  # Only file parts have one.


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def form_fields(content_type: str, body: bytes | bytearray) -> list[Field]:
    """The fields of a multipart or urlencoded body. Raises ValueError if it is malformed."""
    if media_type(content_type) == MULTIPART:
        return list(_multipart_fields(content_type, body))
    # Latin-1 maps every byte to itself, so values come out exactly as they were sent.
    pairs = parse_qsl(body.decode("latin-1"), True, encoding="latin-1", max_num_fields=MAX_FIELDS)
    return [
        Field(name.encode("latin-1").decode(errors="replace"), bytearray(value, "latin-1"))
        for name, value in pairs
    ]


def _multipart_fields(content_type: str, body: bytes | bytearray) -> Iterator[Field]:
    from multipart import MultipartSegment, PushMultipartParser, parse_options_header

    boundary = parse_options_header(content_type)[1].get("boundary")
    if not boundary:
        raise ValueError("its Content-Type names no boundary")
    field = Field("", bytearray())
    with PushMultipartParser(boundary, max_segment_count=MAX_FIELDS) as parser:
        for event in parser.parse(body):
            if isinstance(event, MultipartSegment):
                is_file = event.filename is not None
                field = Field(event.name or "", bytearray(), is_file * (event.content_type or ""))
            elif event is None:
                yield field
            else:
                field.value.extend(event)
