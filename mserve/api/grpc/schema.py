"""The services' messages, in a pool of their own so that no client library's can clash with them.

After changing a file in protos/, run `python -m mserve.api.grpc.compile`.
"""

from importlib.resources import files
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, empty_pb2, message_factory
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from mserve.models.triton.schema import ModelConfig

Message = Any
"""The classes are made at run time, so a type checker cannot know their fields."""


def _load() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for module in (any_pb2, empty_pb2, health_pb2, reflection_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(ModelConfig.DESCRIPTOR.file.serialized_pb)
    compiled = files(__package__).joinpath("protos/compiled.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        pool.Add(file)
    return pool


POOL = _load()


def message_class(full_name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))
