"""Between the Open Inference Protocol's gRPC messages and the server's own tensors."""

import json
from typing import Any, NoReturn

from mserve.api.grpc import elements
from mserve.api.grpc.schema import Message
from mserve.errors import BadRequest, ServeError
from mserve_handlers.triton.messages import InferRequest, InferResponse, Output, Tensor

NO_SHARED_MEMORY = "mserve does not use shared memory. Send the tensors in the request."

_TYPED_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}


def read_request(message: Message) -> InferRequest:
    inputs, raw = message.inputs, message.raw_input_contents
    if raw and len(raw) != len(inputs):
        _refuse_mixture(message)
    tensors = list(map(_read_raw, inputs, raw) if raw else map(_read_typed, inputs))
    outputs = list(map(_read_output, message.outputs))
    parameters = read_parameters(message.parameters) if message.parameters else None
    return InferRequest(tensors, outputs, message.id, parameters)


def read_parameters(parameters: Message) -> dict[str, Any]:
    return {
        name: getattr(parameter, choice)
        for name, parameter in parameters.items()
        if (choice := parameter.WhichOneof("parameter_choice"))
    }


def _read_raw(given: Message, data: bytes) -> Tensor:
    if given.HasField("contents") and given.contents.ListFields():
        raise BadRequest(
            f"The input {given.name!r:.200} has both contents and raw_input_contents. Send one."
        )
    return Tensor(given.name, given.datatype, tuple(given.shape), memoryview(data))


def _read_typed(given: Message) -> Tensor:
    _refuse_shared_memory(given)
    about = f"The input {given.name!r:.200}"
    if (field := _TYPED_FIELDS.get(given.datatype)) is None:
        raise BadRequest(
            f"{about} has the datatype {given.datatype!r:.40}, and no raw_input_contents. "
            f"Typed contents are only for {', '.join(_TYPED_FIELDS)}."
        )
    try:
        values = getattr(given.contents, field)
        return elements.pack(given.name, given.datatype, tuple(given.shape), values)
    except ValueError as error:
        raise BadRequest(f"{about} cannot be read from its {field}: {error}.") from error


def _refuse_mixture(message: Message) -> NoReturn:
    for given in message.inputs:
        _refuse_shared_memory(given)
    raise BadRequest(
        f"There are {len(message.inputs)} inputs but {len(message.raw_input_contents)} "
        "raw_input_contents. Send one for each input, or typed contents for all."
    )


def _read_output(wanted: Message) -> Output:
    if not wanted.parameters:
        return Output(wanted.name)
    _refuse_shared_memory(wanted)
    classes = read_parameters(wanted.parameters).get("classification", 0)
    if not isinstance(classes, int) or classes < 0:
        raise BadRequest(f"classification must be a count of classes, not {classes!r:.100}.")
    return Output(wanted.name, classes=classes)


def _refuse_shared_memory(tensor: Message) -> None:
    if "shared_memory_region" in tensor.parameters:
        raise ServeError(NO_SHARED_MEMORY, 501)


def write_response(response: InferResponse, message: Message, *, typed: bool = False) -> None:
    """The protocol forbids mixing the two forms, so one FP16 output makes them all raw."""
    typed = typed and all(tensor.datatype in _TYPED_FIELDS for tensor in response.outputs)
    for tensor in response.outputs:
        output = message.outputs.add(name=tensor.name, datatype=tensor.datatype, shape=tensor.shape)
        if typed:
            getattr(output.contents, _TYPED_FIELDS[tensor.datatype]).extend(elements.unpack(tensor))
        else:
            message.raw_output_contents.append(bytes(tensor.data))
    for name, value in response.parameters.items() if response.parameters else ():
        _write_parameter(value, message.parameters[name])


def _write_parameter(value: Any, parameter: Message) -> None:
    match value:
        case bool():
            parameter.bool_param = value
        case int():
            setattr(parameter, "int64_param" if value < 2**63 else "uint64_param", value)
        case float():
            parameter.double_param = value
        case _:
            parameter.string_param = value if isinstance(value, str) else json.dumps(value)
