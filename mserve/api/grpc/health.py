"""gRPC's standard health service, which Kubernetes and load balancers probe. It needs no key."""

import asyncio
from collections.abc import Sequence

from grpc_health.v1.health_pb2 import HealthCheckResponse

from mserve.api.grpc.call import Call
from mserve.api.grpc.method import Method
from mserve.api.grpc.schema import Message
from mserve.errors import RouteNotFound

_SERVICE = "grpc.health.v1.Health"
_LIVENESS = "liveness"
_WATCH_INTERVAL_S = 0.2


def methods_for(served: Sequence[Method]) -> list[Method]:
    services = {"", *(method.service for method in served)}

    def status_of(call: Call, name: str) -> Message:
        if name == _LIVENESS or (name in services and call.service.health().is_ready):
            return HealthCheckResponse(status="SERVING")
        return HealthCheckResponse(status="NOT_SERVING" if name in services else "SERVICE_UNKNOWN")

    async def check(call: Call, message: Message) -> Message:
        response = status_of(call, message.service)
        if response.status == HealthCheckResponse.SERVICE_UNKNOWN:
            raise RouteNotFound(
                f"There is no service {message.service!r:.200} here. "
                f"Leave the name empty for readiness, or ask for {_LIVENESS!r}."
            )
        return response

    async def watch(call: Call, message: Message) -> None:
        sent = None
        while True:
            is_last = call.service.manager.stopping
            if (response := status_of(call, message.service)) != sent:
                await call.send(sent := response)
            if is_last:
                return
            await asyncio.sleep(_WATCH_INTERVAL_S)

    return [Method(_SERVICE, "Check", check, None), Method(_SERVICE, "Watch", watch, None)]
