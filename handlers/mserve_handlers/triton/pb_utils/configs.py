"""Helpers for a model's config, and the object that `auto_complete_config` is given."""

import json
from typing import Any

from mserve_handlers.triton.config import Config, is_decoupled

using_decoupled_model_transaction_policy = is_decoupled

_UNSET: tuple[object, ...] = (None, "TYPE_INVALID", [])


class ModelConfig:
    """It fills in what config.pbtxt leaves out, and raises ValueError where they disagree."""

    def __init__(self, model_config: str) -> None:
        self._config: Config = json.loads(model_config)

    def as_dict(self) -> Config:
        return self._config

    def add_input(self, input: Config) -> None:
        self._add("input", input, "optional")

    def add_output(self, output: Config) -> None:
        self._add("output", output)

    def set_max_batch_size(self, max_batch_size: int) -> None:
        if (written := self._config["max_batch_size"]) > max_batch_size:
            raise _disagreement("max_batch_size", written, max_batch_size)
        self._config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        self._config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, transaction_policy_dict: Config) -> None:
        written = self._config.setdefault("model_transaction_policy", transaction_policy_dict)
        if transaction_policy_dict not in (written, {}):
            raise _disagreement("model_transaction_policy", written, transaction_policy_dict)

    def _add(self, side: str, given: Config, *optional: str) -> None:
        required = {"name", "data_type", "dims"}
        if not required <= given.keys() <= {*required, *optional}:
            raise ValueError(f"add_{side} takes name, data_type and dims, not {given!r:.200}.")
        given = {**given, "dims": [int(size) for size in given["dims"]]}
        written = _entry(self._config, side, given["name"])
        if written is None:
            self._config[side].append(given)
            return
        for key, value in given.items():
            if written.get(key) not in (*_UNSET, value):
                raise _disagreement(f"{key} of the {side} {given['name']!r}", written[key], value)
        written.update(given)


def _disagreement(what: str, written: Any, given: Any) -> ValueError:
    return ValueError(
        f"The {what} is {written} in config.pbtxt, but {given} in auto_complete_config."
    )


def _entry(config: Config, side: str, name: str) -> Config | None:
    return next((entry for entry in config.get(side, ()) if entry["name"] == name), None)


def get_input_config_by_name(model_config: Config, name: str) -> Config | None:
    return _entry(model_config, "input", name)


def get_output_config_by_name(model_config: Config, name: str) -> Config | None:
    return _entry(model_config, "output", name)
