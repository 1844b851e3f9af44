"""The parameters of a management call, from its query string or its JSON body."""

import json
import logging
from collections.abc import Mapping
from typing import Any, Self

from mserve import forms
from mserve.api.exchange import Exchange
from mserve.api.routing import Parameter
from mserve.config.schema import nearest
from mserve.errors import BadRequest

log = logging.getLogger(__name__)

_MAX_WARNINGS = 10
_MAX_PAGE = 100
PAGING = {
    "limit": Parameter("integer", f"At most {_MAX_PAGE}, which is the default."),
    "next_page_token": Parameter("string", "From the previous page."),
}


class Parameters:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._asked_for: set[str] = set()

    @classmethod
    async def of(cls, exchange: Exchange) -> Self:
        values: dict[str, Any] = {}
        content_type = exchange.request.headers.get("Content-Type", "")
        body = (await exchange.body()).strip()
        try:
            # `curl -d '{...}'` labels its JSON as a form.
            if body.startswith(b"{"):
                values = json.loads(body)
            elif body and forms.media_type(content_type) in (forms.URLENCODED, forms.MULTIPART):
                values = {f.name: f.value.decode() for f in forms.form_fields(content_type, body)}
            elif body:
                raise ValueError("it is neither a JSON object nor a form")
        except (ValueError, RecursionError) as error:
            raise BadRequest(f"The body cannot be read: {error}") from error
        return cls(values | dict(exchange.request.query))

    def text(self, name: str) -> str | None:
        self._asked_for.add(name)
        value = self._values.get(name)
        text = "" if value is None else str(value).strip()
        if not text.isprintable():
            raise BadRequest(
                f"Parameter {name} has a line break or control character: {text!a:.200}"
            )
        return text or None

    def required(self, name: str) -> str:
        if (text := self.text(name)) is None:
            raise BadRequest(f"Parameter {name} is required.")
        return text

    def count(self, name: str, most: int = 2**31) -> int | None:
        if (text := self.text(name)) is None:
            return None
        if not (text.isdecimal() and len(text) < 12 and int(text) <= most):
            raise BadRequest(f"Parameter {name} must be from 0 to {most:,}, not {text!r:.100}.")
        return int(text)

    def flag(self, name: str, *, default: bool) -> bool:
        text = (self.text(name) or str(default)).lower()
        if text not in ("true", "false"):
            raise BadRequest(f"Parameter {name} must be true or false, not {text!r:.100}.")
        return text == "true"

    def warn_of_unused(self, call: str) -> None:
        """Only a warning, as TorchServe's clients may send anything."""
        for name in [name for name in self._values if name not in self._asked_for][:_MAX_WARNINGS]:
            meant = nearest(name, self._asked_for)
            hint = f" Did you mean {meant}?" if meant else ""
            log.warning("%s: the parameter %.100a has no effect.%s", call, name, hint)

    def page(self, key: str, items: list[Any]) -> dict[str, Any]:
        start = self.count("next_page_token") or 0
        end = start + min(self.count("limit") or _MAX_PAGE, _MAX_PAGE)
        token = {"nextPageToken": str(end)} if end <= len(items) else {}
        return {**token, key: items[start:end]}
