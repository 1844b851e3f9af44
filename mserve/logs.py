"""The log files, under TorchServe's names, and the console."""

import contextlib
import json
import logging
import re
import sys
import time
from logging.handlers import RotatingFileHandler
from pathlib import Path

from mserve.config.settings import Settings
from mserve.errors import ConfigError

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")
# These are written whatever the level. A worker applies the level to its own logging.
_ALWAYS = logging.INFO


def timestamp(seconds: float) -> str:
    whole = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(seconds))
    return f"{whole},{int(seconds % 1 * 1000):03}"


def printable(text: str) -> str:
    """Escapes whatever could move a terminal's cursor or pass for a line break, but for "\\n"."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


class _Text(logging.Formatter):
    """No line of a message can pass for a record: each is indented, or names its source."""

    def format(self, record: logging.LogRecord) -> str:
        text = printable("\n".join(filter(None, (record.getMessage(), _details(self, record)))))
        if source := getattr(record, "source", None):
            prefix = f"{timestamp(record.created)} [{source}] "
            return prefix + text.replace("\n", f"\n{prefix}")
        return f"{timestamp(record.created)} {record.levelname} " + text.replace("\n", "\n    ")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        source, message = getattr(record, "source", None), record.getMessage()
        fields = {"time": timestamp(record.created), "level": record.levelname}
        if details := _details(self, record):
            fields["details"] = details
        fields["source"] = source or record.name
        lines = message.split("\n") if source else [message]
        return "\n".join(json.dumps(fields | {"message": line}) for line in lines)


def _details(formatter: logging.Formatter, record: logging.LogRecord) -> str:
    if record.exc_info:
        return formatter.formatException(record.exc_info)
    return str(getattr(record, "details", "")).rstrip()


class _LogFile(RotatingFileHandler):
    _complained = False

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk costs the log, and one line on the console, but no request."""
        if not self._complained:
            self._complained = True
            with contextlib.suppress(OSError):
                print(f"Cannot write {self.baseFilename}: {sys.exception()}", file=sys.stderr)


def configure(settings: Settings, *, console: bool) -> None:
    formatter = _Json() if settings.log_format == "json" else _Text()
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    screen = logging.StreamHandler(sys.stdout) if console else logging.NullHandler()
    screen.setFormatter(formatter)

    def route(name: str, level: int, path: Path, formatter: logging.Formatter) -> logging.Logger:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = _LogFile(
                path,
                "a",
                settings.log_max_bytes,
                settings.log_backups,
                "utf-8",
                errors="backslashreplace",
            )
        except OSError as error:
            raise ConfigError(
                f"Cannot write the log {path}: {error.strerror}. "
                "Set LOG_LOCATION to a folder that can be written."
            ) from error
        file.setFormatter(formatter)
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [file], False
        logger.setLevel(level)
        return logger

    folder = settings.log_location
    route("", max(level, logging.WARNING), folder / "ts_log.log", formatter).addHandler(screen)
    logging.getLogger("mserve").setLevel(level)
    route("mserve.model_output", _ALWAYS, folder / "model_log.log", formatter).addHandler(screen)
    route("mserve.access", level, folder / "access_log.log", logging.Formatter())
    if settings.metrics_mode == "log":
        folder = settings.metrics_location
        route("mserve.server_metrics", _ALWAYS, folder / "ts_metrics.log", _MetricLine())
        route("mserve.model_metrics", _ALWAYS, folder / "model_metrics.log", _MetricLine())


class _MetricLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = printable(record.getMessage()).replace("\n", "\\n")
        return f"{timestamp(record.created)} - {line}"
