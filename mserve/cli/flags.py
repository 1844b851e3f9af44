"""Reads the settings that a command line asks for."""

import argparse

from mserve.config.load import Loaded, load_settings


def load_config(arguments: argparse.Namespace) -> Loaded:
    flags = {
        "load_models": arguments.models and ",".join(arguments.models),
        "model_store": arguments.model_store,
        "workflow_store": arguments.workflow_store,
        "disable_token_authorization": arguments.disable_token_auth and "true",
        "enable_model_api": arguments.enable_model_api and "true",
        "log_level": arguments.log_level,
    }
    given = {key: value for key, value in flags.items() if value}
    return load_settings(given, arguments.ts_config, use_saved_state=not arguments.ncs)
