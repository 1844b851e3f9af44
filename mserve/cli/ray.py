"""`mserve ray`."""

import argparse
import dataclasses
import json
import logging

from mserve.errors import ServeError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        # What is left out takes its default from `Options`.
        parser = actions.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )
        parser.add_argument("--address", default="auto", help="default: $RAY_ADDRESS, or local")
        parser.add_argument("--name", default="mserve", help="of the application (default: mserve)")
        return parser

    add = action("deploy", "deploy models, or replace the ones deployed").add_argument
    add("--models", nargs="+", action="extend", metavar="[NAME=]SOURCE", help="as for `start`")
    add("--model-store", metavar="DIR", help="the folder of archives, on this machine")
    add("--ts-config", metavar="FILE", help="default: config.properties")
    add("--disable-token-auth", action="store_true", help="answer requests that have no key")
    add("--replicas", type=int, metavar="N", help="how many, or the fewest (default: 1)")
    add("--max-replicas", type=int, metavar="N", help="let Ray scale up to this many")
    add("--target-requests", type=float, metavar="N", help="in hand for each (default: 8)")
    add("--cpus", type=float, metavar="N", help="for each replica (default: 1)")
    add("--gpus", type=float, metavar="N", help="for each replica (default: 0)")
    add("--shared-disk", action="store_true", help="every node has these paths, so copy nothing")
    add("--route-prefix", default="/", metavar="PATH", help="default: /")
    add("--host", help="where Ray Serve listens, if this starts it (default: 127.0.0.1)")
    add("--port", type=int, help="likewise (default: 8000)")
    action("keys", "print the generated keys, in the form of key_file.json")
    action("delete", "drain and remove the replicas, with their files and keys")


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
