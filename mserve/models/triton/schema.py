"""The ModelConfig message, with Triton's field names and numbers, for protobuf to parse into."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import Message

from mserve_handlers.triton.config import Config

_Field = descriptor_pb2.FieldDescriptorProto

# The values count from 0. They share one scope, so no two enums may have a value of the same name.
_ENUMS = {
    "DataType": "TYPE_INVALID TYPE_BOOL TYPE_UINT8 TYPE_UINT16 TYPE_UINT32 TYPE_UINT64 TYPE_INT8 "
    "TYPE_INT16 TYPE_INT32 TYPE_INT64 TYPE_FP16 TYPE_FP32 TYPE_FP64 TYPE_STRING TYPE_BF16",
    "Format": "FORMAT_NONE FORMAT_NHWC FORMAT_NCHW",
    "Kind": "KIND_AUTO KIND_GPU KIND_CPU KIND_MODEL",
    "DeviceKind": "KIND_NVDLA",
    "Priority": "PRIORITY_DEFAULT PRIORITY_MAX PRIORITY_MIN",
    "TimeoutAction": "REJECT DELAY",
}

# Each field is `number:name:type`. `[T]` is a list, and `{T}` a map from strings.
_MESSAGES = {
    "ModelConfig": "1:name:string 2:platform:string 17:backend:string 25:runtime:string "
    "3:version_policy:VersionPolicy 4:max_batch_size:int32 5:input:[Input] 6:output:[Output] "
    "20:batch_input:[Unread] 21:batch_output:[Unread] 12:optimization:Optimization "
    "11:dynamic_batching:DynamicBatching 13:sequence_batching:Unread "
    "15:ensemble_scheduling:Ensembling 7:instance_group:[InstanceGroup] "
    "8:default_model_filename:string 9:cc_model_filenames:{string} 10:metric_tags:{string} "
    "14:parameters:{Parameter} 16:model_warmup:[Warmup] 18:model_operations:Unread "
    "19:model_transaction_policy:TransactionPolicy 23:model_repository_agents:Unread "
    "24:response_cache:Switch 26:model_metrics:Metrics",
    "Unread": "",  # For what is refused whatever it holds.
    "Switch": "1:enable:bool",
    "Input": "1:name:string 2:data_type:DataType 3:format:Format 4:dims:[int64] 5:reshape:Reshape "
    "6:is_shape_tensor:bool 7:allow_ragged_batch:bool 8:optional:bool "
    "9:is_non_linear_format_io:bool",
    "Output": "1:name:string 2:data_type:DataType 3:dims:[int64] 5:reshape:Reshape "
    "4:label_filename:string 6:is_shape_tensor:bool 7:is_non_linear_format_io:bool",
    "Reshape": "1:shape:[int64]",
    "VersionPolicy": "1:latest:Latest 2:all:All 3:specific:Specific",
    "Latest": "1:num_versions:uint32",
    "All": "",
    "Specific": "1:versions:[int64]",
    "InstanceGroup": "1:name:string 4:kind:Kind 2:count:int32 6:rate_limiter:RateLimiter "
    "3:gpus:[int32] 8:secondary_devices:[Device] 5:profile:[string] 7:passive:bool "
    "9:host_policy:string",
    "Device": "1:kind:DeviceKind 2:device_id:int64",
    "RateLimiter": "1:resources:[Resource] 2:priority:uint32",
    "Resource": "1:name:string 2:global:bool 3:count:uint32",
    "DynamicBatching": "1:preferred_batch_size:[int32] 2:max_queue_delay_microseconds:uint64 "
    "3:preserve_ordering:bool 4:priority_levels:uint64 5:default_priority_level:uint64 "
    "6:default_queue_policy:QueuePolicy 7:priority_queue_policy:[PriorityQueue]",
    "PriorityQueue": "1:key:uint64 2:value:QueuePolicy",
    "QueuePolicy": "1:timeout_action:TimeoutAction 2:default_timeout_microseconds:uint64 "
    "3:allow_timeout_override:bool 4:max_queue_size:uint32",
    "Ensembling": "1:step:[Step] 2:max_inflight_requests:uint32",
    "Step": "1:model_name:string 2:model_version:int64 3:input_map:{string} "
    "4:output_map:{string} 5:model_namespace:string",
    "Parameter": "1:string_value:string",
    "TransactionPolicy": "1:decoupled:bool",
    "Warmup": "1:name:string 2:batch_size:uint32 3:inputs:{WarmupInput} 4:count:uint32",
    "WarmupInput": "1:data_type:DataType 2:dims:[int64] 3:zero_data:bool 4:random_data:bool "
    "5:input_data_file:string",
    "Optimization": "1:graph:GraphLevel 2:priority:Priority 3:cuda:Cuda "
    "4:execution_accelerators:Accelerators 5:input_pinned_memory:Switch "
    "6:output_pinned_memory:Switch 7:gather_kernel_buffer_threshold:uint32 8:eager_batching:bool",
    "GraphLevel": "1:level:int32",
    "Cuda": "1:graphs:bool 2:busy_wait_events:bool 3:graph_spec:[CudaGraph] "
    "4:output_copy_stream:bool",
    "CudaGraph": "1:batch_size:int32 2:input:{Dims} 3:graph_lower_bound:CudaGraph",
    "Dims": "1:dim:[int64]",
    "Accelerators": "1:gpu_execution_accelerator:[Accelerator] "
    "2:cpu_execution_accelerator:[Accelerator]",
    "Accelerator": "1:name:string 2:parameters:{string}",
    "Metrics": "1:metric_control:[MetricControl]",
    "MetricControl": "1:metric_identifier:MetricName 2:histogram_options:Buckets",
    "MetricName": "1:family:string",
    "Buckets": "1:buckets:[double]",
}


def _add_field(message: descriptor_pb2.DescriptorProto, number: int, name: str, kind: str) -> None:
    label = _Field.LABEL_REPEATED if kind[0] in "[{" else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=number, label=label)
    element = kind.strip("[]{}")
    if kind[0] == "{":
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, 1, "key", "string")
        _add_field(entry, 2, "value", element)
        element = f"{message.name}.{entry.name}"
    if element.islower():
        field.type = getattr(_Field, f"TYPE_{element.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if element in _ENUMS else _Field.TYPE_MESSAGE
        field.type_name = f".{element}"


def _message_class() -> type[Message]:
    file = descriptor_pb2.FileDescriptorProto(name="model_config.proto", syntax="proto3")
    for name, values in _ENUMS.items():
        enum = file.enum_type.add(name=name)
        for number, value in enumerate(values.split()):
            enum.value.add(name=value, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields.split():
            position, field_name, kind = field.split(":")
            _add_field(message, int(position), field_name, kind)
    pool = descriptor_pool.DescriptorPool()  # Our own, so that it never clashes with a client's.
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("ModelConfig"))


ModelConfig = _message_class()


def to_message(config: Config) -> Message:
    """Raises json_format.ParseError."""
    return json_format.ParseDict(config, ModelConfig())


def to_json(message: Message) -> Config:
    """With every default filled in and, unlike in protobuf's own JSON, every number a number."""
    values: Config = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            element = field.message_type.fields_by_name["value"]
            values[field.name] = {key: _plain(element, value[key]) for key in sorted(value)}
        elif field.is_repeated:
            values[field.name] = [_plain(field, each) for each in value]
        elif not field.message_type or message.HasField(field.name):
            values[field.name] = _plain(field, value)
    return values


def _plain(field: Any, value: Any) -> Any:
    if field.enum_type:
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else value
    return to_json(value) if field.message_type else value
