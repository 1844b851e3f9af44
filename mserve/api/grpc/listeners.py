"""Puts the gRPC services on their ports."""

import asyncio
import errno
import logging
import socket
from collections.abc import Sequence

import grpc

from mserve.api.grpc import health, management, open_inference, predictions, reflection
from mserve.api.grpc.gate import Gate
from mserve.api.grpc.method import Method
from mserve.api.keys import Keys
from mserve.config.settings import Settings
from mserve.errors import ConfigError
from mserve.models.service import Service

log = logging.getLogger(__name__)

_APIS = {
    "grpc_inference": [*predictions.METHODS, *open_inference.METHODS],
    "grpc_management": management.METHODS,
}
_LARGEST_OPTION = 2**31 - 1
_MAX_METADATA_BYTES = 64 << 10
_MAX_PENDING_CALLS = 16_384
_LAST_WRITES_S = 5.0


class Listeners:
    def __init__(self, service: Service, keys: Keys | None) -> None:
        self._settings = service.settings
        self._gate = Gate(service, keys)
        self._servers: list[grpc.aio.Server] = []

    async def open(self) -> dict[str, str]:
        """Returns where each API listens. APIs with equal addresses share a listener."""
        wanted = {api: _address(self._settings, api) for api in _APIS}
        bound: dict[str, str] = {}
        for api, (host, port) in wanted.items():
            if api in bound or not self._can_listen(api, host, port):
                continue
            sharing = [name for name in _APIS if wanted[name] == (host, port)] if port else [api]
            methods = [method for name in sharing for method in _APIS[name]]
            bound |= dict.fromkeys(sharing, await self._listen(api, host, port, methods))
        return bound

    async def close(self) -> None:
        self._gate.end_streams()
        await asyncio.gather(*(server.stop(_LAST_WRITES_S) for server in self._servers))
        self._gate.flush_log()

    def _can_listen(self, api: str, host: str, port: int) -> bool:
        """Tries the address first, because gRPC does not say why a bind has failed."""
        try:
            family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(address)
        except UnicodeError as error:
            raise ConfigError(f"{api}_address must be a host name, not {host!r}.") from error
        except OSError as error:
            problem = f"Cannot listen on {_target(host, port)}: {error.strerror}."
            if error.errno != errno.EADDRINUSE:
                raise ConfigError(
                    f"{problem} Check {api}_address and {api}_port in config.properties."
                ) from error
            fix = f"Stop what is using it, or change {api}_port in config.properties."
            if f"{api}_port" in self._settings.given:
                raise ConfigError(f"{problem} {fix}") from error
            log.warning("gRPC %s is off. %s %s", api.removeprefix("grpc_"), problem, fix)
            return False
        return True

    async def _listen(self, api: str, host: str, port: int, methods: Sequence[Method]) -> str:
        methods = [*methods, *health.methods_for(methods)]
        server = grpc.aio.server(
            handlers=self._gate.handlers_for([*methods, *reflection.methods_for(methods)]),
            options=_options(self._settings, api),
        )
        target = _target(host, port)
        try:
            if self._settings.enable_grpc_ssl:
                port = server.add_secure_port(target, _credentials(self._settings))
            else:
                port = server.add_insecure_port(target)
        except RuntimeError as error:
            raise ConfigError(
                f"Cannot listen on {target}. Check {api}_port in config.properties and, with "
                "enable_grpc_ssl, that the key is RSA or ECDSA."
            ) from error
        await server.start()
        self._servers.append(server)
        return _target(host, port)


def _address(settings: Settings, api: str) -> tuple[str, int]:
    return getattr(settings, f"{api}_address").strip("[]").lower(), getattr(settings, f"{api}_port")


def _target(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _credentials(settings: Settings) -> grpc.ServerCredentials:
    from mserve.api.tls import key_and_chain

    pem = key_and_chain(settings)
    return grpc.ssl_server_credentials([(pem, pem)])


def _options(settings: Settings, api: str) -> list[tuple[str, int]]:
    stall_ms = max(1, int(settings.client_timeout_s * 1000))
    options = {
        # Otherwise a second server on this port would silently take half of the calls.
        "grpc.so_reuseport": 0,
        # Up to here a request is refused by `Call`, which can name the setting to raise.
        "grpc.max_receive_message_length": 2 * settings.max_request_bytes,
        "grpc.max_metadata_size": _MAX_METADATA_BYTES,
        "grpc.server_handshake_timeout_ms": stall_ms,
        "grpc.http2.max_ping_strikes": 0,  # Clients may send keepalives as often as they like.
        # A burst should meet the model's queue and its explanation, not a bare CANCELLED.
        "grpc.server.max_pending_requests": _MAX_PENDING_CALLS,
        "grpc.server.max_pending_requests_hard_limit": _MAX_PENDING_CALLS,
        "grpc.max_connection_age_ms": getattr(settings, f"{api}_max_connection_age_ms") or None,
        "grpc.max_connection_age_grace_ms": getattr(settings, f"{api}_max_connection_age_grace_ms"),
    }
    return [(key, min(n, _LARGEST_OPTION)) for key, n in options.items() if n is not None]
