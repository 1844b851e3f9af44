"""Calls any of the server's gRPC methods by its short name."""

import queue
from pathlib import Path

import grpc
import pytest

from mserve.api.grpc.schema import POOL, message_class
from tests.support.server import PATIENCE_S

PUPPET = Path(__file__).parent / "handlers/puppet.py"
PREDICTIONS = "org.pytorch.serve.grpc.inference.InferenceAPIsService"
MANAGEMENT = "org.pytorch.serve.grpc.management.ManagementAPIsService"
HEALTH = "grpc.health.v1.Health"
OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


class Client:
    def __init__(self, server, service=PREDICTIONS, *, api=None, key=None, trusted=None):
        api = api or ("grpc_management" if service == MANAGEMENT else "grpc_inference")
        if trusted:
            options = [*OPTIONS, ("grpc.ssl_target_name_override", "localhost")]
            credentials = grpc.ssl_channel_credentials(trusted)
            self.channel = grpc.secure_channel(server.addresses[api], credentials, options)
        else:
            self.channel = grpc.insecure_channel(server.addresses[api], OPTIONS)
        self.service = POOL.FindServiceByName(service)
        self.metadata = [("authorization", f"Bearer {key}")] if key else []

    def method(self, name):
        """The callable for a method, and the class of its requests."""
        declared = self.service.methods_by_name[name]
        sides = (declared.client_streaming, declared.server_streaming)
        make = getattr(self.channel, "_".join("stream" if side else "unary" for side in sides))
        request = message_class(declared.input_type.full_name)
        response = message_class(declared.output_type.full_name)
        path = f"/{self.service.full_name}/{name}"
        return make(path, request.SerializeToString, response.FromString), request

    def call(self, method, /, *, metadata=(), timeout=PATIENCE_S, **fields):
        invoke, request = self.method(method)
        return invoke(request(**fields), metadata=[*self.metadata, *metadata], timeout=timeout)

    def begin(self, method, /, *, timeout=PATIENCE_S, **fields):
        invoke, request = self.method(method)
        return invoke.future(request(**fields), metadata=self.metadata, timeout=timeout)

    def failure(self, method, /, **fields):
        """The name of the code with which the call fails, and the details."""
        with pytest.raises(grpc.RpcError) as caught:
            self.call(method, **fields)
        return caught.value.code().name, caught.value.details()

    def stream(self, method):
        return Stream(*self.method(method), self.metadata)


class Stream:
    def __init__(self, invoke, request, metadata):
        self._request, self._outbox = request, queue.SimpleQueue()
        self.responses = invoke(iter(self._outbox.get, None), metadata=metadata, timeout=PATIENCE_S)

    def send(self, **fields):
        self._outbox.put(self._request(**fields))

    def receive(self):
        return next(self.responses)

    def finish(self):
        """Stop sending, and return the responses that are still to come."""
        self._outbox.put(None)
        return list(self.responses)


def asking(model="puppet", sequence_id=None, **inputs):
    """The fields of a PredictionsRequest."""
    row = {k: v if isinstance(v, bytes) else str(v).encode() for k, v in inputs.items()}
    return {"model_name": model, "sequence_id": sequence_id, "input": row}


def waiting(server, model="puppet"):
    return server.describe(model)["jobQueueStatus"]["pendingRequests"]
