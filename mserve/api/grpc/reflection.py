"""Server reflection, by which tools such as grpcurl learn the services. It needs no key."""

from collections.abc import AsyncIterator, Sequence

from grpc_reflection.v1alpha import reflection, reflection_pb2

from mserve.api.grpc.call import Call
from mserve.api.grpc.method import Method
from mserve.api.grpc.schema import POOL, Message


def methods_for(served: Sequence[Method]) -> list[Method]:
    names = {reflection.SERVICE_NAME, *(method.service for method in served)}
    servicer = reflection.aio.ReflectionServicer(names, POOL)

    async def answer(call: Call, message: Message) -> None:
        async def requests() -> AsyncIterator[Message]:
            # The library takes only its own class, and ours is from the private pool.
            yield reflection_pb2.ServerReflectionRequest.FromString(message.SerializeToString())

        async for response in servicer.ServerReflectionInfo(requests(), call.context):
            await call.send(response)

    return [Method(reflection.SERVICE_NAME, "ServerReflectionInfo", answer, None)]
