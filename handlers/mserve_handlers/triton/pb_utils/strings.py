"""Triton's bindings take bytes wherever they take a string, and models pass both."""


def text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
