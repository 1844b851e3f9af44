"""The arguments of `mserve ray`. This must stay quick to import."""

import argparse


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
