"""Parses the command line. A command's module is imported only when it is run."""

import argparse
import importlib
import sys
from pathlib import Path
from typing import NoReturn

from mserve import __version__
from mserve.cli import operator_parsers, ray_parser


def main() -> NoReturn:
    parser = build_parser()
    arguments = parser.parse_args(_with_command_first(sys.argv[1:]))
    if arguments.command is None:
        parser.print_help()
        sys.exit(2)
    try:
        from mserve.cli.outcome import exit_status

        command = importlib.import_module(f"mserve.cli.{arguments.command.replace('-', '_')}")
        sys.exit(exit_status(command.main, arguments))
    except KeyboardInterrupt:
        sys.exit(130)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mserve",
        description="Serves PyTorch and Hugging Face models, and TorchServe archives.",
        epilog="TorchServe's spellings, `mserve --start` and `mserve --stop`, work too.",
    )
    parser.add_argument("-v", "--version", action="version", version=f"mserve {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")

    start = command("start", "start a server")
    _add_settings(start)
    start.add_argument(
        "--foreground", action="store_true", help="stay attached, and log to the console"
    )
    start.add_argument(
        "--reload", action="store_true", help="reload a model's folder when a file in it changes"
    )
    for java_only in (["--log-config"], ["--cpp-log-config"], ["--plugins-path", "--ppath"]):
        start.add_argument(*java_only, help=argparse.SUPPRESS)

    stop = command("stop", "stop a server, once it has answered the requests that it accepted")
    stop.add_argument("--pid", type=int, help="which server, if there are several")
    stop.add_argument("--foreground", action="store_true", help=argparse.SUPPRESS)

    operator_parsers.add_commands(command)

    run = command("run", "run a model on some inputs, in this process and with no server")
    run.add_argument("model", help="an archive, a folder, a handler file or hf://NAME")
    run.add_argument("inputs", nargs="+", metavar="input", help="a file, or - for standard input")
    run.add_argument("--handler", help="in place of the model's own")
    run.add_argument("--content-type", help="of the inputs (default: JSON for .json, else none)")
    run.add_argument("--explain", action="store_true", help="ask for explanations")
    run.add_argument("--pdb", action="store_true", help="debug where the handler raises")
    # For `mserve-archive --sample`. A person at a debugger has all the time that they want.
    run.add_argument("--timeouts", action="store_true", help=argparse.SUPPRESS)
    run.add_argument("--ts-config", type=Path, metavar="FILE", help="a config.properties")

    check = command("check", "find what would keep the models of a repository from loading")
    check.add_argument("repository", type=Path, help="a folder of models, or one model")
    check.add_argument("--ts-config", type=Path, metavar="FILE", help="a config.properties")

    ray_parser.add_arguments(command("ray", "serve on a Ray cluster"))
    _add_settings(command("config", "show each setting's value, and where it came from"))
    command("ts-path", "print the folder that holds the `ts` package, for tests and editors")
    return parser


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--models",
        nargs="+",
        action="extend",
        metavar="[NAME=]SOURCE",
        help="archives, folders, URLs or hf://NAME; `all` for everything in the store",
    )
    parser.add_argument("--model-store", metavar="DIR", help="the folder of archives")
    parser.add_argument("--workflow-store", metavar="DIR", help="default: the model store")
    parser.add_argument("--ts-config", type=Path, metavar="FILE", help="default: config.properties")
    parser.add_argument(
        "--ncs",
        "--no-config-snapshots",
        "--no-config-snapshot",
        action="store_true",
        help="neither save nor restore state",
    )
    parser.add_argument(
        "--disable-token-auth", "--dt", action="store_true", help="answer requests that have no key"
    )
    parser.add_argument(
        "--enable-model-api", action="store_true", help="allow registering and unregistering"
    )
    parser.add_argument("--log-level", help="debug, info (the default), warning or error")


def _with_command_first(words: list[str]) -> list[str]:
    """TorchServe has flags in place of commands, and starts when it is given neither."""
    if not words or not words[0].startswith("--") or words[0] in ("--help", "--version"):
        return words
    command = "stop" if "--stop" in words else "start"
    return [command, *(word for word in words if word != f"--{command}")]
