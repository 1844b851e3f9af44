"""Reads the server's log files, in either format and across their rotation."""

import contextlib
import itertools
import json
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

_HEAD = re.compile(r"(\d{4}-\d\d-\d\dT[\d:]{8},\d{3}) (?:\[(\S+)\]|([A-Z]+)) ?(.*)", re.DOTALL)
_INDENT = b"    "  # Of the later lines of a record.


class Record(msgspec.Struct, omit_defaults=True, kw_only=True):
    time: str
    level: str = ""
    source: str = ""
    message: str
    details: str = ""


class LogFile:
    """`past` gives what was there when it was opened, and `added` all that came later."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO = path.open("rb")
        self._past_bytes = self._file.seek(0, os.SEEK_END)
        self._unfinished = b""

    def close(self) -> None:
        self._file.close()

    def past(self) -> Iterator[Record]:
        """The newest first, reading no more than is asked for."""
        yield from _newest_first(_lines_backwards(self._file, self._past_bytes))
        with contextlib.suppress(FileNotFoundError):
            for number in itertools.count(1):
                with Path(f"{self._path}.{number}").open("rb") as file:
                    yield from _newest_first(_lines_backwards(file, file.seek(0, os.SEEK_END)))

    def added(self) -> list[Record]:
        successor = self._successor()  # Looked for first, so that the old file is read to its end.
        if os.fstat(self._file.fileno()).st_size < self._file.tell():  # Emptied, by logrotate.
            self._file.seek(0)
        *lines, self._unfinished = (self._unfinished + self._file.read()).split(b"\n")
        if successor:
            self._file.close()
            self._file = successor
        return list(_newest_first(reversed(lines)))[::-1]

    def _successor(self) -> BinaryIO | None:
        """The file that was begun after the open one, which may itself be rotated by now."""
        mine, newer = os.fstat(self._file.fileno()), None
        backups = (Path(f"{self._path}.{number}") for number in itertools.count(1))
        with contextlib.suppress(FileNotFoundError):
            for path in itertools.chain([self._path], backups):
                if os.path.samestat(path.stat(), mine):
                    break
                newer = path
        with contextlib.suppress(FileNotFoundError):
            return newer.open("rb") if newer else None
        return None


def _lines_backwards(file: BinaryIO, end: int) -> Iterator[bytes]:
    if end:
        with mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ) as content:
            while end > 0:
                start = content.rfind(b"\n", 0, end) + 1
                yield content[start:end]
                end = start - 1


def _newest_first(lines_backwards: Iterable[bytes]) -> Iterator[Record]:
    later: list[bytes] = []
    for line in lines_backwards:
        line = line.removesuffix(b"\r")
        if line.startswith(_INDENT):
            later.append(line.removeprefix(_INDENT))
            continue
        if record := _parse(b"\n".join([line, *reversed(later)])):
            yield record
        later = []


def _parse(written: bytes) -> Record | None:
    text = written.decode("utf-8-sig", errors="replace")
    if head := _HEAD.fullmatch(text):
        time, source, level, message = head.groups("")
        return Record(time=time, level=level, source=source, message=message)
    try:
        # Not msgspec's decoder, which refuses the lone surrogates that a message may hold.
        return msgspec.convert(json.loads(text), Record)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
