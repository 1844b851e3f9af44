"""`mserve ray`."""

import argparse
import dataclasses
import json
import logging

from mserve.errors import ServeError


def main(arguments: argparse.Namespace) -> int:
    from mserve import ray as on_ray

    logging.basicConfig(format="%(levelname)s: %(message)s")
    if arguments.action == "deploy":
        _deploy(arguments)
        return 0
    _connect(arguments.address)
    if arguments.action == "delete":
        on_ray.delete(arguments.name)
        print(f"{arguments.name} is deleted.")
    elif keys := on_ray.keys(arguments.name):
        print(json.dumps({role: {"key": key} for role, key in keys.items()}, indent=2))
    else:
        raise ServeError(f"{arguments.name} has no generated keys: it uses your own, or none.")
    return 0


def _deploy(arguments: argparse.Namespace) -> None:
    from ray import serve

    from mserve.ray import Options, deploy, keys

    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.WARNING)
    given = vars(arguments)
    options = Options(
        **{f.name: given[f.name] for f in dataclasses.fields(Options) if f.name in given}
    )
    _connect(arguments.address)
    if listener := {key: given[key] for key in ("host", "port") if key in given}:
        try:
            serve.start(http_options=listener)
        except (OSError, ValueError, RuntimeError, serve.exceptions.RayServeException) as error:
            raise ServeError(f"Ray Serve cannot use that --host and --port. {error}") from error
    root = deploy(options, arguments.route_prefix)
    print(f"{options.name} is deployed. Send requests to {root}/predictions/MODEL")
    if keys(options.name):
        print(f"`mserve ray keys --name {options.name}` prints its keys.")


def _connect(address: str) -> None:
    import ray

    try:
        ray.init(address, logging_level=logging.WARNING, log_to_driver=False)
    except ConnectionError as error:
        raise ServeError(
            f"Cannot reach a Ray cluster at {address!r}. Start one with `ray start --head`, "
            f"or give its --address. Ray said: {error}"
        ) from error
