"""`mserve logs`."""

import argparse
import contextlib
import heapq
import itertools
import json
import re
import time
from collections.abc import Callable, Iterable
from operator import attrgetter
from pathlib import Path

import msgspec
import psutil

from mserve.cli import local_server
from mserve.cli.log_files import LogFile, Record
from mserve.cli.operator_parsers import Exit, ModelName
from mserve.cli.outcome import Failure
from mserve.config.load import load_settings
from mserve.logs import printable

_SERVER_LOG, _MODEL_LOG = "ts_log.log", "model_log.log"
_POLL_S = 0.1
_FIRST_CLAUSE = re.compile(r".*?(?=[.:] |$)", re.MULTILINE)
_TIME = attrgetter("time")


def main(arguments: argparse.Namespace) -> int:
    folder = arguments.log_dir or _find_folder(arguments.pid)
    is_wanted = about(arguments.model)
    with contextlib.ExitStack() as stack:
        files = [
            stack.enter_context(contextlib.closing(_open(folder / name)))
            for name in (_SERVER_LOG, _MODEL_LOG)
        ]
        pasts = (filter(is_wanted, file.past()) for file in files)
        newest = heapq.merge(*pasts, key=_TIME, reverse=True)
        shown = list(itertools.islice(newest, arguments.last))
        _print(reversed(shown), arguments.json)
        while arguments.follow:
            time.sleep(_POLL_S)
            added = (filter(is_wanted, file.added()) for file in files)
            _print(heapq.merge(*added, key=_TIME), arguments.json)
    if arguments.last and not shown:
        raise Failure(Exit.NOT_FOUND, f"The logs in {folder} say nothing of {arguments.model}.")
    return 0


def about(model: ModelName) -> Callable[[Record], bool]:
    """Its workers' output, and records whose first clause names it. The rest may quote users."""
    name = re.escape(model.name)
    # A worker is W-9000-NAME_VERSION. Without an underscore in the version, `a` is not `a_b`.
    version = re.escape(model.version) if model.version else r"[^_\s]+"
    worker = re.compile(rf"W-\d+-{name}_{version}")
    other_version = rf"(?! (?!{version}(?!\S))\d)" if model.version else ""
    mention = re.compile(rf'(?<![^\s"])(?:{worker.pattern}|{name}{other_version})(?![^\s",])')

    def is_about(record: Record) -> bool:
        if _is_output(record):
            return bool(worker.fullmatch(record.source))
        clause = _FIRST_CLAUSE.match(record.message)
        return bool(clause and mention.search(clause[0].removesuffix(".")))

    return is_about


def _is_output(record: Record) -> bool:
    return record.source.startswith("W-") or record.source == "template"


def _print(records: Iterable[Record], as_json: bool) -> None:
    for record in records:
        if as_json:
            line = json.dumps(msgspec.to_builtins(record))
        else:
            origin = f"[{record.source}]" if _is_output(record) else record.level
            text = "\n".join(filter(None, (record.message, record.details)))
            line = printable(f"{record.time} {origin} {text}").replace("\n", "\n    ")
        print(line, flush=True)


def _find_folder(pid: int | None) -> Path:
    """Asks the system, as the logs are most wanted when the server cannot answer."""
    if server := local_server.find(pid):
        with contextlib.suppress(psutil.Error):
            for file in psutil.Process(server.pid).open_files():
                if Path(file.path).name == _SERVER_LOG:
                    return Path(file.path).parent
    return load_settings({}, None, use_saved_state=False).settings.log_location


def _open(path: Path) -> LogFile:
    try:
        return LogFile(path)
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}. Give the logs' folder with --log-dir."
        raise Failure(Exit.UNREACHABLE, message) from error
