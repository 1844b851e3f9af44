"""Reads config.pbtxt, and says what in it is wrong, unsupported or without effect."""

import difflib
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

from google.protobuf import json_format, text_format
from google.protobuf.message import Message

from mserve.errors import InvalidModel
from mserve.models.triton import schema
from mserve_handlers.triton.config import Config, datatype_of
from mserve_handlers.triton.messages import ITEM_BYTES

UNDECODED = "\N{REPLACEMENT CHARACTER}"

_MAX_BYTES = 4 << 20
_REFUSED = {
    "sequence_batching": "Keep the state in the model, by correlation_id, with one instance.",
    "batch_input": "Pad the inputs to one shape instead.",
    "batch_output": "Pad the inputs to one shape instead.",
    "model_operations": "Load the operators from a Python model instead.",
    "model_repository_agents": "Prepare the files before the server starts.",
}
_REFUSED_IN_A_TENSOR = ("allow_ragged_batch", "is_shape_tensor", "is_non_linear_format_io")
_WITHOUT_EFFECT = (
    "optimization",
    "model_warmup",
    "response_cache",
    "model_metrics",
    "metric_tags",
    "cc_model_filenames",
    "dynamic_batching.preferred_batch_size",
    "dynamic_batching.preserve_ordering",
    "dynamic_batching.priority_levels",
    "dynamic_batching.priority_queue_policy",
    "dynamic_batching.default_queue_policy.default_timeout_microseconds",
    "ensemble_scheduling.max_inflight_requests",
)


def read_config(file: Path | None) -> Config:
    """An absent file gives an empty config."""
    if file is None or not (file.exists() or file.is_symlink()):
        return schema.to_json(schema.ModelConfig())
    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InvalidModel(f"Cannot read {file}: {error.strerror}.") from error
    if len(data) > _MAX_BYTES:
        raise InvalidModel(f"{file} is over {_MAX_BYTES >> 20} MB, so it is no model config.")
    return parse_config(data, f"{file.parent.name}/{file.name}")


def parse_config(data: bytes, where: str) -> Config:
    message = schema.ModelConfig()
    try:
        text_format.Parse(_text(data), message)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        _refuse_fields(message, where)  # The parser stops just inside such a field.
        raise InvalidModel(f"{where} cannot be parsed: {_explained(error)}") from error
    _refuse_fields(message, where)
    config = schema.to_json(message)
    # Bytes that do not decode are harmless in a comment, but would change a value.
    for value in json.dumps(config, ensure_ascii=False).split('"'):
        if UNDECODED in value:
            raise InvalidModel(f"{where} has {value!r:.200}, which is not UTF-8. Save it as UTF-8.")
    return config


def read_labels(folder: Path, config: Config) -> dict[str, list[str]]:
    """By output. A label's line is its class's number, so an empty line counts too."""
    labels = {}
    for output in config["output"]:
        if file := output["label_filename"]:
            try:
                text = _text((folder / file).read_bytes())
            except OSError as error:
                raise InvalidModel(
                    f"The label_filename of {output['name']!r} is {file!r}, which cannot be read: "
                    f"{error.strerror}. It belongs beside config.pbtxt."
                ) from error
            labels[output["name"]] = [line.strip() for line in text.rstrip().split("\n")]
    return labels


def _text(data: bytes) -> str:
    return re.sub(r"\r\r?\n|\r", "\n", data.decode(json.detect_encoding(data), errors="replace"))


def normalised(config: Config) -> Config:
    """What a model's own code has added to its config, with the defaults filled in."""
    try:
        return schema.to_json(schema.to_message(config))
    except json_format.ParseError as error:
        raise InvalidModel(f"auto_complete_config gave an invalid config: {error}") from error


def _refuse_fields(message: Message, where: str) -> None:
    for field, _ in message.ListFields():
        if advice := _REFUSED.get(field.name):
            raise InvalidModel(f"{where} has {field.name}, which mserve does not support. {advice}")


def _explained(error: Exception) -> str:
    text = re.sub(r"^(\d+):(\d+) : ", r"line \1, column \2: ", str(error))[:500]
    if unknown := re.search(r'type "(\w+)" has no field named "(\w+)"', text):
        fields = schema.ModelConfig.DESCRIPTOR.file.message_types_by_name.get(unknown[1])
        near = difflib.get_close_matches(
            unknown[2].lower(), fields.fields_by_name if fields else ()
        )
        text += "".join(f" Did you mean {name}?" for name in near[:1])
    return text


def check_tensors(config: Config) -> None:
    """For a completed config."""
    if config["max_batch_size"] < 0:
        raise InvalidModel(f"max_batch_size is {config['max_batch_size']}. Use 0 for no batching.")
    for side in ("input", "output"):
        names: set[str] = set()
        for entry in config[side]:
            if not entry["name"]:
                raise InvalidModel(f"An {side} in config.pbtxt has no name.")
            fault = "is listed twice" if entry["name"] in names else _tensor_fault(entry)
            if fault:
                raise InvalidModel(f"The {side} {entry['name']!r} in config.pbtxt {fault}.")
            names.add(entry["name"])


def _tensor_fault(entry: Config) -> str:
    dims, data_type = entry["dims"], str(entry["data_type"])
    inner = entry["reshape"]["shape"] if "reshape" in entry else dims
    if refused := [flag for flag in _REFUSED_IN_A_TENSOR if entry.get(flag)]:
        return f"has {refused[0]}, which mserve does not support"
    if data_type == "TYPE_INVALID":
        return "has no data_type. Give one, such as TYPE_FP32"
    if datatype_of(data_type) not in ITEM_BYTES:
        return f"is {data_type}, which mserve does not support. Use TYPE_FP32 or TYPE_FP16"
    if not dims:
        return "has no dims. For one value, write dims: [ 1 ]"
    if any(size < 1 and size != -1 for size in (*dims, *inner)):
        return f"has the dims {dims}. Each must be positive, or -1 for any size"
    if (dims.count(-1), math.prod(dims)) != (inner.count(-1), math.prod(inner)):
        return f"cannot be reshaped between {dims} and {inner}"
    return ""


def without_effect(config: Config) -> Iterator[str]:
    """The tuning that the config asks for, and that mserve does not do."""
    for path in _WITHOUT_EFFECT:
        value = config
        for key in path.split("."):
            value = value.get(key, {})
        if value:
            yield path
    for key in ("rate_limiter", "passive", "profile", "host_policy", "secondary_devices"):
        if any(group.get(key) for group in config["instance_group"]):
            yield f"instance_group.{key}"
