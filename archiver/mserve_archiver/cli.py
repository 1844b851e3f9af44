"""The mserve-archive command."""

import argparse
import logging
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal

from mserve_archiver.check import DEFAULT_TIMEOUT_S
from mserve_archiver.errors import ArchiveError, explain_os_error, settle_output
from mserve_archiver.inspection import inspect_archive
from mserve_archiver.model import ModelOptions, package_model
from mserve_archiver.pack import SUFFIXES
from mserve_archiver.workflow import WorkflowOptions, package_workflow
from mserve_handlers.builtin import BUILTINS

_EPILOG = """\
other commands:
  mserve-archive inspect ARCHIVE    show an archive's manifest and files, and check its imports
  mserve-archive workflow ...       package a workflow as a .war

examples:
  mserve-archive --model-name scorer --handler handler.py --serialized-file model.pt
  mserve-archive --model-name gpt --hf-model distilbert/distilgpt2 --export-path store
"""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    logging.basicConfig(format="warning: %(message)s")
    # Unwinds like Ctrl-C, so that no half-written file is left behind.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # Not under nohup.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        match arguments:
            case ["inspect", *rest]:
                args = _inspect_parser().parse_args(rest)
                inspect_archive(args.archive, check=not args.no_check, timeout_s=args.check_timeout)
            case ["workflow", *rest]:
                args = _workflow_parser().parse_args(rest)
                _announce(package_workflow(WorkflowOptions(**vars(args))))
            case _:
                args = model_parser().parse_args(arguments or ["--help"])
                output = package_model(ModelOptions.from_args(args))
                _announce(output)
                print(f"Serve it with: mserve start --models {shlex.quote(str(output))}")
        print(end="", flush=True)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (ArchiveError, OSError) as error:
        message = explain_os_error(error) if isinstance(error, OSError) else error
        print(f"error: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        settle_output()
    return 0


def _announce(output: Path) -> None:
    print(f"Wrote {output}" + (f" ({decimal(output.stat().st_size)})" if output.is_file() else "/"))


def model_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mserve-archive",
        description="Packages a model, after checking that its handler can be imported.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--model-name", required=True, metavar="NAME", help="names the model and its archive")
    add("-v", "--version", help="the model's version (default: 1.0)")
    add("--handler", metavar="FILE[:NAME]", help=f"your handler, or one of: {', '.join(BUILTINS)}")
    add(
        "--hf-model",
        metavar="NAME_OR_FOLDER",
        help="a Hugging Face model, as NAME[@REVISION] or a folder; it needs no --handler",
    )
    add("--task", help="the Hugging Face model's task, where its own files do not say")
    add("--serialized-file", metavar="FILE", help="the weights")
    add("--model-file", metavar="FILE", help="the Python file with the class for a state dict")
    add("-c", "--config-file", metavar="FILE", help="the model's settings, in YAML")
    add("-r", "--requirements-file", metavar="FILE", help="packages that the handler needs")
    add("--archive-format", choices=SUFFIXES, help="default is a .mar; no-archive is a folder")
    add("--runtime", help="python (default) or python3")
    _add_packaging_flags(parser)
    add(
        "--sample",
        action="append",
        metavar="FILE",
        help="load the model and run this request before writing; may be repeated",
    )
    return parser


def _workflow_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mserve-archive workflow", description="Packages a workflow as a .war."
    )
    add = parser.add_argument
    add("--workflow-name", required=True, metavar="NAME", help="names the workflow and its archive")
    add("--spec-file", required=True, metavar="FILE", help="the models and the dag, in YAML")
    add("--handler", metavar="FILE", help="has a function for each node that is not a model")
    _add_packaging_flags(parser)
    return parser


def _inspect_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mserve-archive inspect",
        description="Shows an archive's manifest and files, and checks its imports on this "
        "machine. The check runs the archive's code, so pass --no-check unless you trust it.",
    )
    parser.add_argument("archive", type=Path, help="a .mar, .war or .tar.gz, or a folder")
    _add_check_flags(parser)
    return parser


def _add_packaging_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--extra-files",
        action="append",
        default=[],
        metavar="PATHS",
        help="comma-separated files, folders and globs, which land at the root; may be repeated",
    )
    add("--keep-folders", action="store_true", help="let the extra files keep their folders")
    add("--export-path", default=".", metavar="FOLDER", help="where to write (default: here)")
    add("-f", "--force", action="store_true", help="overwrite an existing archive")
    _add_check_flags(parser)


def _add_check_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-check", action="store_true", help="check neither imports nor settings"
    )
    parser.add_argument(
        "--check-timeout",
        type=_seconds,
        default=DEFAULT_TIMEOUT_S,
        metavar="SECONDS",
        help="how long the import may take (default: %(default)g)",
    )


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0.001 <= float(text) <= 86_400:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds from 0.001 to 86400")
    return float(text)
