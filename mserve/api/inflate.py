"""Undoes a request's Content-Encoding."""

import zlib

from mserve.errors import BadRequest, TooLarge

_GZIP_OR_DEFLATE = zlib.MAX_WBITS | 32


def inflate(body: bytes | bytearray, encoding: str, max_bytes: int) -> bytes:
    encoding = encoding.strip().lower()
    if encoding == "identity":
        return bytes(body)
    if encoding not in ("gzip", "deflate"):
        raise BadRequest(f"Content-Encoding is {encoding!a:.60}. Use gzip or deflate.", 415)
    inflater = zlib.decompressobj(_GZIP_OR_DEFLATE)
    try:
        plain = inflater.decompress(body, max_bytes + 1)
    except zlib.error as error:
        raise BadRequest(f"The body is not valid {encoding}: {error}") from error
    if len(plain) > max_bytes:
        raise TooLarge(
            f"The body inflates to over the limit of {max_bytes:,} bytes. "
            "Raise max_request_size in config.properties."
        )
    if not inflater.eof or inflater.unused_data:
        raise BadRequest(f"The body is not one whole {encoding} stream.")
    return plain
