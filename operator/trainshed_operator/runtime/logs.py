"""The log: text or JSON, with no credentials in it, and no flood when one fault hits every job."""

import contextlib
import contextvars
import dataclasses
import datetime
import json
import logging
import re
import sys
import threading
from collections.abc import Iterator

from trainshed.protocol.redaction import without_credentials

BURST = 5  # alike warnings in a window
WINDOW_S = 60
_KINDS_REMEMBERED = 1000
_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}

_job: contextvars.ContextVar[tuple[str, str] | None] = contextvars.ContextVar("job", default=None)


def set_up(level: str, log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    handler.addFilter(Repeats())
    logging.basicConfig(level=level, handlers=[handler], force=True)
    if level != "DEBUG":  # kopf logs every retry as an error; `health` reports what lasts
        logging.getLogger("kopf").setLevel(logging.CRITICAL)
        logging.getLogger("kopf.objects").setLevel(logging.ERROR)
    # These would write to stderr directly, past the format and the redaction.
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: logging.critical("crashed", exc_info=error)
    threading.excepthook = lambda it: logging.error("a thread crashed", exc_info=it.exc_value)


@contextlib.contextmanager
def about(namespace: str, name: str) -> Iterator[None]:
    """Give this job's fields to whatever is logged here, or in a task that is started here."""
    token = _job.set((namespace, name))
    try:
        yield
    finally:
        _job.reset(token)


@dataclasses.dataclass
class _Window:
    start: float
    count: int = 0


class Repeats(logging.Filter):
    """Lets through only the first few warnings that differ in nothing but job and numbers."""

    def __init__(self) -> None:
        super().__init__()
        self._windows: dict[str, _Window] = {}
        self._lock = threading.Lock()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        kind = _kind(record)
        with self._lock:
            window = self._windows.pop(kind, None) or _Window(record.created)
            if not 0 <= record.created - window.start < WINDOW_S:
                record.suppressed = max(window.count - BURST, 0)
                window = _Window(record.created)
            window.count += 1
            self._windows[kind] = window
            if len(self._windows) > _KINDS_REMEMBERED:
                del self._windows[next(iter(self._windows))]
        return window.count <= BURST


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = without_credentials(record.getMessage()).translate(_ESCAPES)
        line = f"{self.formatTime(record)} {record.levelname} {message}"
        if suppressed := getattr(record, "suppressed", 0):
            line += f" ({suppressed} more like it were left out)"
        if record.exc_info:  # indented, so that no exception's text can pass for a record
            trace = without_credentials(self.formatException(record.exc_info))
            line += "".join(f"\n  {each.translate(_ESCAPES)}" for each in trace.split("\n"))
        return line


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        fields: dict[str, object] = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": without_credentials(record.getMessage()),
        }
        if job := _job.get():
            fields["namespace"], fields["trainjob"] = job
        if suppressed := getattr(record, "suppressed", 0):
            fields["suppressed"] = suppressed
        if record.exc_info:
            fields["exception"] = without_credentials(self.formatException(record.exc_info))
        return json.dumps(fields)


def _kind(record: logging.LogRecord) -> str:
    try:
        message = record.getMessage()[:500]
    except (TypeError, ValueError):  # the handler reports a malformed call; a filter must not raise
        message = str(record.msg)
    if job := _job.get():
        message = message.removeprefix("/".join(job)).replace(f'"{job[1]}"', "")
    return re.sub(r"[\w.-]*\d[\w.-]*", "", message)
