"""A function entry point that reports what the server gave it."""

import os
from pathlib import Path

calls_without_data = 0


def show(value):
    if isinstance(value, (bytes, bytearray)):
        return [type(value).__name__, value.decode("latin-1")]
    return [type(value).__name__, value]


def handle(data, context):
    global calls_without_data
    if data is None:
        calls_without_data += 1
        return None
    model_dir = context.system_properties["model_dir"]
    return [
        {
            "row": {key: show(value) for key, value in row.items()},
            "calls_without_data": calls_without_data,
            "model_name": context.model_name,
            "manifest": context.manifest,
            "properties": context.system_properties,
            "yaml": context.model_yaml_config,
            "request_id": context.get_request_id(i),
            "request_ids": list(context.request_ids.values()),
            "tenant": context.get_request_header(i, "X-Tenant"),
            "headers": context.get_all_request_header(i),
            "in_model_dir": Path.cwd().samefile(model_dir),
            "files": [
                os.path.relpath(Path(folder, name), model_dir)
                for folder, _, names in os.walk(model_dir)
                for name in names
            ],
            "region": os.environ.get("SHOP_REGION"),
            "pid": os.getpid(),
        }
        for i, row in enumerate(data)
    ]
