"""The arguments of the commands that talk to a running server. This must stay quick to import."""

import argparse
import enum
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Exit(enum.IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2  # As argparse has it.
    UNREACHABLE = 3
    KEY_REFUSED = 4
    NOT_FOUND = 5
    NOT_READY = 6


_EXIT_CODES = """exit status:
  0  done                             4  the key is missing, wrong or expired
  1  the server or the model failed   5  there is no such model or version
  2  the command or an input is bad   6  from `status`: not ready to serve
  3  no server can be reached"""


class ModelName(NamedTuple):
    name: str
    version: str | None

    def __str__(self) -> str:
        return "/".join(self.segments)

    @property
    def segments(self) -> list[str]:
        return [self.name, self.version] if self.version else [self.name]


def add_commands(command: Callable[[str, str], argparse.ArgumentParser]) -> None:
    def new(name: str, summary: str, usage: str, *examples: str) -> argparse.ArgumentParser:
        parser = command(name, summary)
        parser.usage = f"%(prog)s {usage} [options]"
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        lines = "".join(f"  mserve {name} {example}\n" for example in examples)
        parser.epilog = f"examples:\n{lines}\n{_EXIT_CODES}"
        return parser

    status = new(
        "status",
        "show each model's state, workers, traffic and last failure",
        f"[{_MODEL}]",
        "--watch",
        "sentiment",
        "--json --url https://models.example.com:8444",
    )
    _add_model(status, "show it alone, with its workers and traceback").required = False
    status.add_argument("-w", "--watch", action="store_true", help="update every second")
    status.add_argument("--json", action="store_true", help="print JSON, on one line an update")
    _add_server(status, "management")

    predict = new(
        "predict",
        "send inputs to a model, and print its answers",
        f"{_MODEL} [INPUT ...]",
        'sentiment "A fine film."',
        "resnet/2.0 cat.jpg dog.jpg",
        "ranker < request.json",
    )
    _add_inputs(predict)

    explain = new(
        "explain",
        "show which words or pixels led to a model's answer",
        f"{_MODEL} [INPUT ...]",
        'sentiment "A fine film, if a little long."',
        """sentiment '{"text": "A fine film.", "target": "NEGATIVE"}'""",
        "resnet cat.jpg",
    )
    explain.add_argument("--json", action="store_true", help="print the reply as it came")
    _add_inputs(explain)

    register = new(
        "register",
        "load a model into a running server",
        "SOURCE",
        "sentiment.mar",
        "sentiment.mar --name reviews --workers 2 --batch-size 16",
    )
    add = register.add_argument
    add("source", metavar="SOURCE", help="a name in the model store, or a URL in allowed_urls")
    add("--name", help="in place of the archive's own")
    add("--workers", type=_count, default=1, metavar="N", help="if the archive sets none (1)")
    add("--handler", help="in place of the archive's own")
    add("--batch-size", type=_count, metavar="N", help="the most requests in a batch")
    add("--max-batch-delay", type=_count, metavar="MS", help="the longest wait for a batch")
    add("--no-wait", action="store_true", help="return before the workers are ready")
    _add_server(register, "management")

    scale = new(
        "scale",
        "set a model's workers, or a version's share of the traffic",
        f"{_MODEL} [WORKERS]",
        "sentiment 2 --max 8",
        "sentiment/2.0 --share 10",
        "sentiment/2.0 --default",
    )
    _add_model(scale)
    add = scale.add_argument
    add("workers", type=_count, metavar="WORKERS", help="the fewest to keep").required = False
    add("--max", type=_count, metavar="N", help="grow to this many under load (default: WORKERS)")
    add("--share", type=_percent, metavar="PERCENT", help="of the requests that name no version")
    add("--default", action="store_true", help="make this version the default")
    add("--no-wait", action="store_true", help="return before the workers are ready")
    _add_server(scale, "management")

    unregister = new(
        "unregister",
        "remove a model, once it has answered the requests in its queue",
        _MODEL,
        "sentiment/1.0",
    )
    _add_model(unregister)
    _add_server(unregister, "management")

    logs = new(
        "logs",
        "show what a model printed, and what the server logged about it",
        _MODEL,
        "sentiment -f",
        "sentiment/2.0 -n 1000 --json",
    )
    _add_model(logs, "without a version, all of them")
    add = logs.add_argument
    add("-f", "--follow", action="store_true", help="keep printing what is added")
    add("-n", "--last", type=_count, default=100, metavar="N", help="records (default: 100)")
    add("--json", action="store_true", help="print one object on each line")
    where = logs.add_mutually_exclusive_group()
    where.add_argument("--pid", type=int, help="which local server, if there are several")
    where.add_argument("--log-dir", type=Path, metavar="DIR", help="in place of the server's own")


_MODEL = "MODEL[/VERSION]"


def _add_model(
    parser: argparse.ArgumentParser, about: str = "without a version, the default one"
) -> argparse.Action:
    return parser.add_argument("model", type=_model_name, metavar=_MODEL, help=about)


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    add = parser.add_argument
    about = "a file, or a text, or - for standard input (the default). Each is one request"
    # With nargs="*", argparse would refuse inputs that come after an option.
    add("inputs", nargs="+", metavar="INPUT", help=about).required = False
    add("-t", "--text", action="store_true", help="no INPUT is a file's name")
    add("--content-type", metavar="TYPE", help="default: JSON for JSON, else none, as `curl -T`")
    add("-H", "--header", type=_header, action="append", default=[], metavar="'NAME: VALUE'")
    _add_server(parser, "inference")


def _add_server(parser: argparse.ArgumentParser, api: str) -> None:
    about = "By default, the server that runs on this machine, with its own keys."
    group = parser.add_argument_group("which server", about)
    where = group.add_mutually_exclusive_group()
    where.add_argument("--pid", type=int, help="which local server, if there are several")
    where.add_argument("--url", help=f"its {api} address: http://, https:// or unix:")
    add = group.add_argument
    add("--key", help=f"its {api} key (or set MSERVE_{api.upper()}_KEY)")
    add("--cacert", type=Path, metavar="FILE", help="the PEM certificate to trust for --url")
    add("--insecure", action="store_true", help="trust any certificate")
    add("--timeout", type=_count, metavar="SECONDS", help="give up after this long a silence")


def _model_name(text: str) -> ModelName:
    name, *versions = parts = [part.strip() for part in text.split("/")]
    if len(versions) > 1 or not all(part.strip(".") and part.isprintable() for part in parts):
        raise argparse.ArgumentTypeError(f"{text!a} is not a name such as resnet or resnet/2.0")
    return ModelName(name, versions[0] if versions else None)


def _count(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!a} is not a whole number, 0 or more")
    return int(text)


def _percent(text: str) -> int:
    if (percent := _count(text.strip().removesuffix("%"))) > 100:
        raise argparse.ArgumentTypeError(f"{percent} is over 100")
    return percent


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.strip().partition(":")
    if not (colon and name.isascii() and len(name.split()) == 1 and (name + value).isprintable()):
        raise argparse.ArgumentTypeError(f"{text!a} is not a header such as 'X-Shop: north'")
    return name.strip(), value.strip()
