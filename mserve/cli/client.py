"""One API of a running server, over HTTP, HTTPS or a unix socket."""

import argparse
import contextlib
import json
import os
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal
from urllib.parse import quote, urlencode

import aiohttp
from yarl import URL

from mserve.cli import local_server
from mserve.cli.operator_parsers import Exit
from mserve.cli.outcome import Failure
from mserve.errors import InvalidKey, ModelNotFound, RouteNotFound, VersionNotFound
from mserve.instances import Instance

Api = Literal["inference", "management"]
Query = Mapping[str, str | int | None]

_CONNECT_S = 10
_MAX_ERROR_BYTES = 1 << 16
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_EXIT_CODES = {
    InvalidKey.type: Exit.KEY_REFUSED,
    ModelNotFound.type: Exit.NOT_FOUND,
    VersionNotFound.type: Exit.NOT_FOUND,
}


class Client:
    def __init__(self, arguments: argparse.Namespace, api: Api) -> None:
        self._arguments, self._api = arguments, api
        self._local = None if arguments.url is not None else _require_local(arguments.pid)
        address = (self._local.addresses[api] if self._local else arguments.url).strip()
        is_unix = address.lower().startswith("unix:")
        self._socket = address[len("unix:") :].removeprefix("//") if is_unix else None
        self._root = "http://localhost" if is_unix else _root(address)
        self.address: str = address if is_unix else self._root

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        path: Sequence[str],
        query: Query | None = None,
        body: bytes | bytearray | None = None,
        headers: Sequence[tuple[str, str]] = (),
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Gives a successful response. Anything else, even halfway through it, is a Failure."""
        url = self._url(path, query or {})
        headers = [*_authorization(await self._key()), *headers]
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_S, sock_read=self._arguments.timeout)
        try:
            async with (
                aiohttp.ClientSession(
                    connector=self._connector(), timeout=timeout, skip_auto_headers=["Content-Type"]
                ) as session,
                session.request(
                    method, url, data=body, headers=headers, allow_redirects=False
                ) as response,
            ):
                if response.status >= 300:
                    raise await self._refusal(response)
                yield response
        except aiohttp.ClientError as error:
            raise self._breakdown(error) from error

    async def change(self, method: str, path: Sequence[str], query: Query | None = None) -> str:
        """Asks the management API for a change, and gives its account of it."""
        async with self.request(method, path, query) as response:
            return str(self.parse(await response.read(), "status")["status"])

    def parse(self, body: bytes, expected_key: str) -> dict[str, Any]:
        if expected_key not in (document := _json_object(body)):
            raise self.not_mserve()
        return document

    def not_mserve(self) -> Failure:
        return Failure(Exit.FAILED, f"The reply is not mserve's. {self._check_the_url}")

    @property
    def _check_the_url(self) -> str:
        return f"Is {self.address} the {self._api} address of an mserve server?"

    def _url(self, path: Sequence[str], query: Query) -> URL:
        segments = "/".join(quote(segment, safe="") for segment in path)
        given = {name: value for name, value in query.items() if value is not None}
        return URL(f"{self._root}/{segments}?{urlencode(given, errors='replace')}", encoded=True)

    def _connector(self) -> aiohttp.BaseConnector:
        if self._socket is not None:
            return aiohttp.UnixConnector(self._socket)
        # A local server's own record says that it holds this port, whatever its certificate names.
        if self._local or self._arguments.insecure:
            return aiohttp.TCPConnector(ssl=False)
        cacert = self._arguments.cacert
        try:
            return aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cacert))
        except OSError as error:
            message = f"Cannot read a PEM certificate from --cacert {cacert}: {error.strerror}."
            raise Failure(Exit.USAGE, message) from error

    async def _key(self) -> str | None:
        """Read for each request, since it may have been renewed. --url never gets a local key."""
        server = self._local
        if self._arguments.key is not None:
            return str(self._arguments.key)
        if not (server and (key := local_server.read_key(server, self._api))):
            return local_server.chosen_key(server, self._api)
        return await self._renewed_key(server) if key.has_expired else key.key

    async def _renewed_key(self, server: Instance) -> str | None:
        """Renewing voids the old key, so it is done only to one that is no use to anybody."""
        with local_server.turn_to_renew(server):
            key = local_server.read_key(server, self._api)
            if key and key.has_expired:
                generated = local_server.read_key(server, "API")
                api_key = generated.key if generated else local_server.chosen_key(server, "API")
                if not api_key:
                    message = f"The {self._api} key has expired. Set MSERVE_API_KEY to renew it."
                    raise Failure(Exit.KEY_REFUSED, message)
                asking = vars(self._arguments) | {"pid": server.pid, "key": api_key}
                management = Client(argparse.Namespace(**asking), "management")
                async with management.request("GET", ["token"], {"type": self._api}):
                    key = local_server.read_key(server, self._api)
        return key.key if key else None

    async def _refusal(self, response: aiohttp.ClientResponse) -> Failure:
        body = b""
        while len(body) < _MAX_ERROR_BYTES and (more := await response.content.readany()):
            body += more
        error = _json_object(body)
        kind = str(error.get("type"))
        code = _EXIT_CODES.get(kind, Exit.FAILED)
        message = str(error.get("message") or body[:500].decode(errors="replace").strip())
        if code is Exit.KEY_REFUSED:
            message += f"\nGive the key with --key, or in MSERVE_{self._api.upper()}_KEY."
        elif kind == RouteNotFound.type:
            message = f"There is no {response.url.raw_path}. {self._check_the_url}"
        elif code is Exit.FAILED:
            request_id = response.headers.get("x-request-id")
            message += f"\n(HTTP {response.status}{f', request {request_id}' * bool(request_id)})"
        return Failure(code, message.strip())

    def _breakdown(self, error: aiohttp.ClientError) -> Failure:
        match error:
            case aiohttp.ClientPayloadError():
                message = "The reply was cut short. `mserve logs MODEL` has the cause."
                return Failure(Exit.FAILED, message)
            case aiohttp.SocketTimeoutError():
                message = f"The server was silent for {self._arguments.timeout} s, the --timeout."
                return Failure(Exit.FAILED, message)
            case aiohttp.ClientConnectorCertificateError():
                cause = (
                    f"its certificate is not trusted ({error.certificate_error}). "
                    "Give --cacert FILE, or --insecure."
                )
            case aiohttp.ClientSSLError():
                cause = "it does not speak TLS. Try http://."
            case aiohttp.ClientConnectorError(errno=int(number)) if number > 0:
                cause = f"{os.strerror(number)}. Is the server running?"
            case _:
                cause = f"{str(error).rstrip('.')}. {self._check_the_url}"
        return Failure(Exit.UNREACHABLE, f"Cannot reach {self.address}: {cause}")


def _require_local(pid: int | None) -> Instance:
    if server := local_server.find(pid):
        return server
    message = "No server of yours is running here. Start one with `mserve start`, or give --url."
    raise Failure(Exit.UNREACHABLE, message)


def _root(address: str) -> str:
    """It keeps a path, which is a proxy's prefix."""
    with contextlib.suppress(ValueError):
        url = URL(address)
        has_extras = url.user or url.password or url.query_string or url.fragment
        if url.scheme in ("http", "https") and url.host and not has_extras:
            return str(url.with_host(_LOOPBACK.get(url.host, url.host))).rstrip("/")
    raise Failure(
        Exit.USAGE,
        f"--url {address!r} is not an address such as http://127.0.0.1:8081, "
        "https://example.com/prefix or unix:/run/mserve.sock.",
    )


def _authorization(key: str | None) -> list[tuple[str, str]]:
    if not (key := (key or "").strip()):
        return []
    if not key.isprintable():
        raise Failure(Exit.USAGE, "The key holds a line break or a control character.")
    return [("Authorization", f"Bearer {key}")]


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}
